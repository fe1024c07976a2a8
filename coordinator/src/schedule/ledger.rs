use std::collections::{BTreeMap, HashMap};

use super::work_id::{Lane, TaskId, WorkId, hash};

/// What has become of work. All but refusals is read from the corpus; those are simply made again after a restart.
#[derive(Default)]
pub(crate) struct Ledger {
    lanes: BTreeMap<Lane, HashMap<TaskId, Entry>>,
    spent_us: HashMap<String, f64>,
}

#[derive(Default)]
struct Entry {
    /// Hashes of the units that measured it.
    units: Vec<u64>,
    declined: Option<Box<str>>,
}

impl Ledger {
    /// Saying the same twice changes nothing.
    pub fn record_measured(&mut self, work: WorkId, unit: &str) {
        let (units, unit) = (&mut self.entry_mut(work).units, hash([unit]));
        if !units.contains(&unit) {
            units.push(unit);
        }
    }

    pub fn record_declined(&mut self, work: WorkId, reason: &str) {
        self.entry_mut(work).declined = Some(reason.into());
    }

    pub fn record_cost(&mut self, campaign: &str, cost_us: f64) {
        *self.spent_us.entry(campaign.to_owned()).or_default() += cost_us;
    }

    pub(super) fn spent_s(&self, campaign: &str) -> f64 {
        self.spent_us.get(campaign).map_or(0.0, |spent_us| spent_us / 1e6)
    }

    pub(super) fn lanes(&self) -> impl Iterator<Item = Lane> {
        self.lanes.keys().copied()
    }

    pub(super) fn units(&self, work: WorkId) -> usize {
        self.entry(work).map_or(0, |entry| entry.units.len())
    }

    pub(super) fn measured_on(&self, work: WorkId, unit: &str) -> bool {
        self.entry(work).is_some_and(|entry| entry.units.contains(&hash([unit])))
    }

    pub(super) fn declined(&self, work: WorkId) -> Option<&str> {
        self.entry(work)?.declined.as_deref()
    }

    fn entry(&self, work: WorkId) -> Option<&Entry> {
        self.lanes.get(&work.lane)?.get(&work.task)
    }

    fn entry_mut(&mut self, work: WorkId) -> &mut Entry {
        self.lanes.entry(work.lane).or_default().entry(work.task).or_default()
    }
}
