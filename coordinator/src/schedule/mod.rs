//! Who measures what next. A state machine of plain data: it touches no disk, network or clock.

mod agent;
mod leases;
mod ledger;
mod status;
#[cfg(test)]
mod tests;
mod work_id;

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use kernelfleet_proto::{message, v1};

pub(crate) use agent::Agent;
use leases::{LEASE_TIME, Leases};
use ledger::Ledger;
pub(crate) use work_id::{TaskId, WorkId};

use crate::campaign::Campaign;

#[derive(Default)]
pub(crate) struct Scheduler {
    pub ledger: Ledger,
    /// By id, which is also the order in which they are served.
    campaigns: BTreeMap<u64, Submitted>,
    agents: HashMap<String, Connected>,
    leases: Leases,
}

struct Submitted {
    campaign: Campaign,
    cancelled: bool,
}

struct Connected {
    agent: Agent,
    expires: Instant,
    /// By campaign id and measure: how many leading tasks will never need this agent, and so need no second look.
    settled: HashMap<(u64, usize), usize>,
}

/// The agent never registered with this coordinator, or has expired.
#[derive(Debug, PartialEq)]
pub(crate) struct UnknownAgent;

/// Whether an item needs a certain unit.
enum Need {
    Now,
    IfALeaseExpires,
    Never,
}

impl Submitted {
    fn is_over_budget(&self, ledger: &Ledger) -> bool {
        self.campaign.budget_s.is_some_and(|budget_s| ledger.spent_s(&self.campaign.name) >= budget_s)
    }
}

impl Scheduler {
    pub fn submit(&mut self, id: u64, campaign: Campaign) {
        self.campaigns.insert(id, Submitted { campaign, cancelled: false });
    }

    pub fn cancel(&mut self, id: u64) {
        self.campaigns.entry(id).and_modify(|submitted| submitted.cancelled = true);
    }

    pub fn register(&mut self, agent_id: &str, agent: Agent, held: &[WorkId], now: Instant) {
        held.iter().for_each(|work| self.leases.hold(*work, agent_id, &agent.unit, now));
        let connected = Connected { agent, expires: now + LEASE_TIME, settled: HashMap::new() };
        self.agents.insert(agent_id.to_owned(), connected);
    }

    pub fn deregister(&mut self, agent_id: &str) {
        self.agents.remove(agent_id);
        self.leases.release(agent_id);
    }

    /// Renews only the leases that the agent knows it holds, so that one whose grant was lost on the way expires.
    pub fn heartbeat(&mut self, agent_id: &str, held: &[WorkId], now: Instant) -> Result<(), UnknownAgent> {
        let connected = self.agents.get_mut(agent_id).ok_or(UnknownAgent)?;
        connected.expires = now + LEASE_TIME;
        held.iter().for_each(|work| self.leases.hold(*work, agent_id, &connected.agent.unit, now));
        Ok(())
    }

    pub fn expire(&mut self, now: Instant) {
        self.agents.retain(|_, connected| connected.expires > now);
        self.leases.expire(now);
    }

    pub fn lease(&mut self, agent_id: &str, now: Instant) -> Result<v1::LeaseWorkResponse, UnknownAgent> {
        let Connected { agent, expires, settled } = self.agents.get_mut(agent_id).ok_or(UnknownAgent)?;
        *expires = now + LEASE_TIME;
        let (mut done, mut left_out) = (true, Vec::new());
        for (&id, submitted @ Submitted { campaign, cancelled }) in &self.campaigns {
            if *cancelled || submitted.is_over_budget(&self.ledger) || !agent.follows(id) {
                continue;
            }
            for (index, measure) in campaign.measures.iter().enumerate() {
                let (lane, packs) = match agent.lane(campaign, measure) {
                    Ok(found) => found,
                    Err(why) => {
                        left_out.push(format!("campaign `{}`: {why}", campaign.name));
                        continue;
                    }
                };
                let settled = settled.entry((id, index)).or_default();
                for (rank, &(task, position)) in measure.order.iter().enumerate().skip(*settled) {
                    let work = WorkId { task, lane };
                    match need(&self.ledger, &self.leases, work, campaign.repeats, &agent.unit) {
                        Need::Never => *settled += usize::from(rank == *settled),
                        Need::IfALeaseExpires => done = false,
                        Need::Now => {
                            self.leases.hold(work, agent_id, &agent.unit, now);
                            let item = message!(v1::WorkItem {
                                id: work.to_string(),
                                campaign: campaign.name.clone(),
                                task: measure.task(position).ok().map(Into::into),
                                packs: packs.iter().map(|pack| pack.name.clone()).collect(),
                            });
                            return Ok(message!(v1::LeaseWorkResponse { item: Some(item) }));
                        }
                    }
                }
            }
        }
        left_out.dedup();
        Ok(message!(v1::LeaseWorkResponse { done, notes: left_out }))
    }
}

fn need(ledger: &Ledger, leases: &Leases, work: WorkId, repeats: usize, unit: &str) -> Need {
    let measured = ledger.units(work);
    if measured >= repeats || ledger.declined(work).is_some() || ledger.measured_on(work, unit) {
        return Need::Never;
    }
    let mut under_way = leases.on(work).iter().filter(|lease| !ledger.measured_on(work, &lease.unit));
    if measured + under_way.clone().count() >= repeats || under_way.any(|lease| lease.unit == unit) {
        Need::IfALeaseExpires
    } else {
        Need::Now
    }
}
