use std::path::PathBuf;

/// How [`Tuner::explore`](crate::Tuner::explore) decides that a rival deserves a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Exploration {
    /// The kernel whose time could be least, by its confidence bound. Uses no randomness.
    #[default]
    Ucb,
    /// The fastest in one random draw from what is believed of each kernel.
    Thompson,
}

/// How a [`Tuner`](crate::Tuner) learns. A number outside its range is clamped, and NaN changes nothing.
#[derive(Clone, Debug)]
#[must_use]
pub struct TuneOptions {
    pub(super) cache: Option<PathBuf>,
    pub(super) capacity: usize,
    pub(super) seed: u64,
    pub(super) max_timings: usize,
    pub(super) tolerance: f64,
    pub(super) exploration: Exploration,
    pub(super) max_slowdown: f64,
}

impl Default for TuneOptions {
    fn default() -> Self {
        Self {
            cache: None,
            capacity: 4096,
            seed: 0,
            max_timings: 6,
            tolerance: 0.01,
            exploration: Exploration::default(),
            max_slowdown: 1.5,
        }
    }
}

impl TuneOptions {
    /// Keeps what is learnt in this folder, which any number of tuners and processes may share.
    pub fn cache(self, folder: impl Into<PathBuf>) -> Self {
        Self { cache: Some(folder.into()), ..self }
    }

    /// Remembers this many problems, from 1 to 65,536, rather than 4,096. Past that, the least recently used make way.
    pub fn capacity(self, problems: usize) -> Self {
        Self { capacity: problems.clamp(1, 1 << 16), ..self }
    }

    /// For Thompson sampling. The same seed and calls give the same picks.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Takes at most this many timings of a problem, from 0 to 32, rather than 6. Kernels that cannot run don't count.
    pub fn max_timings(self, timings: usize) -> Self {
        Self { max_timings: timings.min(32), ..self }
    }

    /// Times a rival only if that is expected to save this share of the time, from 0 to 1, rather than 0.01.
    pub fn tolerance(self, share: f64) -> Self {
        if share.is_nan() { self } else { Self { tolerance: share.clamp(0.0, 1.0), ..self } }
    }

    pub fn exploration(self, exploration: Exploration) -> Self {
        Self { exploration, ..self }
    }

    /// Explores no kernel that is expected to take over this many times the best one's time, rather than 1.5.
    pub fn max_slowdown(self, times: f64) -> Self {
        if times.is_nan() { self } else { Self { max_slowdown: times.max(1.0), ..self } }
    }
}
