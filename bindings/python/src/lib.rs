//! The module `kernelfleet_selector._native`. Its documentation is in `_native.pyi`, where editors find it.

#![cfg(feature = "extension")]

mod answers;
mod error;
mod kernel;
mod mapping;
mod picker;
mod query;
mod selector;
mod tuner;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::answers::{Notice, Pick, Stale};
    #[pymodule_export]
    use crate::kernel::Kernel;
    #[pymodule_export]
    use crate::picker::Picker;
    #[pymodule_export]
    use crate::query::Query;
    #[pymodule_export]
    use crate::selector::Selector;
    #[pymodule_export]
    use crate::tuner::Tuner;
}
