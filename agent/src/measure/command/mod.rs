//! Command packs: any program that speaks the protocol. It is its own disposable process, so it needs no worker.

mod group;
mod protocol;
mod session;
mod tail;

use std::collections::HashSet;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use kernelfleet_kernels::Pack;
use kernelfleet_kernels::rig::{Backend, Fault, Identity};
use kernelfleet_ops::{Problem, Status};
use serde::de::DeserializeOwned;

use super::BenchError;
use super::process::Stop;
use super::supervisor::Job;
use group::Surroundings;
use protocol::{Done, Greeting, Reading, Request};
use session::Session;

/// Before its greeting a command may import a framework or build itself: ten minutes, at the default timeout.
const START_TIMEOUTS: u32 = 20;
/// A method or a version is a word in every sample, and a key in the weight file.
const MAX_WORD_CHARS: usize = 64;

/// Keeps one pack's command ready for the next step, and restarts it whenever it can no longer be trusted.
pub(super) struct Runner {
    starter: Starter,
    provenance: Provenance,
    running: Option<Running>,
    /// The problem that could not be set up. Trying again for each candidate would only be slow.
    refused: Option<(Problem, Fault)>,
}

struct Starter {
    pack: Pack,
    identity: Identity,
    surroundings: Surroundings,
}

/// What the command's samples say of how they were made.
#[derive(PartialEq)]
struct Provenance {
    stack: String,
    method: String,
}

/// A session, the problem that it has set up, and the candidates that passed on it there.
struct Running {
    session: Session,
    problem: Option<Problem>,
    checked: HashSet<String>,
}

impl Runner {
    pub fn start(pack: &Pack, identity: &Identity, cache_dir: Option<&Path>) -> Result<Self, BenchError> {
        let is_gpu = Backend::of(&identity.device) == Backend::Cuda;
        let surroundings = Surroundings {
            visible_gpu: if is_gpu { identity.unit.clone() } else { String::new() },
            cache: cache_dir.and_then(|cache| std::path::absolute(cache.join("commands").join(pack.name())).ok()),
        };
        let starter = Starter { pack: pack.clone(), identity: identity.clone(), surroundings };
        match starter.start(&AtomicBool::new(false)) {
            Ok((running, provenance)) => Ok(Self { starter, provenance, running: Some(running), refused: None }),
            Err(Stop::Fault(fault)) => Err(starter.unusable(fault.detail)),
            Err(Stop::Broken(error)) => Err(error),
            Err(Stop::Cancelled) => unreachable!("nothing can cancel the first start"),
        }
    }

    pub fn stack(&self) -> &str {
        &self.provenance.stack
    }

    pub fn method(&self) -> &str {
        &self.provenance.method
    }

    /// The id of the process group that holds the command and its children.
    pub fn pid(&self) -> Option<u32> {
        self.running.as_ref().map(|running| running.session.group_id())
    }

    /// Sets the problem up and checks the candidate on it, unless this run of the command has done so.
    pub fn prepare(&mut self, job: &Job<'_>, busy: &mut Duration) -> Result<(), Stop> {
        self.set_up(job)?;
        if !self.running(job.cancel)?.checked.contains(&job.candidate.name) {
            self.launch::<Done>(&Request::Check((&job.candidate).into()), job, busy)?;
            self.running(job.cancel)?.checked.insert(job.candidate.name.clone());
        }
        Ok(())
    }

    /// One reading, in microseconds.
    pub fn time(&mut self, job: &Job<'_>, busy: &mut Duration) -> Result<f64, Stop> {
        self.prepare(job, busy)?;
        match self.launch(&Request::Time((&job.candidate).into()), job, busy)? {
            Reading { time_us } if time_us > 0.0 => Ok(time_us),
            Reading { time_us } => Err(failed(format!("the command's `time_us` must be positive, but is {time_us}"))),
        }
    }

    /// Ends a problem, and lets the command free its buffers.
    pub fn clear(&mut self, cancel: &AtomicBool) {
        self.refused = None;
        if self.running.as_mut().and_then(|running| running.problem.take()).is_some() {
            // A command that fails here is replaced, and no candidate is to blame.
            let _ = self.ask::<Done>(&Request::Clear, cancel);
        }
    }

    fn set_up(&mut self, job: &Job<'_>) -> Result<(), Stop> {
        if let Some((_, fault)) = self.refused.as_ref().filter(|(problem, _)| problem == job.problem) {
            return Err(Stop::Fault(fault.clone()));
        }
        // No candidate is to blame for a command that died while it waited.
        self.running.take_if(|running| !running.session.is_alive());
        if self.running.as_ref().is_some_and(|running| running.problem.as_ref() == Some(job.problem)) {
            return Ok(());
        }
        match self.ask(&Request::setup(job.problem), job.cancel) {
            Ok(Done {}) => {
                let running = self.running(job.cancel)?;
                (running.problem, running.checked) = (Some(job.problem.clone()), HashSet::new());
                Ok(())
            }
            // The candidates never ran, so only a lack of memory says anything about them.
            Err(Stop::Fault(Fault { status, detail })) => {
                let status = if status == Status::OutOfMemory { status } else { Status::Failed };
                let fault = Fault::new(status, format!("setting up: {detail}"));
                self.refused = Some((job.problem.clone(), fault.clone()));
                Err(Stop::Fault(fault))
            }
            Err(stop) => Err(stop),
        }
    }

    fn launch<T: DeserializeOwned>(
        &mut self,
        request: &Request<'_>,
        job: &Job<'_>,
        busy: &mut Duration,
    ) -> Result<T, Stop> {
        let start = Instant::now();
        let reply = self.ask(request, job.cancel);
        *busy += start.elapsed();
        reply
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &Request<'_>, cancel: &AtomicBool) -> Result<T, Stop> {
        let timeout = self.starter.pack.timeout();
        let session = &mut self.running(cancel)?.session;
        let reply = session.ask(request, timeout, cancel);
        // A kernel that ran and failed may have written anywhere, and a crash poisons a CUDA context for good.
        let trusted = match reply {
            // What a command prints or suffers after its reply belongs to this request, and not to the next one's.
            Ok(_) | Err(Stop::Fault(Fault { status: Status::CompileError, .. })) => {
                session.ask(&Request::Ping, timeout, cancel).map(|Done {}| reply)
            }
            Err(stop) => Err(stop),
        };
        trusted.inspect_err(|_| self.running = None)?
    }

    fn running(&mut self, cancel: &AtomicBool) -> Result<&mut Running, Stop> {
        let running = match self.running.take() {
            Some(running) => running,
            None => match self.starter.start(cancel)? {
                (running, provenance) if provenance == self.provenance => running,
                _ => {
                    let cause = "the command's stack or method has changed since the agent started".to_owned();
                    return Err(Stop::Broken(self.starter.unusable(cause)));
                }
            },
        };
        Ok(self.running.insert(running))
    }
}

impl Starter {
    fn start(&self, cancel: &AtomicBool) -> Result<(Running, Provenance), Stop> {
        let mut session = Session::start(&self.pack, &self.surroundings).map_err(failed)?;
        let hello = Request::Hello {
            protocol: protocol::VERSION,
            backend: if self.surroundings.visible_gpu.is_empty() { "cpu" } else { "cuda" },
            device: &self.identity.device.name,
            method: &self.identity.method,
        };
        let greeting = session.ask(&hello, self.pack.timeout().saturating_mul(START_TIMEOUTS), cancel)?;
        let provenance = self.provenance(greeting).map_err(failed)?;
        Ok((Running { session, problem: None, checked: HashSet::new() }, provenance))
    }

    fn provenance(&self, Greeting { protocol, method, stack }: Greeting) -> Result<Provenance, String> {
        if protocol != protocol::VERSION {
            let ours = protocol::VERSION;
            return Err(format!(
                "the command speaks protocol {protocol}, but this release of kernelfleet speaks {ours}"
            ));
        }
        let mut identity = self.identity.clone();
        identity.versions.extend(stack);
        for part in self.pack.stack_parts() {
            let missing = || format!("the pack's `stack` names `{part}`, but the command gave no version of it");
            check_word(part, identity.versions.get(part).ok_or_else(missing)?)?;
        }
        check_word("method", &method)?;
        Ok(Provenance { stack: identity.stack_of(&self.pack), method })
    }

    fn unusable(&self, cause: String) -> BenchError {
        BenchError::UnusablePack { folder: self.pack.name().into(), cause }
    }
}

fn check_word(name: &str, word: &str) -> Result<(), String> {
    if (1..=MAX_WORD_CHARS).contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Ok(());
    }
    Err(format!(
        "the command's `{name}` must be 1 to {MAX_WORD_CHARS} ASCII characters without spaces, but is `{word}`"
    ))
}

fn failed(detail: String) -> Stop {
    Stop::Fault(Fault::failed(detail))
}
