//! The agent times kernels on one unit, spools the samples, and reports them to a coordinator.
//!
//! This crate is internal to kernelfleet and makes no promise of stability. Its program and its spool do.

mod address;
mod amounts;
mod connection;
mod daemon;
mod error;
mod gather;
mod link;
mod logging;
pub mod measure;
mod options;
mod process;
mod refusal;
mod remote;
mod rules;
mod spool;

pub use address::CoordinatorUrl;
pub use connection::{Connection, ConnectionError, Credentials};
pub use daemon::Agent;
pub use error::AgentError;
pub use logging::{LogOptions, start_logging};
pub use options::Options;
pub use process::Stop;
pub use refusal::why_nothing_runs;
pub use remote::{Channel, Remote};
use rules::Rules;
pub use spool::{Spool, SpoolError};
