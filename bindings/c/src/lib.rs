//! The selector as a C library. `include/kernelfleet.h` is generated from this crate, and opens with its rules.

#![expect(clippy::missing_safety_doc, reason = "all functions share the rules at the top of the header")]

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
