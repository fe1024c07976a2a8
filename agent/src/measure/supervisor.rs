//! Keeps a worker ready for the next step, and replaces it whenever it can no longer be trusted.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use kernelfleet_kernels::Pack;
use kernelfleet_kernels::rig::{Backend, Fault, Identity, Method, Peaks};
use kernelfleet_ops::{Candidate, Problem, Status};

use super::BenchError;
use super::process::{Process, SETUP_TIMEOUT, Stop};
use super::protocol::{self, Reply, Request, Step};

/// A reading may begin by warming the GPU up, which a pack's own timeout does not allow for.
const WARM_UP_TIME: Duration = Duration::from_secs(1);

/// How to start a worker.
pub(super) struct Recipe {
    pub program: PathBuf,
    pub hardware: Backend,
    /// The UUID of the GPU, unless it is the first.
    pub gpu: Option<String>,
    pub method: Method,
    pub cache_dir: Option<PathBuf>,
}

pub(super) struct Supervisor {
    recipe: Recipe,
    identity: Identity,
    worker: Option<Worker>,
    /// Packs whose current problem could not be staged. Trying again for each candidate would only be slow.
    unstageable: HashMap<String, Fault>,
}

/// A process, and the packs and candidates, by name, that it has been prepared for.
struct Worker {
    process: Process,
    installed: HashSet<String>,
    staged: HashSet<String>,
    checked: HashSet<String>,
}

impl Supervisor {
    pub fn start(recipe: Recipe) -> Result<Self, BenchError> {
        match open(&recipe, &AtomicBool::new(false)) {
            Ok((worker, identity)) => Ok(Self { recipe, identity, worker: Some(worker), unstageable: HashMap::new() }),
            Err(Stop::Broken(error)) => Err(error),
            Err(Stop::Fault(_) | Stop::Cancelled) => unreachable!("`open` blames no candidate, and is not cancelled"),
        }
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub fn pid(&self) -> Option<u32> {
        self.worker.as_ref().map(|worker| worker.process.id())
    }

    /// Ends the worker. The next step starts another.
    pub fn rest(&mut self) {
        self.worker = None;
    }

    pub fn peaks(&mut self, cancel: &AtomicBool) -> Result<Peaks, Stop> {
        self.drop_dead_worker();
        match self.ask(&Request::Peaks, SETUP_TIMEOUT, cancel)? {
            Reply::Peaks(peaks) => Ok(peaks),
            other => Err(Stop::Fault(Fault::failed(format!("the worker replied {other:?}")))),
        }
    }

    /// Compiles the jobs of one pack ahead. If that kills the worker, loading them one by one finds the culprit.
    pub fn compile(&mut self, jobs: &[&Job<'_>]) -> Result<(), Stop> {
        let Some(job) = jobs.first().filter(|_| self.recipe.hardware == Backend::Cuda) else { return Ok(()) };
        let candidates = jobs.iter().map(|job| job.candidate.clone()).collect();
        let request = Request::Build { pack: job.pack.name().to_owned(), problem: job.problem.clone(), candidates };
        match self.install(job).and_then(|()| self.ask(&request, SETUP_TIMEOUT, job.cancel)) {
            Ok(_) | Err(Stop::Fault(_)) => Ok(()),
            Err(stop) => Err(stop),
        }
    }

    /// Ends a problem, and frees its buffers.
    pub fn clear(&mut self, cancel: &AtomicBool) {
        self.unstageable.clear();
        self.worker = self.worker.take().and_then(|mut worker| {
            worker.process.ask(&Request::Clear, SETUP_TIMEOUT, cancel).ok()?;
            worker.staged.clear();
            worker.checked.clear();
            Some(worker)
        });
    }

    /// Makes a candidate ready to time, and checks its output, unless this worker has done so.
    ///
    /// Adds to `busy` the time for which the candidate had the device.
    pub fn prepare(&mut self, job: &Job<'_>, busy: &mut Duration) -> Result<(), Stop> {
        let (pack, name) = (job.pack.name(), &job.candidate.name);
        if let Some(fault) = self.unstageable.get(pack) {
            return Err(Stop::Fault(fault.clone()));
        }
        if self.worker(job.cancel)?.checked.contains(name) {
            return Ok(());
        }
        self.stage(job).map_err(|stop| match stop {
            // The candidates never ran, so only a lack of memory says anything about them.
            Stop::Fault(Fault { status, detail }) => {
                let status = if status == Status::OutOfMemory { status } else { Status::Failed };
                let fault = Fault::new(status, format!("setting up the buffers and the reference: {detail}"));
                self.unstageable.insert(pack.to_owned(), fault.clone());
                Stop::Fault(fault)
            }
            other => other,
        })?;
        self.ask(&job.request(Step::Load), SETUP_TIMEOUT, job.cancel)?;
        self.launch(job, Step::Check, busy)?;
        self.worker(job.cancel)?.checked.insert(name.clone());
        Ok(())
    }

    /// One reading, in microseconds.
    pub fn time(&mut self, job: &Job<'_>, busy: &mut Duration) -> Result<f64, Stop> {
        self.prepare(job, busy)?;
        match self.launch(job, Step::Time, busy)? {
            Reply::TimeUs(time_us) if time_us > 0.0 => Ok(time_us),
            other => Err(Stop::Fault(Fault::failed(format!("expected a positive time, but got {other:?}")))),
        }
    }

    fn install(&mut self, job: &Job<'_>) -> Result<(), Stop> {
        if self.worker(job.cancel)?.installed.insert(job.pack.name().to_owned()) {
            self.ask(&Request::Install { files: job.pack.files().clone() }, SETUP_TIMEOUT, job.cancel)?;
        }
        Ok(())
    }

    fn stage(&mut self, job: &Job<'_>) -> Result<(), Stop> {
        let name = job.pack.name();
        self.install(job)?;
        if !self.worker(job.cancel)?.staged.contains(name) {
            let request = Request::Stage { pack: name.to_owned(), problem: job.problem.clone() };
            self.ask(&request, SETUP_TIMEOUT + job.pack.timeout(), job.cancel)?;
            self.worker(job.cancel)?.staged.insert(name.to_owned());
        }
        Ok(())
    }

    fn launch(&mut self, job: &Job<'_>, step: Step, busy: &mut Duration) -> Result<Reply, Stop> {
        let start = Instant::now();
        let allowance = if step == Step::Time { WARM_UP_TIME } else { Duration::ZERO };
        let reply = self.ask(&job.request(step), job.pack.timeout() + allowance, job.cancel);
        *busy += start.elapsed();
        reply
    }

    fn ask(&mut self, request: &Request, timeout: Duration, cancel: &AtomicBool) -> Result<Reply, Stop> {
        let reply = self.worker(cancel)?.process.ask(request, timeout, cancel);
        // A kernel that ran and failed may have written anywhere, and a crash poisons a CUDA context for good.
        let never_ran = [Status::CompileError, Status::LaunchError, Status::OutOfMemory];
        let is_harmless = |stop: &Stop| matches!(stop, Stop::Fault(fault) if never_ran.contains(&fault.status));
        if !reply.as_ref().err().is_none_or(is_harmless) {
            self.worker = None;
        }
        reply
    }

    /// Forgets a worker that died while it waited, so that no candidate is blamed for that.
    pub fn drop_dead_worker(&mut self) {
        self.worker.take_if(|worker| !worker.process.is_alive());
    }

    fn worker(&mut self, cancel: &AtomicBool) -> Result<&mut Worker, Stop> {
        let worker = match self.worker.take() {
            Some(worker) => worker,
            None => match open(&self.recipe, cancel)? {
                (worker, identity) if identity == self.identity => worker,
                _ => {
                    let cause = "the device or its software has changed since the agent started".to_owned();
                    return Err(Stop::Broken(BenchError::Worker { program: self.recipe.program.clone(), cause }));
                }
            },
        };
        Ok(self.worker.insert(worker))
    }
}

/// One candidate on one problem.
pub(super) struct Job<'a> {
    pub pack: &'a Pack,
    pub problem: &'a Problem,
    pub candidate: Candidate,
    pub cancel: &'a AtomicBool,
}

impl Job<'_> {
    fn request(&self, step: Step) -> Request {
        Request::Run { step, pack: self.pack.name().to_owned(), candidate: self.candidate.clone() }
    }
}

fn open(recipe: &Recipe, cancel: &AtomicBool) -> Result<(Worker, Identity), Stop> {
    let (program, hardware) = (&recipe.program, recipe.hardware);
    let broken = |cause| Stop::Broken(BenchError::Worker { program: program.to_owned(), cause });
    let mut variables = vec![("KERNELFLEET_CACHE_DIR", recipe.cache_dir.clone().unwrap_or_default().into_os_string())];
    variables.extend(recipe.gpu.as_ref().map(|uuid| ("CUDA_VISIBLE_DEVICES", uuid.into())));
    let mut process = Process::spawn(program, variables).map_err(|cause| broken(cause.to_string()))?;
    let request = Request::Open { version: protocol::VERSION, hardware, method: recipe.method };
    match process.ask(&request, SETUP_TIMEOUT, cancel) {
        Ok(Reply::Opened(identity)) => {
            let [installed, staged, checked] = Default::default();
            Ok((Worker { process, installed, staged, checked }, identity))
        }
        Ok(other) => Err(broken(format!("it replied {other:?}"))),
        Err(Stop::Fault(fault)) if hardware == Backend::Cuda => Err(Stop::Broken(BenchError::NoCuda(fault.detail))),
        Err(Stop::Fault(fault)) => Err(broken(fault.detail)),
        Err(stop) => Err(stop),
    }
}
