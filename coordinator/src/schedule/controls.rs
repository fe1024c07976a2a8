//! Pauses and quarantine, in the form that the corpus stores them.

use std::collections::BTreeMap;
use std::fmt;

use kernelfleet_proto::{message, v1};
use serde::{Deserialize, Serialize};

use super::{Agent, Scheduler, WorkId};
use crate::describe_scope;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Control {
    Pause(Pause),
    Resume { scopes: Vec<Scope>, reason: String },
    Quarantine(Quarantined),
    Release { work_ids: Vec<WorkId> },
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Pause {
    pub scope: Scope,
    pub reason: String,
}

/// Empty parts match any agent.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Scope {
    pub node: String,
    pub unit: String,
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Quarantined {
    pub work_id: WorkId,
    pub problem: String,
    pub device: String,
    pub reason: String,
}

impl Scope {
    fn covers(&self, agent: &Agent) -> bool {
        let matches = |wanted: &str, name: &str| wanted.is_empty() || wanted == name;
        matches(&self.node, &agent.node)
            && matches(&self.unit, &agent.unit)
            && agent.missing_label(&self.labels).is_none()
    }
}

pub(super) fn covering<'a>(pauses: &'a [Pause], agent: &Agent) -> Option<&'a Pause> {
    pauses.iter().find(|pause| pause.scope.covers(agent))
}

impl Scheduler {
    pub fn apply(&mut self, control: Control) {
        match control {
            Control::Pause(pause) => {
                self.pauses.retain(|known| known.scope != pause.scope);
                self.pauses.push(pause);
            }
            Control::Resume { scopes, .. } => self.pauses.retain(|pause| !scopes.contains(&pause.scope)),
            Control::Quarantine(item) => {
                let work = item.work_id;
                self.facts.ledger.add_lane(work.lane);
                self.facts.quarantine.insert(work, item);
                self.strikes.remove(&work);
                self.refresh(work);
            }
            Control::Release { work_ids } => {
                for work in work_ids {
                    self.facts.quarantine.remove(&work);
                    self.unrecorded.retain(|item| item.work_id != work);
                    self.refresh(work);
                }
                // Agents that were kept from these items may try again.
                self.agents.values_mut().for_each(|connected| connected.seats.clear());
            }
        }
    }

    pub fn pauses(&self) -> &[Pause] {
        &self.pauses
    }

    pub fn quarantined(&self) -> Vec<WorkId> {
        self.facts.quarantine.keys().copied().collect()
    }

    pub fn agents_in(&self, scope: &Scope) -> usize {
        self.agents.values().filter(|connected| scope.covers(&connected.agent)).count()
    }
}

impl fmt::Display for Pause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} is paused", describe_scope(&self.scope.clone().into()))?;
        if self.reason.is_empty() { Ok(()) } else { write!(formatter, " ({})", self.reason) }
    }
}

impl From<Scope> for v1::Scope {
    fn from(Scope { node, unit, labels }: Scope) -> Self {
        message!(v1::Scope { node, unit, labels })
    }
}

impl From<v1::Scope> for Scope {
    fn from(scope: v1::Scope) -> Self {
        Self { node: scope.node, unit: scope.unit, labels: scope.labels }
    }
}

impl From<Pause> for v1::Pause {
    fn from(Pause { scope, reason }: Pause) -> Self {
        message!(v1::Pause { scope: Some(scope.into()), reason })
    }
}
