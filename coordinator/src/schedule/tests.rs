use std::time::{Duration, Instant};

use kernelfleet_proto::v1::CampaignState;
use kernelfleet_proto::{message, v1};

use super::{Agent, LEASE_TIME, Scheduler, UnknownAgent, WorkId};
use crate::campaign::tests::campaign;

/// A scheduler with one campaign of two problems. Each agent's id is its unit.
struct Fleet {
    scheduler: Scheduler,
    now: Instant,
}

impl Fleet {
    fn new(top: &str) -> Self {
        let mut scheduler = Scheduler::default();
        scheduler.submit(1, campaign(top, "m = [1, 2], n = 8, k = 8").unwrap());
        Self { scheduler, now: Instant::now() }
    }

    fn join(&mut self, unit: &str, device: &str, stack: &str, held: &[WorkId]) {
        let pack =
            message!(v1::Pack { name: "p".into(), revision: "r".into(), op: "matmul".into(), stack: stack.into() });
        let (built_in_ops, campaign_ids) = Default::default();
        let agent = Agent { device: device.into(), unit: unit.into(), packs: vec![pack], built_in_ops, campaign_ids };
        self.scheduler.register(unit, agent, held, self.now);
    }

    /// The work, or else whether the agent is done.
    fn lease(&mut self, unit: &str) -> Result<WorkId, bool> {
        let offer = self.scheduler.lease(unit, self.now).unwrap();
        offer.item.map(|item| item.id.parse().unwrap()).ok_or(offer.done)
    }

    fn measure_all(&mut self, unit: &str) -> Vec<WorkId> {
        let all: Vec<_> = std::iter::from_fn(|| self.lease(unit).ok()).collect();
        all.iter().for_each(|work| self.scheduler.ledger.record_measured(*work, unit));
        all
    }

    fn wait(&mut self, time: Duration) {
        self.now += time;
        self.scheduler.expire(self.now);
    }

    fn status(&self) -> (CampaignState, u64, String) {
        let status = self.scheduler.status(1).unwrap();
        (status.state(), status.measured, status.notes.join("; "))
    }
}

#[test]
fn agents_share_work_and_are_done_only_once_it_is_stored() {
    let mut fleet = Fleet::new("");
    assert_eq!(fleet.status(), (CampaignState::Waiting, 0, "no connected agent can measure matmul".into()));
    fleet.join("a", "gpu", "s", &[]);
    fleet.join("b", "gpu", "s", &[]);
    let first = fleet.lease("a").unwrap();
    assert_eq!((fleet.measure_all("b").len(), fleet.lease("b")), (1, Err(false)));
    assert_eq!(fleet.status(), (CampaignState::Running, 1, String::new()));
    fleet.scheduler.ledger.record_measured(first, "a");
    assert_eq!((fleet.lease("b"), fleet.status().0), (Err(true), CampaignState::Finished));
}

#[test]
fn a_lease_lasts_only_while_heartbeats_name_it() {
    let mut fleet = Fleet::new("");
    fleet.join("a", "gpu", "s", &[]);
    let (kept, lost) = (fleet.lease("a").unwrap(), fleet.lease("a").unwrap());
    fleet.wait(LEASE_TIME / 2);
    fleet.scheduler.heartbeat("a", &[kept], fleet.now).unwrap();
    fleet.wait(LEASE_TIME / 2);
    fleet.join("b", "gpu", "s", &[]);
    assert_eq!(fleet.measure_all("b"), [lost]);
    fleet.wait(LEASE_TIME / 2);
    assert_eq!(fleet.scheduler.heartbeat("a", &[kept], fleet.now), Err(UnknownAgent));
    assert_eq!(fleet.lease("b"), Ok(kept));
    fleet.scheduler.deregister("b");
    fleet.join("c", "gpu", "s", &[]);
    assert_eq!(fleet.lease("c"), Ok(kept));
}

#[test]
fn a_restart_recovers_done_work_from_ids_and_leases_from_agents() {
    let mut before = Fleet::new("");
    before.join("a", "gpu", "s", &[]);
    let work = before.measure_all("a");
    assert_eq!(
        work[0].to_string(),
        "af9fda080a479b88-5af03381e329fed4-62772a8f3553eb4f",
        "a changed id would make every corpus's work due again"
    );
    let mut after = Fleet::new("");
    after.scheduler.ledger.record_measured(work[0], "a");
    after.join("a", "gpu", "s", &work[1..]);
    assert_eq!(after.lease("a"), Err(false));
    after.scheduler.ledger.record_measured(work[1], "a");
    after.scheduler.deregister("a");
    assert_eq!(after.status(), (CampaignState::Finished, 2, String::new()));
}

#[test]
fn another_model_or_stack_makes_work_due_and_another_campaign_does_not() {
    let mut fleet = Fleet::new("");
    fleet.scheduler.submit(2, campaign("", "m = [2, 3], n = 8, k = 8").unwrap());
    for (unit, device, stack, due) in [("a", "x", "1", 3), ("b", "x", "1", 0), ("a", "x", "2", 3), ("c", "y", "1", 3)] {
        fleet.join(unit, device, stack, &[]);
        assert_eq!(fleet.measure_all(unit).len(), due, "{unit} {device} {stack}");
    }
}

#[test]
fn repeats_need_distinct_units() {
    let mut fleet = Fleet::new("repeats = 2");
    fleet.join("a", "gpu", "s", &[]);
    let work = fleet.measure_all("a");
    assert_eq!((work.len(), fleet.lease("a")), (2, Err(true)));
    let note = "`repeats = 2` needs an agent on another unit of `gpu`";
    assert_eq!(fleet.status(), (CampaignState::Waiting, 0, note.into()));
    fleet.join("b", "gpu", "s", &[]);
    assert_eq!((fleet.measure_all("b"), fleet.status().0), (work, CampaignState::Finished));
}

#[test]
fn work_that_no_agent_can_take_says_why() {
    for (top, why) in [
        ("devices = ['other']", "`gpu` is not among the campaign's devices"),
        ("packs = ['p@old']", "has none of the campaign's packs for matmul, only p@r"),
    ] {
        let mut fleet = Fleet::new(top);
        fleet.join("a", "gpu", "s", &[]);
        let (offer, (state, _, notes)) = (fleet.scheduler.lease("a", fleet.now).unwrap(), fleet.status());
        assert!(offer.done && offer.notes[0].contains(why), "{offer:?}");
        assert!(state == CampaignState::Waiting && notes.contains(why), "{notes}");
    }
}

#[test]
fn a_pack_that_nobody_has_is_pointed_out() {
    let mut fleet = Fleet::new("packs = ['p', 'tpyo']");
    fleet.join("a", "gpu", "s", &[]);
    assert_eq!(fleet.status(), (CampaignState::Running, 0, "no connected agent has the pack `tpyo`".into()));
}

#[test]
fn declined_work_is_skipped() {
    let mut fleet = Fleet::new("");
    fleet.join("a", "gpu", "s", &[]);
    let work = fleet.lease("a").unwrap();
    fleet.scheduler.ledger.record_declined(work, "too odd");
    fleet.measure_all("a");
    assert_eq!((fleet.lease("a"), fleet.status()), (Err(true), (CampaignState::Finished, 1, "skipped too odd".into())));
}

#[test]
fn a_spent_budget_or_a_cancellation_ends_a_campaign() {
    let mut fleet = Fleet::new("budget = '2s'");
    fleet.join("a", "gpu", "s", &[]);
    fleet.scheduler.ledger.record_cost("test", 1e6);
    assert!(fleet.lease("a").is_ok());
    fleet.scheduler.ledger.record_cost("test", 1e6);
    assert_eq!((fleet.lease("a"), fleet.status().0), (Err(true), CampaignState::BudgetSpent));
    let mut fleet = Fleet::new("");
    fleet.join("a", "gpu", "s", &[]);
    fleet.scheduler.cancel(1);
    assert_eq!((fleet.lease("a"), fleet.status().0), (Err(true), CampaignState::Cancelled));
}
