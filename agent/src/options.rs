use std::path::{Path, PathBuf};
use std::str::FromStr;

use tokio::runtime::Runtime;

use crate::measure::{Backend, Bench, BenchOptions, Gpu, Method, visible_gpus};
use crate::{Agent, AgentError, CoordinatorUrl, Spool, Stop, start_logging};

/// The options of `kernelfleet agent` and `kernelfleet-agent`.
#[derive(clap::Args)]
pub struct Options {
    /// The coordinator to work for, as http://HOST:PORT
    #[arg(long, value_name = "URL", env = "KERNELFLEET_COORDINATOR")]
    coordinator: CoordinatorUrl,
    /// The hardware to measure on
    #[arg(long, value_enum, default_value = "auto", env = "KERNELFLEET_BACKEND")]
    backend: Backend,
    /// The GPU or MIG slice to measure on, or all of them at once [default: the first visible one]
    #[arg(long, value_name = "INDEX|UUID|all", env = "KERNELFLEET_GPU")]
    gpu: Option<Gpus>,
    /// How to time a launch [default: cold on a GPU, hot on a CPU]
    #[arg(long, value_enum, env = "KERNELFLEET_METHOD")]
    method: Option<Method>,
    /// A folder with a pack to offer besides the built-in ones; repeat for several
    #[arg(long = "pack", value_name = "DIR", env = "KERNELFLEET_PACK")]
    packs: Vec<PathBuf>,
    /// Where samples wait until the coordinator has stored them
    #[arg(long, value_name = "DIR", default_value = "kernelfleet-spool", env = "KERNELFLEET_SPOOL")]
    spool: PathBuf,
    /// Exit once every campaign that this agent can serve is finished
    #[arg(long, env = "KERNELFLEET_UNTIL_DONE", value_parser = clap::builder::BoolishValueParser::new())]
    until_done: bool,
}

#[derive(Clone)]
enum Gpus {
    One(Gpu),
    All,
}

impl FromStr for Gpus {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "all" { Ok(Self::All) } else { text.parse().map(Self::One).map_err(|why| format!("{why}, or all")) }
    }
}

impl Options {
    /// Runs the agent as this process's whole job. The program must also have the `worker` subcommand.
    pub fn run(self) -> Result<(), AgentError> {
        start_logging(false);
        // One thread is enough for the connections, the heartbeats and the signals.
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.map_err(AgentError::Start)?;
        let stop = Stop::on_signal(&runtime).map_err(AgentError::Start)?;
        let program = std::env::current_exe().map_err(AgentError::Start)?;
        let serve = |gpu, spool: &Path| self.serve(gpu, spool, &program, &runtime, &stop);
        match self.gpu.clone() {
            None => serve(None, &self.spool),
            Some(Gpus::One(gpu)) => serve(Some(gpu), &self.spool),
            Some(Gpus::All) => self.serve_each(visible_gpus(&program)?, &serve),
        }
    }

    /// A thread for each GPU, which the coordinator sees as an agent of its own. One that fails stops no other.
    fn serve_each(
        &self,
        gpus: Vec<Gpu>,
        serve: &(impl Fn(Option<Gpu>, &Path) -> Result<(), AgentError> + Sync),
    ) -> Result<(), AgentError> {
        let serve_one = |index: usize, gpu| {
            let _label = tracing::info_span!("gpu", index).entered();
            // The first takes over the spool of an agent that served one GPU.
            let spool = if index == 0 { self.spool.clone() } else { self.spool.join(format!("gpu-{index}")) };
            serve(Some(gpu), &spool).inspect_err(|error| tracing::error!("stopped: {error}"))
        };
        std::thread::scope(|scope| {
            let spawn = |(index, gpu)| scope.spawn(move || serve_one(index, gpu));
            let threads: Vec<_> = gpus.into_iter().enumerate().map(spawn).collect();
            threads.into_iter().try_for_each(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    }

    fn serve(
        &self,
        gpu: Option<Gpu>,
        spool: &Path,
        worker_program: &Path,
        runtime: &Runtime,
        stop: &Stop,
    ) -> Result<(), AgentError> {
        let (backend, method, pack_dirs) = (self.backend, self.method, self.packs.clone());
        let options = BenchOptions { backend, method, gpu, pack_dirs, ..BenchOptions::new(worker_program) };
        let agent = Agent {
            bench: &mut Bench::start(options)?,
            spool: &mut Spool::open(spool)?,
            coordinator: self.coordinator.clone(),
            until_done: self.until_done,
            campaign_ids: Vec::new(),
            on_item: &mut |_| {},
        };
        agent.run(runtime, stop)
    }
}
