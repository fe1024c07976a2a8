use std::path::PathBuf;

use crate::measure::{Backend, Bench, BenchOptions};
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

impl Options {
    /// Runs the agent as this process's whole job. The program must also have the `worker` subcommand.
    pub fn run(self) -> Result<(), AgentError> {
        start_logging(false);
        // One thread is enough for the connection, the heartbeats and the signals.
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.map_err(AgentError::Start)?;
        let stop = Stop::on_signal(&runtime).map_err(AgentError::Start)?;
        let worker_program = std::env::current_exe().map_err(AgentError::Start)?;
        let mut bench = Bench::start(BenchOptions { backend: self.backend, pack_dirs: self.packs, ..BenchOptions::new(worker_program) })?;
        let agent = Agent {
            bench: &mut bench,
            spool: &mut Spool::open(&self.spool)?,
            coordinator: self.coordinator,
            until_done: self.until_done,
            campaign_ids: Vec::new(),
            on_item: &mut |_| {},
        };
        agent.run(&runtime, &stop)
    }
}
