//! What the selector answers.

use std::fmt;

use kernelfleet_ops::{ParamValue, Problem};

use crate::SelectError;
use crate::model::Contender;
use crate::model::estimate::Estimate;
use crate::model::rank::{Ranked, Standing};
use crate::model::setting::Setting;

/// What a predicted time rests on, from the strongest to the weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Basis {
    /// This candidate was timed on this problem and device.
    Measured,
    /// Each dim lies within what was measured on this device.
    InRange,
    /// A dim, a label's value, the stack or the method lies outside what was measured.
    Extrapolated,
    NewCandidate,
    NewDevice,
}

impl fmt::Display for Basis {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Measured => "measured",
            Self::InRange => "in_range",
            Self::Extrapolated => "extrapolated",
            Self::NewCandidate => "new_candidate",
            Self::NewDevice => "new_device",
        })
    }
}

/// The candidates that can run a problem, in order of preference. There is always at least one.
#[derive(Clone, Debug)]
pub struct Choice<'m> {
    pub(crate) setting: Setting<'m>,
    pub(crate) dims: Vec<f64>,
    pub(crate) eligible: Vec<Ranked<'m>>,
    pub(crate) ruled_out: Vec<Ranked<'m>>,
}

/// One candidate, and the time expected of it.
#[derive(Clone, Copy, Debug)]
pub struct Prediction<'m> {
    pub(crate) contender: Contender<'m>,
    pub(crate) estimate: Estimate,
    pub(crate) standing: Standing<'m>,
}

impl<'m> Choice<'m> {
    #[doc(hidden)]
    pub fn new(setting: Setting<'m>, problem: &Problem) -> Result<Self, SelectError> {
        const QUOTED_REASONS: usize = 3;
        let dims = setting.model.dims_of(problem);
        let (eligible, ruled_out) = setting.rank_all(&dims).into_iter().partition(|it| it.standing.is_eligible());
        let choice = Self { setting, dims, eligible, ruled_out };
        if choice.eligible.is_empty() {
            let reasons = choice.reasons_ruled_out().take(QUOTED_REASONS).collect::<Vec<_>>().join("; ");
            let device = choice.setting.device.name;
            return Err(SelectError::NothingRuns { problem: problem.to_string(), device, reasons });
        }
        Ok(choice)
    }

    pub fn pick(&self) -> Prediction<'m> {
        self.prediction(&self.eligible[0])
    }

    /// The other candidates that can run, best first. Each one's time is predicted as it is reached.
    pub fn runners_up(&self) -> impl ExactSizeIterator<Item = Prediction<'m>> + '_ {
        self.eligible[1..].iter().map(|ranked| self.prediction(ranked))
    }

    fn prediction(&self, ranked: &Ranked<'m>) -> Prediction<'m> {
        let contender = self.setting.model.contender_at(ranked.position as u32);
        Prediction { contender, estimate: self.setting.estimate(&self.dims, contender), standing: ranked.standing }
    }
}

impl<'m> Prediction<'m> {
    /// Empty if the measurements named no candidate.
    pub fn candidate(&self) -> &'m str {
        &self.contender.candidate.name
    }

    /// A numeric parameter, by its name without `param_`.
    pub fn param(&self, name: &str) -> Option<f64> {
        self.contender.candidate.params.get(name)?.as_number()
    }

    pub fn text_param(&self, name: &str) -> Option<&'m str> {
        match self.contender.candidate.params.get(name)? {
            ParamValue::Text(text) => Some(text),
            ParamValue::Number(_) => None,
        }
    }

    pub fn time_us(&self) -> f64 {
        self.estimate.time_us
    }

    /// The ends of a 90% interval for the time.
    pub fn interval_us(&self) -> (f64, f64) {
        (self.estimate.low_us, self.estimate.high_us)
    }

    pub fn basis(&self) -> Basis {
        self.estimate.basis
    }

    #[doc(hidden)]
    pub fn parts(&self) -> (Contender<'m>, Estimate) {
        (self.contender, self.estimate)
    }
}
