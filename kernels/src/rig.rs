//! What the agent's worker needs in order to check and time candidates. Internal: it may change in any release.

use std::collections::BTreeMap;

use kernelfleet_ops::{Candidate, Device, Problem, Status};
use serde::{Deserialize, Serialize};

pub use crate::cpu::open_cpu;
pub use crate::cuda::{compile_pack, open_cuda};
pub use crate::pack::{Backend, PackFiles};
use crate::{Pack, PackKind};

/// One unit, ready to run packs.
pub trait Rig {
    fn identity(&self) -> &Identity;

    /// Allocates a problem's buffers, fills the inputs and runs the reference.
    fn stage(&mut self, pack: &Pack, problem: &Problem) -> Result<Box<dyn Stage>, Fault>;
}

/// One problem of one pack, set up on a unit. Each candidate is loaded, then checked, then timed.
pub trait Stage {
    /// Compiles the candidate, if it needs that.
    fn load(&mut self, candidate: &Candidate) -> Result<(), Fault>;

    /// Launches it on an output full of NaN, and compares the result with the reference.
    fn check(&mut self, candidate: &Candidate) -> Result<(), Fault>;

    /// One reading of the time of a launch, in microseconds.
    fn time(&mut self, candidate: &Candidate) -> Result<f64, Fault>;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub device: Device,
    pub unit: String,
    /// Whether the driver is a stand-in, whose times mean nothing.
    pub simulated: bool,
    pub method: String,
    pub kinds: Vec<PackKind>,
    /// The versions that a pack's `stack` may name.
    pub versions: BTreeMap<String, String>,
}

impl Identity {
    pub fn stack_of(&self, pack: &Pack) -> String {
        let part = |name: &String| Some(format!("{name}={}", self.versions.get(name)?));
        pack.stack_parts().iter().filter_map(part).collect::<Vec<_>>().join(" ")
    }
}

/// Why a candidate has no time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{detail}")]
pub struct Fault {
    pub status: Status,
    pub detail: String,
}

impl Fault {
    /// Keeps a compiler's first few errors, and keeps a batch of failures small.
    const MAX_DETAIL_CHARS: usize = 1000;

    pub fn new(status: Status, detail: impl AsRef<str>) -> Self {
        Self { status, detail: detail.as_ref().trim().chars().take(Self::MAX_DETAIL_CHARS).collect() }
    }

    pub fn failed(detail: impl AsRef<str>) -> Self {
        Self::new(Status::Failed, detail)
    }
}
