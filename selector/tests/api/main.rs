//! The public API, on weights that are trained here from made-up times.

mod allocations;
mod picker;
mod terms;
mod weights;
