//! How far a campaign is, and why it is no further.

use std::collections::{BTreeMap, BTreeSet};

use kernelfleet_ops::printable;
use kernelfleet_proto::v1::CampaignState;
use kernelfleet_proto::{message, v1};

use super::work_id::{Lane, WorkId};
use super::{Agent, Scheduler};
use crate::campaign::{Campaign, Measure};

/// Enough to show what is wrong without filling a screen.
const MAX_NOTES: usize = 10;
const MAX_NOTE_CHARS: usize = 600;

/// Of one measure in one lane.
#[derive(Default)]
struct Progress<'a> {
    total: u64,
    measured: u64,
    skipped: u64,
    first_refusal: Option<&'a str>,
    /// A connected unit could measure something that is left.
    can_advance: bool,
}

impl Progress<'_> {
    fn is_finished(&self) -> bool {
        self.measured + self.skipped == self.total
    }
}

impl Scheduler {
    pub fn status(&self, id: u64) -> Option<v1::CampaignStatus> {
        let submitted = self.campaigns.get(&id)?;
        let campaign = &submitted.campaign;
        let agents: Vec<_> = self.agents.values().map(|known| &known.agent).filter(|agent| agent.follows(id)).collect();
        let (mut parts, mut obstacles) = (Vec::new(), BTreeSet::new());
        for measure in &campaign.measures {
            parts.extend(self.survey(campaign, measure, &agents, &mut obstacles));
        }
        let state = match () {
            _ if parts.iter().all(Progress::is_finished) => CampaignState::Finished,
            _ if submitted.cancelled => CampaignState::Cancelled,
            _ if submitted.is_over_budget(&self.ledger) => CampaignState::BudgetSpent,
            _ if parts.iter().any(|part| part.can_advance) => CampaignState::Running,
            _ => CampaignState::Waiting,
        };
        obstacles.retain(|_| matches!(state, CampaignState::Running | CampaignState::Waiting));
        let refusals = parts.iter().filter_map(|part| Some(format!("skipped {}", part.first_refusal?)));
        Some(message!(v1::CampaignStatus {
            id,
            name: campaign.name.clone(),
            state: state.into(),
            total: parts.iter().map(|part| part.total).sum(),
            measured: parts.iter().map(|part| part.measured).sum(),
            skipped: parts.iter().map(|part| part.skipped).sum(),
            spent_s: self.ledger.spent_s(&campaign.name),
            notes: obstacles
                .into_iter()
                .chain(refusals)
                .take(MAX_NOTES)
                .map(|note| printable(&note, MAX_NOTE_CHARS))
                .collect(),
        }))
    }

    /// Progress in each lane that counts: those of connected agents and, for a device without any, its furthest.
    fn survey(
        &self,
        campaign: &Campaign,
        measure: &Measure,
        agents: &[&Agent],
        obstacles: &mut BTreeSet<String>,
    ) -> Vec<Progress<'_>> {
        let (mut lanes, mut misfits) = (BTreeMap::<Lane, Vec<&Agent>>::new(), BTreeSet::new());
        for agent in agents {
            match agent.lane(campaign, measure) {
                Ok((lane, _)) => lanes.entry(lane).or_default().push(agent),
                Err(why) => drop(misfits.insert(why)),
            }
        }
        let is_installed = |name: &str| agents.iter().flat_map(|agent| &agent.packs).any(|pack| pack.name == name);
        let absent = measure.packs.iter().filter(|choice| !lanes.is_empty() && !is_installed(&choice.name));
        obstacles.extend(absent.map(|choice| format!("no connected agent has the pack `{}`", choice.name)));
        let mut parts = Vec::new();
        for (lane, agents) in &lanes {
            let progress = self.progress(campaign, measure, *lane, agents);
            if !progress.is_finished() && !progress.can_advance {
                let (repeats, device) = (campaign.repeats, &agents[0].device);
                obstacles.insert(format!("`repeats = {repeats}` needs an agent on another unit of `{device}`"));
            }
            parts.push(progress);
        }
        let unserved = campaign.devices.iter().filter(|device| !lanes.keys().any(|lane| lane.is_on(device))).map(Some);
        let any_device = (campaign.devices.is_empty() && lanes.is_empty()).then_some(None);
        for device in unserved.chain(any_device) {
            let past = self.ledger.lanes().filter(|lane| device.is_none_or(|device| lane.is_on(device)));
            let furthest = past
                .map(|lane| self.progress(campaign, measure, lane, &[]))
                .max_by_key(|progress| (progress.measured + progress.skipped, progress.measured))
                .unwrap_or(Progress { total: measure.order.len() as u64, ..Progress::default() });
            if !furthest.is_finished() {
                let place = device.map(|device| format!(" on `{device}`")).unwrap_or_default();
                obstacles.insert(format!("no connected agent can measure {}{place}", measure.op.name));
                obstacles.extend(misfits.iter().cloned());
            }
            parts.push(furthest);
        }
        parts
    }

    fn progress(&self, campaign: &Campaign, measure: &Measure, lane: Lane, agents: &[&Agent]) -> Progress<'_> {
        let mut progress = Progress { total: measure.order.len() as u64, ..Progress::default() };
        for work in measure.order.iter().map(|&(task, _)| WorkId { task, lane }) {
            if self.ledger.units(work) >= campaign.repeats {
                progress.measured += 1;
            } else if let Some(reason) = self.ledger.declined(work) {
                progress.skipped += 1;
                progress.first_refusal.get_or_insert(reason);
            } else if !progress.can_advance {
                progress.can_advance = agents.iter().any(|agent| !self.ledger.measured_on(work, &agent.unit));
            }
        }
        progress
    }
}
