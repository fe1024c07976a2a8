//! The agent's loop: lease, measure, spool, report. It does one thing at a time, so that reporting never disturbs a
//! measurement, and a coordinator that cannot store stops the measuring.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use kernelfleet_ops::{Sample, WorkItem};
use kernelfleet_proto::v1;
use tokio::runtime::Runtime;
use tonic::{Code, Status};

use crate::gather::Gathered;
use crate::link::{Link, is_permanent};
use crate::measure::Bench;
use crate::refusal::why_nothing_runs;
use crate::{AgentError, CoordinatorUrl, Spool, Stop};

/// How soon an idle agent notices a new campaign.
const IDLE_PAUSE: Duration = Duration::from_secs(1);
/// Retries start quickly, for a coordinator that is restarting, and stay well inside a lease.
const FIRST_RETRY: Duration = Duration::from_millis(250);
const SLOWEST_RETRY: Duration = Duration::from_secs(10);
/// For reporting after a stop is requested. Inside Kubernetes' 30 seconds between SIGTERM and SIGKILL.
const DRAIN_TIME: Duration = Duration::from_secs(20);

pub struct Agent<'a> {
    pub bench: &'a mut Bench,
    pub spool: &'a mut Spool,
    pub coordinator: CoordinatorUrl,
    /// Return once every campaign that this agent can serve is finished.
    pub until_done: bool,
    /// Serve only these campaigns. Empty means all.
    pub campaign_ids: Vec<u64>,
    /// Called with the samples of each work item: none, if it was declined.
    pub on_item: &'a mut dyn FnMut(&[Sample]),
}

struct Daemon<'a> {
    agent: Agent<'a>,
    runtime: &'a Runtime,
    stop: &'a Stop,
    link: Link,
    node: String,
    gathered: Gathered,
    registered: bool,
    last_logged: String,
}

/// Why a step of the loop did not get to its end.
enum Break {
    Done,
    Call(Status),
    Fatal(AgentError),
}

impl<E: Into<AgentError>> From<E> for Break {
    fn from(error: E) -> Self {
        Self::Fatal(error.into())
    }
}

impl<'a> Agent<'a> {
    /// Blocks until the work is done or `stop` is requested. Whatever was measured is then in the corpus or the spool.
    pub fn run(self, runtime: &'a Runtime, stop: &'a Stop) -> Result<(), AgentError> {
        self.bench.probe_unknown_rates(stop.flag());
        let node = gethostname::gethostname().to_string_lossy().into_owned();
        let link = runtime
            .block_on(async { Link::new(&self.coordinator, &node, self.bench.inventory(), self.campaign_ids.clone()) });
        let heartbeats = runtime.spawn(link.clone().send_heartbeats());
        let (gathered, last_logged) = Default::default();
        let mut daemon = Daemon { agent: self, runtime, stop, link, node, gathered, registered: false, last_logged };
        let worked = daemon.work();
        heartbeats.abort();
        worked.and(daemon.drain())
    }
}

impl Daemon<'_> {
    fn work(&mut self) -> Result<(), AgentError> {
        let mut retry = FIRST_RETRY;
        while !self.stop.is_requested() {
            match self.step() {
                Ok(()) => retry = FIRST_RETRY,
                Err(Break::Done) => break,
                Err(Break::Fatal(error)) => return Err(error),
                Err(Break::Call(status)) if is_permanent(&status) => {
                    return Err(AgentError::Refused(status.message().to_owned()));
                }
                Err(Break::Call(status)) if status.code() == Code::NotFound && retry == FIRST_RETRY => {
                    (self.registered, retry) = (false, retry * 2);
                }
                Err(Break::Call(status)) => {
                    self.registered = false;
                    self.spool_gathered()?;
                    let (cause, waiting) = (self.agent.coordinator.explain(&status), self.agent.spool.waiting());
                    tracing::warn!("{cause}; will retry (batches in the spool: {waiting})");
                    // Jitter keeps a fleet from coming back all at once.
                    self.pause(retry.mul_f64(0.5 + fastrand::f64() / 2.0));
                    retry = SLOWEST_RETRY.min(retry * 2);
                }
            }
        }
        Ok(())
    }

    fn step(&mut self) -> Result<(), Break> {
        if self.gathered.is_due(Instant::now()) {
            self.spool_gathered()?;
        }
        // Before reporting, since a new corpus may not know our ops.
        if !self.registered {
            until_stopped(self.runtime, self.stop, async { self.link.register().await.map_err(Break::Call) })?;
            self.registered = true;
        }
        until_stopped(self.runtime, self.stop, deliver(self.agent.spool, &self.link))?;
        let offer = until_stopped(self.runtime, self.stop, async { self.link.lease().await.map_err(Break::Call) })?;
        if let Some(item) = offer.item {
            return self.measure(item);
        }
        if !self.gathered.is_empty() {
            return Ok(self.spool_gathered()?);
        }
        if offer.done {
            self.agent.bench.rest();
        }
        let state = if offer.done { "nothing is left for this agent" } else { "waiting for work that is leased out" };
        self.log_change([state.to_owned()].into_iter().chain(offer.notes).collect::<Vec<_>>().join("; "));
        if offer.done && self.agent.until_done {
            return Err(Break::Done);
        }
        self.pause(IDLE_PAUSE);
        Ok(())
    }

    fn measure(&mut self, leased: v1::WorkItem) -> Result<(), Break> {
        let (work_id, campaign, started) = (leased.id.clone(), leased.campaign.clone(), Instant::now());
        self.log_change(format!("measuring for campaign `{campaign}`"));
        let refusal = match WorkItem::try_from(leased) {
            Err(error) => format!("an unreadable item: {error}"),
            Ok(item) => match self.agent.bench.measure(&item, self.stop.flag()) {
                Ok(samples) if !samples.is_empty() => {
                    (self.agent.on_item)(&samples);
                    for sample in samples {
                        let (campaign, work_id, node) = (campaign.clone(), work_id.clone(), self.node.clone());
                        self.gathered.add(Sample { campaign, work_id, node, ..sample }.into(), started);
                    }
                    return Ok(());
                }
                _ if self.stop.is_requested() => return Err(Break::Done),
                Ok(_) => why_nothing_runs(&item, self.agent.bench.inventory()),
                Err(error) if error.is_bad_input() => format!("{}: {error}", item.problem),
                Err(error) => return Err(error.into()),
            },
        };
        tracing::info!("skipped {refusal}");
        (self.agent.on_item)(&[]);
        until_stopped(self.runtime, self.stop, async { self.link.decline(work_id, refusal).await.map_err(Break::Call) })
    }

    fn spool_gathered(&mut self) -> Result<(), AgentError> {
        Ok(self.gathered.take().into_iter().try_for_each(|samples| self.agent.spool.push(samples))?)
    }

    /// Tries once to report what is left. What cannot be reported waits in the spool for the next start.
    fn drain(&mut self) -> Result<(), AgentError> {
        self.spool_gathered()?;
        if self.registered {
            let report = async {
                deliver(self.agent.spool, &self.link).await?;
                self.link.deregister().await.map_err(Break::Call)
            };
            let reported = self.runtime.block_on(async { tokio::time::timeout(DRAIN_TIME, report).await });
            if let Ok(Err(Break::Fatal(error))) = reported {
                return Err(error);
            }
        }
        if let waiting @ 1.. = self.agent.spool.waiting() {
            let folder = self.agent.spool.folder().display();
            tracing::warn!("the next start will report what is left in {folder} (batches: {waiting})");
        }
        Ok(())
    }

    fn pause(&self, time: Duration) {
        let _ = self.runtime.block_on(async { tokio::time::timeout(time, self.stop.token().cancelled()).await });
    }

    fn log_change(&mut self, state: String) {
        if state != self.last_logged {
            tracing::info!("{state}");
            self.last_logged = state;
        }
    }
}

fn until_stopped<T>(runtime: &Runtime, stop: &Stop, call: impl Future<Output = Result<T, Break>>) -> Result<T, Break> {
    runtime.block_on(stop.token().run_until_cancelled(call)).unwrap_or(Err(Break::Done))
}

/// Empties the spool, or stops at the first failure that is worth a retry.
async fn deliver(spool: &mut Spool, link: &Link) -> Result<(), Break> {
    while let Some(batch) = spool.front()? {
        match link.report(&batch).await {
            Ok(()) => {
                tracing::info!("reported batch {} (samples: {})", batch.batch_id, batch.samples.len());
                spool.remove_front()?;
            }
            Err(status) if is_permanent(&status) => {
                // Otherwise we would be handed the same work again, and be refused again, for ever.
                let work_ids: BTreeSet<_> = batch.samples.into_iter().map(|sample| sample.work_id).collect();
                for work_id in work_ids {
                    if link.held().contains(&work_id) {
                        let reason = format!("work whose samples were refused: {}", status.message());
                        link.decline(work_id, reason).await.map_err(Break::Call)?;
                    }
                }
                spool.set_front_aside(status.message())?;
            }
            Err(status) => return Err(Break::Call(status)),
        }
    }
    Ok(())
}
