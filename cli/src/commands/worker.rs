//! `kernelfleet worker`: the process that an agent starts to touch the device. Not for people.

use crate::failure::Outcome;

#[derive(clap::Args)]
pub struct Args {}

impl Args {
    pub fn run(self) -> Outcome {
        Ok(kernelfleet_agent::measure::worker_main()?)
    }
}
