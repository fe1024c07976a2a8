//! Decides what to measure next. A plan is a function of the samples so far, so a loop can resume from its corpus.

mod audit;
mod bids;
mod committee;
mod describe;
mod forecast;
mod history;
mod ledger;
mod pool;
mod recording;
mod replay;
mod round;
mod scene;

pub use self::history::History;
pub use self::recording::Recording;
pub use self::replay::{Replay, Replayed, Strategy};
pub use self::round::plan;
pub use self::scene::{Audit, Budget, Cost, Open, PlanError, Purpose, Request, Scene, Site};

#[cfg(test)]
mod tests;
