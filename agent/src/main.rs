//! `kernelfleet-agent`: `kernelfleet agent` on its own, small enough to put on every node.

use std::process::ExitCode;

use clap::Parser;
use kernelfleet_agent::measure::{LLAMA_ROLE, llama_main, worker_main};

/// Time kernels on this machine for a kernelfleet coordinator.
#[derive(Parser)]
#[command(name = "kernelfleet-agent", version)]
struct Command {
    #[command(flatten)]
    options: kernelfleet_agent::Options,
}

fn main() -> ExitCode {
    // How the agent starts the process that touches the device. It takes none of the options, and is not for people.
    if std::env::args_os().nth(1).is_some_and(|word| word == "worker") {
        let runs_models = std::env::args_os().nth(2).is_some_and(|word| word == LLAMA_ROLE);
        let Err(error) = (if runs_models { llama_main() } else { worker_main() }) else { return ExitCode::SUCCESS };
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    let options = Command::parse().options;
    let logs = options.logs;
    let Err(error) = options.run() else { return ExitCode::SUCCESS };
    logs.report(&error);
    ExitCode::from(if error.is_bad_input() { 2 } else { 1 })
}
