use kernelfleet_agent::Options;

use crate::failure::Outcome;
use crate::hardware::agent_failure;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: Options,
}

impl Args {
    pub fn run(self) -> Outcome {
        self.options.run().map_err(agent_failure)
    }
}
