//! The agent times kernels on one unit, spools the samples, and reports them to a coordinator.
//!
//! This crate is internal to kernelfleet and makes no promise of stability. Its program and its spool do.

mod address;
mod daemon;
mod error;
mod gather;
mod link;
pub mod measure;
mod options;
mod process;
mod refusal;
mod spool;

pub use address::CoordinatorUrl;
pub use daemon::Agent;
pub use error::AgentError;
pub use options::Options;
pub use process::{Stop, start_logging};
pub use refusal::why_nothing_runs;
pub use spool::{Spool, SpoolError};
