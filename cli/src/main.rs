//! The `kernelfleet` binary: arguments, printing, and the loops that join the stages.

mod advice;
mod commands;
mod failure;
mod guided;
mod hardware;
mod inputs;
mod operator;
mod output;
mod progress;
mod requests;
mod samples;
mod weight_file;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    commands::Command::parse().run().map_or_else(failure::Failure::report, |()| ExitCode::SUCCESS)
}
