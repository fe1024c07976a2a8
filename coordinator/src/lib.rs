//! The coordinator hands out work and stores samples. All that it knows is in the corpus, so it may be killed at any
//! moment, and several may share one corpus.
//!
//! This crate is internal to kernelfleet and makes no promise of stability. Its gRPC contract does.

mod built_in_ops;
mod campaign;
mod error;
mod fleet;
mod record;
mod schedule;
mod server;
mod service;

pub use campaign::{CampaignFileError, MAX_PROBLEMS, read_campaign};
pub use error::CoordinatorError;
pub use server::Coordinator;
