//! One unit and its packs: work items go in, and samples come out.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::AtomicBool;
use std::time::SystemTime;

use kernelfleet_kernels::Pack;
use kernelfleet_kernels::rig::Peaks;
use kernelfleet_ops::{Device, Op, Problem, Sample, Space, WorkItem, builtin};

use super::process::Stop;
use super::readings::{Effort, SWEEP, THOROUGH};
use super::station::{Outcome, Station};
use super::supervisor::Job;
use super::{BenchError, BenchOptions, start};

/// What a bench can measure, and on what.
#[derive(Clone, Debug)]
pub struct Inventory {
    pub device: Device,
    pub unit: String,
    pub simulated: bool,
    pub ops: Vec<Op>,
    /// Users' packs come first.
    pub packs: Vec<InstalledPack>,
}

#[derive(Clone, Debug)]
pub struct InstalledPack {
    pub space: Space,
    pub stack: String,
}

/// Every method blocks. Dropping it ends its processes.
pub struct Bench {
    station: Station,
    packs: Vec<Pack>,
    inventory: Inventory,
    effort: &'static Effort,
    peaks: Option<Peaks>,
}

impl Bench {
    pub fn start(options: BenchOptions) -> Result<Self, BenchError> {
        let (station, packs) = start::start(&options)?;
        let identity = station.supervisor.identity();
        let ops: BTreeMap<_, _> = packs.iter().map(|pack| (pack.op_name(), pack.op())).collect();
        let installed =
            |pack: &Pack| InstalledPack { space: pack.space().clone(), stack: station.shared_stack(pack, &packs) };
        let inventory = Inventory {
            device: identity.device.clone(),
            unit: identity.unit.clone(),
            simulated: identity.simulated,
            ops: ops.into_values().cloned().collect(),
            packs: packs.iter().map(installed).collect(),
        };
        let effort = if options.thorough { &THOROUGH } else { &SWEEP };
        Ok(Self { station, packs, inventory, effort, peaks: None })
    }

    pub fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    /// In the order of the inventory.
    pub fn packs(&self) -> &[Pack] {
        &self.packs
    }

    /// Up to `count` distinct problems, the same every time, of which any prefix covers the packs' ranges.
    pub fn default_problems(&self, op: &str, count: usize) -> Vec<Problem> {
        let packs = self.packs.iter().filter(|pack| pack.op_name() == op);
        let mut sources: Vec<_> = packs.map(|pack| pack.default_problems(&self.inventory.device)).collect();
        let rounds = std::iter::repeat_with(|| sources.iter_mut().filter_map(Iterator::next).collect::<Vec<_>>());
        let mut seen = HashSet::new();
        let problems = rounds.take_while(|round| !round.is_empty()).flatten();
        problems.filter(|problem| seen.insert(problem.to_string())).take(count).collect()
    }

    /// One sample for each of the item's candidates that can run its problem here.
    ///
    /// Once `cancel` is set, returns promptly with no samples: the best of some candidates is not the best of all.
    pub fn measure(&mut self, item: &WorkItem, cancel: &AtomicBool) -> Result<Vec<Sample>, BenchError> {
        self.run(item, Some(self.effort), cancel)
    }

    /// As [`Self::measure`], but only compiles and verifies: no sample has a time.
    pub fn check(&mut self, item: &WorkItem, cancel: &AtomicBool) -> Result<Vec<Sample>, BenchError> {
        self.run(item, None, cancel)
    }

    /// Probed on the first call. Once `cancel` is set, nothing is known.
    pub fn peaks(&mut self, cancel: &AtomicBool) -> Result<Peaks, BenchError> {
        match self.peaks.map_or_else(|| self.station.supervisor.peaks(cancel), Ok) {
            Ok(peaks) => Ok(*self.peaks.insert(peaks)),
            Err(Stop::Cancelled) => Ok(Peaks::default()),
            Err(Stop::Fault(fault)) => Err(BenchError::Probe(fault.detail)),
            Err(Stop::Broken(error)) => Err(error),
        }
    }

    /// Ends the worker and the commands, and with them our hold on the GPU, until there is work again.
    pub fn rest(&mut self) {
        self.station.supervisor.rest();
        self.station.runners.values_mut().for_each(super::command::Runner::rest);
    }

    /// Adds probed rates to the inventory of a GPU whose nominal ones we lack.
    ///
    /// A corpus keeps the first report for good, so the GPU must be seen to be undisturbed.
    pub(crate) fn probe_unknown_rates(&mut self, cancel: &AtomicBool) {
        let is_calm = |station: &Station| station.monitor.is_some() && station.look().flags().is_empty();
        if self.inventory.simulated || builtin::device(&self.inventory.device.name).is_some() || !is_calm(&self.station)
        {
            return;
        }
        match self.peaks(cancel) {
            Ok(peaks) if is_calm(&self.station) => self.inventory.device.fill_from(&peaks.as_device()),
            Ok(_) => {}
            Err(error) => tracing::warn!("{error}"),
        }
    }

    fn run(
        &mut self,
        item: &WorkItem,
        effort: Option<&Effort>,
        cancel: &AtomicBool,
    ) -> Result<Vec<Sample>, BenchError> {
        let ops = &self.inventory.ops;
        let op = ops.iter().find(|op| op.name == item.problem.op).ok_or_else(|| BenchError::UnknownOp {
            op: item.problem.op.clone(),
            known: ops.iter().map(|op| op.name.as_str()).collect::<Vec<_>>().join(", "),
        })?;
        let problem = &op.complete(item.problem.clone())?;
        let is_named = |pack: &&Pack| item.packs.is_empty() || item.packs.iter().any(|name| name == pack.name());
        let mut jobs = Vec::new();
        for pack in self.packs.iter().filter(|pack| pack.op_name() == op.name).filter(is_named) {
            let candidates = pack.candidates_for(problem, &self.inventory.device).into_iter();
            let wanted = candidates.filter(|it| item.candidates.as_ref().is_none_or(|wanted| wanted.contains(it)));
            jobs.extend(wanted.map(|candidate| Job { pack, problem, candidate, cancel }));
        }
        match self.station.run(&jobs, effort) {
            Ok(outcomes) => {
                Ok(jobs.into_iter().zip(outcomes).map(|(job, outcome)| self.sample(job, outcome)).collect())
            }
            Err(Stop::Broken(error)) => Err(error),
            Err(Stop::Cancelled | Stop::Fault(_)) => Ok(Vec::new()),
        }
    }

    fn sample(&self, job: Job<'_>, (look, entry): Outcome) -> Sample {
        let flags = self.inventory.simulated.then_some(Sample::SIMULATED).into_iter().chain(look.flags());
        let sample = Sample {
            problem: job.problem.clone(),
            candidate: job.candidate,
            pack: job.pack.name().to_owned(),
            revision: job.pack.revision().to_owned(),
            device: self.inventory.device.name.clone(),
            unit: self.inventory.unit.clone(),
            stack: self.station.shared_stack(job.pack, &self.packs),
            method: self.station.method(job.pack).to_owned(),
            conditions: look.conditions,
            flags: flags.map(str::to_owned).collect(),
            cost_us: Some(entry.busy.as_secs_f64() * 1e6),
            measured_at_us: SystemTime::UNIX_EPOCH.elapsed().ok().and_then(|since| since.as_micros().try_into().ok()),
            ..Sample::default()
        };
        match entry.fault {
            Some(fault) => Sample { status: fault.status, detail: fault.detail, ..sample },
            None => Sample { time_us: entry.readings.median_us(), spread: entry.readings.spread(), ..sample },
        }
    }
}
