//! Measuring: a disposable worker process touches the device, and a [`Bench`] supervises it.
//!
//! The worker does one small step for each request. Every decision is made on this side, so a hang or a crash has
//! an obvious culprit, and costs none of the readings that other candidates already have.

mod bench;
mod error;
mod options;
mod packs;
mod process;
mod protocol;
mod readings;
mod supervisor;
mod sweep;
mod worker;

pub use bench::{Bench, InstalledPack, Inventory};
pub use error::BenchError;
pub use options::{Backend, BenchOptions, Gpu, Method, TimingArgs};
pub use worker::worker_main;
