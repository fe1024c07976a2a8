use kernelfleet_agent::{AgentError, Options};

use crate::failure::{Failure, Outcome};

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

pub(super) fn agent_failure(error: impl Into<AgentError>) -> Failure {
    match error.into() {
        error if error.is_bad_input() => Failure::BadInput(error.into()),
        error => Failure::Failed(error.into()),
    }
}
