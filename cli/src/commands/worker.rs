//! `kernelfleet worker`: the process that an agent starts to touch the device. Not for people.

use kernelfleet_agent::measure::{LLAMA_ROLE, llama_main, worker_main};

use crate::failure::Outcome;

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = [LLAMA_ROLE])]
    role: Option<String>,
}

impl Args {
    pub fn run(self) -> Outcome {
        Ok(if self.role.is_some() { llama_main() } else { worker_main() }?)
    }
}
