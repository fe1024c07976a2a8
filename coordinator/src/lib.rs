//! The coordinator hands out work and stores samples. All that it knows is in the corpus, so it may be killed at any
//! moment, and several may share one corpus.
//!
//! This crate is internal to kernelfleet and makes no promise of stability. Its gRPC contract does.

mod built_in_ops;
mod campaign;
mod error;
mod fleet;
mod gate;
mod incoming;
mod limits;
mod metrics;
mod names;
mod received;
mod record;
mod runtime;
mod schedule;
mod security;
mod server;
mod service;
mod throttle;
mod web;

pub use campaign::{CampaignFile, CampaignFileError, MAX_PROBLEMS, count_problems, list_problems};
pub use error::CoordinatorError;
pub use names::{agent_state_name, campaign_state_name, describe_scope};
pub use record::has_campaign;
pub use runtime::dedicated_runtime;
pub use security::{Security, TlsFiles};
pub use server::Coordinator;
pub use web::StatusServer;
