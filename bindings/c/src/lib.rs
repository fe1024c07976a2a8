//! The selector as a C library. `include/kernelfleet.h` is generated from this crate, and opens with its rules.

mod arguments;
mod kernel;
mod notice;
mod options;
mod picker;
mod query;
mod results;
mod selector;
mod status;
#[cfg(all(test, feature = "builtin"))]
mod tests;
mod tuner;
