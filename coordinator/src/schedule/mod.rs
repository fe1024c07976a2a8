//! Who measures what next. A state machine of plain data: it touches no disk, network or clock.

mod agent;
mod census;
mod controls;
mod expected;
mod lease;
mod leases;
mod ledger;
mod plan;
mod ranks;
mod roster;
mod setbacks;
mod share;
mod snapshot;
mod status;
#[cfg(test)]
mod tests;
mod track;
mod work_id;

use std::collections::{BTreeMap, HashMap};

use kernelfleet_corpus::WorkDone;

pub(crate) use agent::{Agent, Pack};
pub(crate) use controls::{Control, Pause, Quarantined, Scope};
use expected::Expected;
pub(crate) use lease::{Offer, TrackId};
use ledger::Ledger;
use roster::Connected;
use setbacks::Strike;
pub(crate) use share::Notice;
use track::{Facts, Track};
use work_id::Lane;
pub(crate) use work_id::{TaskId, WorkId};

use crate::campaign::Campaign;

#[derive(Default)]
pub(crate) struct Scheduler {
    facts: Facts,
    /// By id, which is also the order in which they are served.
    campaigns: BTreeMap<u64, Submitted>,
    agents: HashMap<String, Connected>,
    pauses: Vec<Pause>,
    expected: Expected,
    strikes: HashMap<WorkId, Vec<Strike>>,
    /// In quarantine here, and not yet in the corpus's log.
    unrecorded: Vec<Quarantined>,
}

struct Submitted {
    campaign: Campaign,
    cancelled: bool,
    tracks: Tracks,
}

/// By lane and measure. Each is made when it is first needed.
#[derive(Default)]
struct Tracks(BTreeMap<(Lane, usize), Track>);

/// The agent never registered with this coordinator, or has expired.
#[derive(Debug, PartialEq)]
pub(crate) struct UnknownAgent;

impl Submitted {
    fn is_over_budget(&self, ledger: &Ledger) -> bool {
        self.campaign.budget_s.is_some_and(|budget_s| ledger.spent_s(&self.campaign.name) >= budget_s)
    }

    fn is_stopped(&self, ledger: &Ledger) -> bool {
        self.cancelled || self.is_over_budget(ledger)
    }
}

impl Tracks {
    fn get(&mut self, campaign: &Campaign, index: usize, lane: Lane, facts: &Facts) -> &mut Track {
        self.0.entry((lane, index)).or_insert_with(|| Track::new(campaign, &campaign.measures[index], lane, facts))
    }
}

impl Scheduler {
    pub fn submit(&mut self, id: u64, campaign: Campaign) {
        self.campaigns.insert(id, Submitted { campaign, cancelled: false, tracks: Tracks::default() });
    }

    pub fn cancel(&mut self, id: u64) {
        if let Some(submitted) = self.campaigns.get_mut(&id) {
            submitted.cancelled = true;
            submitted.campaign.forget_problems();
        }
    }

    /// Takes stored samples, those of an item together. Each must come once, or its cost counts twice.
    pub fn record(&mut self, samples: &[WorkDone]) {
        for (work, unit) in self.facts.ledger.record(samples) {
            self.facts.leases.end_on(work, |lease| lease.unit == unit);
            self.strikes.remove(&work);
            self.refresh(work);
        }
    }

    /// Makes work due again, when all that a unit measured for it has been excluded.
    pub fn forget(&mut self, undone: &[(WorkId, String)]) {
        for (work, unit) in undone {
            self.facts.ledger.forget(*work, unit);
            self.refresh(*work);
        }
        if !undone.is_empty() {
            self.agents.values_mut().for_each(|connected| connected.seats.clear());
        }
    }

    /// Must follow every change to the facts of an item.
    fn refresh(&mut self, work: WorkId) {
        for Submitted { campaign, tracks, .. } in self.campaigns.values_mut() {
            for (&(_, index), track) in tracks.0.range_mut((work.lane, 0)..=(work.lane, usize::MAX)) {
                if let Some(rank) = campaign.measures[index].rank(work.task) {
                    track.update(campaign, rank, work, &self.facts);
                }
            }
        }
    }
}
