//! What a plan is made from, and what it consists of.

use kernelfleet_ops::{Candidate, Device, Op, Problem, Sample};

/// What a budget counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cost {
    Rows,
    /// In microseconds.
    Time,
}

impl Cost {
    /// A sample that does not say how long it kept the device busy costs its time, and a failed one nothing.
    pub fn of(self, sample: &Sample) -> f64 {
        match self {
            Self::Rows => 1.0,
            Self::Time => sample.cost_us.or(sample.time_us).unwrap_or(0.0).max(0.0),
        }
    }

    pub fn describe(self, amount: f64) -> String {
        match self {
            Self::Rows => format!("{:.0} row{}", amount.floor(), if amount.floor() == 1.0 { "" } else { "s" }),
            Self::Time if amount < 1e3 => format!("{amount:.1} µs"),
            Self::Time if amount < 1e6 => format!("{:.1} ms", amount / 1e3),
            Self::Time => format!("{:.1} s", amount / 1e6),
        }
    }
}

/// For all the rounds of one op.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub cost: Cost,
    pub total: f64,
    pub left: f64,
}

/// Where to measure. Without a stack or a method, a sample with any counts as measured there.
#[derive(Clone, Debug)]
pub struct Site {
    pub device: Device,
    pub stack: Option<String>,
    pub method: Option<String>,
}

/// A problem that may be measured on a site, by their positions in the scene. It may have been measured already.
#[derive(Clone, Copy, Debug)]
pub struct Open {
    pub site: usize,
    pub problem: usize,
    /// How often users hit it.
    pub weight: f64,
}

/// The problems that `train --holdout` would leave out are only ever measured whole, and no time of theirs is learnt from.
#[derive(Clone, Copy, Debug, Default)]
pub struct Audit {
    pub holdout: f64,
    pub budget_share: f64,
}

#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub op: &'a Op,
    pub sites: &'a [Site],
    /// Complete under `op`.
    pub problems: &'a [Problem],
    pub candidates: &'a [Candidate],
    pub open: &'a [Open],
    /// From a position in `open` to positions in `candidates`. Only one answer is held at a time.
    pub can_run: &'a dyn Fn(usize) -> Vec<usize>,
    pub audit: Audit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    /// Every candidate of a problem drawn at random, to evaluate on.
    Audit,
    /// Candidates taken whatever the model thinks of them.
    Explore,
    /// What the model expects to learn most from.
    Contend,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    /// A position in the scene's `open`.
    pub open: usize,
    /// Positions in the scene's `candidates`. None has been tried on this problem and site.
    pub candidates: Vec<usize>,
    /// How many candidates can run the problem there.
    pub runnable: usize,
    pub purpose: Purpose,
    /// Absent until a cost is known.
    pub expected_cost: Option<f64>,
}

#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    #[error(
        "a budget of {} is too small to start: it must pay for at least {least_rows} measurements",
        budget.cost.describe(budget.total)
    )]
    TooSmall { budget: Budget, least_rows: usize },
    #[error("fitting failed: {0}")]
    Fit(#[from] linfa::Error),
}
