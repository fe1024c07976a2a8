use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::work_id::WorkId;

/// Six missed heartbeats: long enough to ride out a stall, and a dead agent's work moves on within a minute.
pub(super) const LEASE_TIME: Duration = Duration::from_secs(30);

/// Who is measuring what.
#[derive(Default)]
pub(super) struct Leases(HashMap<WorkId, Vec<Lease>>);

pub(super) struct Lease {
    pub agent_id: String,
    pub unit: String,
    expires: Instant,
}

impl Leases {
    /// Grants a lease, or renews it.
    pub fn hold(&mut self, work: WorkId, agent_id: &str, unit: &str, now: Instant) {
        let holders = self.0.entry(work).or_default();
        holders.retain(|lease| lease.agent_id != agent_id);
        holders.push(Lease { agent_id: agent_id.to_owned(), unit: unit.to_owned(), expires: now + LEASE_TIME });
    }

    pub fn on(&self, work: WorkId) -> &[Lease] {
        self.0.get(&work).map_or(&[], Vec::as_slice)
    }

    pub fn expire(&mut self, now: Instant) {
        self.retain(|lease| lease.expires > now);
    }

    pub fn release(&mut self, agent_id: &str) {
        self.retain(|lease| lease.agent_id != agent_id);
    }

    fn retain(&mut self, keep: impl Fn(&Lease) -> bool) {
        self.0.retain(|_, holders| {
            holders.retain(&keep);
            !holders.is_empty()
        });
    }
}
