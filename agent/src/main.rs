//! `kernelfleet-agent`: `kernelfleet agent` on its own, small enough to put on every node.

use std::process::ExitCode;

use clap::Parser;

/// Time kernels on this machine for a kernelfleet coordinator.
#[derive(Parser)]
#[command(name = "kernelfleet-agent", version)]
struct Command {
    #[command(flatten)]
    options: kernelfleet_agent::Options,
}

fn main() -> ExitCode {
    // How the agent starts the process that touches the device. It takes none of the options, and is not for people.
    let outcome = if std::env::args_os().nth(1).is_some_and(|word| word == "worker") {
        kernelfleet_agent::measure::worker_main().map_err(|error| (1, error.to_string()))
    } else {
        Command::parse().options.run().map_err(|error| (if error.is_bad_input() { 2 } else { 1 }, error.to_string()))
    };
    let Err((status, message)) = outcome else { return ExitCode::SUCCESS };
    eprintln!("error: {message}");
    ExitCode::from(status)
}
