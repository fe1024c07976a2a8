//! One unit and its packs: work items go in, and samples come out.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::AtomicBool;
use std::time::{Duration, SystemTime};

use kernelfleet_kernels::rig::Identity;
use kernelfleet_kernels::{Pack, PackKind};
use kernelfleet_ops::{Device, Op, Problem, Sample, Space, WorkItem};

use super::process::Stop;
use super::protocol::Hardware;
use super::supervisor::{Job, Supervisor};
use super::sweep::{Entry, Timer, sweep};
use super::{Backend, BenchError, BenchOptions, packs};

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

/// Every method blocks. Dropping it ends its worker.
pub struct Bench {
    supervisor: Supervisor,
    packs: Vec<Pack>,
    inventory: Inventory,
}

impl Bench {
    pub fn start(options: BenchOptions) -> Result<Self, BenchError> {
        let own_packs = packs::load(&options.pack_dirs)?;
        let needs_cuda = options.backend == Backend::Cuda || own_packs.iter().any(|pack| pack.kind() == PackKind::Cuda);
        let start = |hardware| Supervisor::start(options.worker_program.clone(), hardware);
        let supervisor = match options.backend {
            Backend::Cpu => start(Hardware::Cpu)?,
            Backend::Auto | Backend::Cuda => match start(Hardware::Cuda) {
                Err(BenchError::NoCuda(cause)) if !needs_cuda => {
                    tracing::warn!("measuring the CPU, because {cause}");
                    start(Hardware::Cpu)?
                }
                other => other?,
            },
        };
        let identity = supervisor.identity();
        let packs = packs::for_kinds(own_packs, &options.pack_dirs, &identity.kinds)?;
        let ops: BTreeMap<_, _> = packs.iter().map(|pack| (pack.op_name(), pack.op())).collect();
        let installed = |pack: &Pack| InstalledPack { space: pack.space().clone(), stack: identity.stack_of(pack) };
        let inventory = Inventory {
            device: identity.device.clone(),
            unit: identity.unit.clone(),
            simulated: identity.simulated,
            ops: ops.into_values().cloned().collect(),
            packs: packs.iter().map(installed).collect(),
        };
        Ok(Self { supervisor, packs, inventory })
    }

    pub fn inventory(&self) -> &Inventory {
        &self.inventory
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

        self.supervisor.drop_dead_worker();
        let entries = sweep(jobs.len(), &mut Supervised { supervisor: &mut self.supervisor, jobs: &jobs });
        self.supervisor.clear(cancel);
        let identity = self.supervisor.identity();
        match entries {
            Ok(entries) => Ok(jobs.into_iter().zip(entries).map(|(job, entry)| sample(job, entry, identity)).collect()),
            Err(Stop::Broken(error)) => Err(error),
            Err(Stop::Cancelled | Stop::Fault(_)) => Ok(Vec::new()),
        }
    }
}

struct Supervised<'a> {
    supervisor: &'a mut Supervisor,
    jobs: &'a [Job<'a>],
}

impl Timer for Supervised<'_> {
    fn check(&mut self, candidate: usize, busy: &mut Duration) -> Result<(), Stop> {
        self.supervisor.prepare(&self.jobs[candidate], busy)
    }

    fn time(&mut self, candidate: usize, busy: &mut Duration) -> Result<f64, Stop> {
        self.supervisor.time(&self.jobs[candidate], busy)
    }
}

fn sample(job: Job<'_>, entry: Entry, identity: &Identity) -> Sample {
    let sample = Sample {
        problem: job.problem.clone(),
        candidate: job.candidate,
        pack: job.pack.name().to_owned(),
        revision: job.pack.revision().to_owned(),
        device: identity.device.name.clone(),
        unit: identity.unit.clone(),
        stack: identity.stack_of(job.pack),
        method: identity.method.clone(),
        flags: identity.simulated.then(|| Sample::SIMULATED.to_owned()).into_iter().collect(),
        cost_us: Some(entry.busy.as_secs_f64() * 1e6),
        measured_at_us: SystemTime::UNIX_EPOCH.elapsed().ok().and_then(|since| since.as_micros().try_into().ok()),
        ..Sample::default()
    };
    match entry.fault {
        Some(fault) => Sample { status: fault.status, detail: fault.detail, ..sample },
        None => Sample { time_us: entry.readings.median_us(), spread: entry.readings.spread(), ..sample },
    }
}
