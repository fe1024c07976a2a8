use crate::failure::Outcome;

#[derive(clap::Args)]
pub struct Args {}

impl Args {
    pub fn run(self) -> Outcome {
        todo!()
    }
}
