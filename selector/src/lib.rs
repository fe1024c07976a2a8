//! Picks the fastest kernel for a problem from a kernelfleet weight file, and predicts its time.
//!
//! ```no_run
//! use kernelfleet_selector::{Query, Selector};
//!
//! let selector = Selector::load("weights.safetensors")?;
//! let query = Query::new("matmul").dim("m", 1.0).dim("n", 4096.0).dim("k", 4096.0).label("dtype", "f32");
//! let pick = selector.select(&query)?.pick();
//! println!("{} should take {:.1} µs", pick.candidate(), pick.time_us());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod binding;
mod choice;
mod error;
mod explain;
mod format;
mod kernel;
mod model;
mod picker;
mod query;
mod selector;
mod terms;
mod tuner;

pub use choice::{Basis, Choice, Prediction};
pub use error::{LoadError, SelectError};
pub use kernel::Kernel;
pub use picker::{Pick, Picker};
pub use query::Query;
pub use selector::Selector;
pub use terms::Stale;
pub use tuner::{CacheError, Exploration, Notice, TuneOptions, Tuner};

/// The seam that kernelfleet's trainer and command line use. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::explain::tie_margin;
    pub use crate::format::manifest::{
        CandidateEntry, Context, Evaluation, Manifest, OpSection, Provenance, Series, Vocabulary,
    };
    pub use crate::format::{FORMAT_VERSION, WeightFile};
    pub use crate::model::bins::Bins;
    pub use crate::model::calibration::{Anchor, Calibration, Covariance, Site};
    pub use crate::model::estimate::{Estimate, Z_90};
    pub use crate::model::features::{Feature, FeatureKind, Placement, Subject};
    pub use crate::model::forest::{BinSet, Forest, TreeNode};
    pub use crate::model::measured::{Measured, MeasuredProblem, Outcome};
    pub use crate::model::rank::{Ranked, Standing, selection_score};
    pub use crate::model::roofline::{Peaks, Roofline, Work};
    pub use crate::model::setting::{Setting, Surroundings, has_specs};
    pub use crate::model::{Contender, Heads, OpModel};
    pub use crate::tuner::cache::format::{read_cache, seal_cache};
}
