//! The processes that work on one unit: the worker, and a command for each command pack.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use kernelfleet_kernels::Pack;
use kernelfleet_ops::Status;

use super::command::Runner;
use super::disturbance::{Look, pause_before_repeat};
use super::family::Family;
use super::monitor::Monitor;
use super::process::Stop;
use super::readings::Effort;
use super::supervisor::{Job, Supervisor};
use super::sweep::{self, Entry, Timer};

/// NVML refreshes its sensors about this often, and a look can take milliseconds.
const LOOK_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct Station {
    pub supervisor: Supervisor,
    /// By the name of the pack.
    pub runners: BTreeMap<String, Runner>,
    pub family: Family,
    pub monitor: Option<Arc<Monitor>>,
    /// The flags that the last problem was left with.
    pub lasting: Vec<&'static str>,
}

/// The worst state that the unit was in while a job was timed, if it was, and what became of the job.
pub(super) type Outcome = (Look, Entry);

impl Station {
    /// Checks the jobs of one problem, and times them unless there is no `effort`.
    pub fn run(&mut self, jobs: &[Job<'_>], effort: Option<&Effort>) -> Result<Vec<Outcome>, Stop> {
        let mut outcomes = self.run_together(&Vec::from_iter(jobs), effort)?;
        // Each pack has its own buffers, and one that did not fit beside the others may fit alone.
        let mut starved = BTreeMap::<&str, Vec<usize>>::new();
        for (index, (job, (_, entry))) in jobs.iter().zip(&outcomes).enumerate() {
            let had_company = jobs.iter().any(|other| other.pack.name() != job.pack.name());
            if had_company && entry.fault.as_ref().is_some_and(|fault| fault.status == Status::OutOfMemory) {
                starved.entry(job.pack.name()).or_default().push(index);
            }
        }
        for indices in starved.into_values() {
            let alone = self.run_together(&Vec::from_iter(indices.iter().map(|index| &jobs[*index])), effort)?;
            indices.into_iter().zip(alone).for_each(|(index, outcome)| outcomes[index] = outcome);
        }
        Ok(outcomes)
    }

    pub fn look(&self) -> Look {
        self.monitor.as_deref().map(Monitor::look).unwrap_or_default()
    }

    pub fn method(&self, pack: &Pack) -> &str {
        self.runners.get(pack.name()).map_or(&self.supervisor.identity().method, Runner::method)
    }

    /// Times compete only within one stack, so packs with the same op and method report each other's versions too.
    pub fn shared_stack(&self, pack: &Pack, all: &[Pack]) -> String {
        let own_stack = |pack: &Pack| match self.runners.get(pack.name()) {
            Some(runner) => runner.stack().to_owned(),
            None => self.supervisor.identity().stack_of(pack),
        };
        let is_rival = |other: &&Pack| other.op_name() == pack.op_name() && self.method(other) == self.method(pack);
        // Users' packs come first in the list, and must not change the order of the built-in ones' versions.
        let stacks: Vec<_> = all.iter().rev().filter(is_rival).map(own_stack).collect();
        let mut seen = HashSet::new();
        Vec::from_iter(stacks.iter().flat_map(|it| it.split_whitespace()).filter(|part| seen.insert(*part))).join(" ")
    }

    fn run_together(&mut self, jobs: &[&Job<'_>], effort: Option<&Effort>) -> Result<Vec<Outcome>, Stop> {
        let Some(cancel) = jobs.first().map(|job| job.cancel) else { return Ok(Vec::new()) };
        self.supervisor.drop_dead_worker();
        let outcomes = Turns { station: self, jobs, worst: None, looked: Instant::now() }.run(effort, cancel);
        self.supervisor.clear(cancel);
        self.runners.values_mut().for_each(|runner| runner.clear(cancel));
        outcomes
    }
}

/// The jobs of one problem, taking turns on a station that is being watched.
struct Turns<'a> {
    station: &'a mut Station,
    jobs: &'a [&'a Job<'a>],
    worst: Option<Look>,
    looked: Instant,
}

impl Turns<'_> {
    fn run(&mut self, effort: Option<&Effort>, cancel: &AtomicBool) -> Result<Vec<Outcome>, Stop> {
        for jobs in self.jobs.chunk_by(|a, b| a.pack.name() == b.pack.name()) {
            if !self.station.runners.contains_key(jobs[0].pack.name()) {
                self.station.supervisor.compile(jobs)?;
            }
        }
        let mut entries = sweep::check(self.jobs.len(), self)?;
        let look = match effort {
            Some(effort) if entries.iter().any(|entry| entry.fault.is_none()) => {
                self.time_until_calm(&mut entries, effort, cancel)?
            }
            _ => Look::default(),
        };
        let look_for = |entry: &Entry| match entry.fault.as_ref().map(|fault| fault.status) {
            None => look,
            // Another process can cause these, and then they say nothing about the candidate.
            Some(Status::OutOfMemory | Status::Timeout) => self.station.look(),
            Some(_) => Look::default(),
        };
        Ok(entries.into_iter().map(|entry| (look_for(&entry), entry)).collect())
    }

    /// All are timed again or none is, because it is their ratios that decide a pick.
    fn time_until_calm(&mut self, entries: &mut [Entry], effort: &Effort, cancel: &AtomicBool) -> Result<Look, Stop> {
        let mut repeats = 0;
        loop {
            self.worst = None;
            sweep::time(entries, effort, self)?;
            let look = self.look();
            let flags = look.flags();
            let Some(pause) = pause_before_repeat(&flags, &self.station.lasting, repeats) else {
                if !flags.is_empty() && flags != self.station.lasting {
                    tracing::warn!("the GPU is {}, so samples are flagged until that ends", flags.join(" and "));
                }
                self.station.lasting = flags;
                return Ok(look);
            };
            let end = Instant::now() + pause;
            while Instant::now() < end {
                std::thread::sleep(LOOK_INTERVAL);
                if cancel.load(Ordering::Relaxed) {
                    return Err(Stop::Cancelled);
                }
            }
            repeats += 1;
        }
    }

    /// The worst so far.
    fn look(&mut self) -> Look {
        let look = self.station.look();
        self.looked = Instant::now();
        *self.worst.insert(self.worst.map_or(look, |worst| worst.worst(look)))
    }
}

impl Timer for Turns<'_> {
    fn check(&mut self, candidate: usize, busy: &mut Duration) -> Result<(), Stop> {
        let job = self.jobs[candidate];
        match self.station.runners.get_mut(job.pack.name()) {
            Some(runner) => runner.prepare(job, busy),
            None => self.station.supervisor.prepare(job, busy),
        }
    }

    fn time(&mut self, candidate: usize, busy: &mut Duration) -> Result<f64, Stop> {
        let job = self.jobs[candidate];
        let time_us = match self.station.runners.get_mut(job.pack.name()) {
            Some(runner) => runner.time(job, busy),
            None => self.station.supervisor.time(job, busy),
        }?;
        // The first look follows the first reading, and with it the warm-up.
        if self.worst.is_none() || self.looked.elapsed() >= LOOK_INTERVAL {
            self.look();
        }
        Ok(time_us)
    }
}
