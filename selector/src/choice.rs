//! What the selector answers.

use std::fmt;

use kernelfleet_ops::Problem;

use crate::model::Contender;
use crate::model::estimate::Estimate;
use crate::model::rank::{Ranked, Standing};
use crate::model::setting::Setting;
use crate::terms::Terms;
use crate::{Kernel, Query, SelectError, Stale};

/// What a predicted time rests on, from the strongest to the weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Basis {
    /// This candidate was timed on this problem and device.
    Measured,
    /// Each dim lies within what was measured on this device.
    InRange,
    /// A dim, a label's value, the stack, the method or the revision lies outside what was measured.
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
    pub(crate) terms: Terms,
    pub(crate) eligible: Vec<Ranked<'m>>,
    pub(crate) ruled_out: Vec<Ranked<'m>>,
}

/// One candidate, and the time expected of it.
#[derive(Clone, Copy, Debug)]
pub struct Prediction<'m> {
    pub(crate) kernel: Kernel<'m>,
    pub(crate) estimate: Estimate,
    pub(crate) standing: Standing<'m>,
}

impl<'m> Choice<'m> {
    #[doc(hidden)]
    pub fn new(setting: Setting<'m>, problem: &Problem) -> Result<Self, SelectError> {
        let dims = setting.model.dims_of(problem);
        Self::on_terms(setting, dims, Terms::default())
    }

    /// Takes from the query only its stack, its method, and what it has and demands.
    #[doc(hidden)]
    pub fn restricted(setting: Setting<'m>, problem: &Problem, query: &Query) -> Result<Self, SelectError> {
        let (dims, terms) = (setting.model.dims_of(problem), Terms::new(&setting, query, |_| true)?);
        Self::on_terms(setting, dims, terms)
    }

    pub(crate) fn on_terms(setting: Setting<'m>, dims: Vec<f64>, terms: Terms) -> Result<Self, SelectError> {
        const QUOTED_REASONS: usize = 3;
        let mut eligible = setting.rank_offered(&dims, terms.offered.as_deref());
        let ruled_out = eligible.split_off(eligible.partition_point(|it| it.standing.is_eligible()));
        let choice = Self { setting, dims, terms, eligible, ruled_out };
        if choice.eligible.is_empty() {
            let reasons = choice.reasons_ruled_out().take(QUOTED_REASONS).collect::<Vec<_>>().join("; ");
            let problem = choice.setting.model.problem_of(&choice.dims, &choice.setting.labels).to_string();
            return Err(SelectError::NothingRuns { problem, device: choice.setting.device.name, reasons });
        }
        choice.terms.admit(&choice.setting, &choice.dims, choice.candidates(), || choice.pick().basis())?;
        Ok(choice)
    }

    /// The pick's place among the weight file's candidates.
    pub(crate) fn first(&self) -> u32 {
        self.eligible[0].position as u32
    }

    pub(crate) fn candidates(&self) -> impl Iterator<Item = u32> {
        self.eligible.iter().map(|ranked| ranked.position as u32)
    }

    /// How the query's stack, method and revisions differ from those that were measured. Empty when all is well.
    pub fn stale(&self) -> Vec<Stale> {
        self.terms.stale(self.setting.model, self.candidates())
    }

    pub fn pick(&self) -> Prediction<'m> {
        self.prediction(&self.eligible[0])
    }

    /// The other candidates that can run, best first. Each one's time is predicted as it is reached.
    pub fn runners_up(&self) -> impl ExactSizeIterator<Item = Prediction<'m>> + '_ {
        self.eligible[1..].iter().map(|ranked| self.prediction(ranked))
    }

    pub(crate) fn prediction(&self, ranked: &Ranked<'m>) -> Prediction<'m> {
        let kernel = Kernel { model: self.setting.model, index: ranked.position as u32 };
        let changed = self.terms.has_changed(kernel.index).then(|| Setting { stale: true, ..self.setting.clone() });
        let (setting, contender) = (changed.as_ref().unwrap_or(&self.setting), kernel.model.contender_at(kernel.index));
        let estimate = setting.estimate_with(&self.dims, contender, ranked.correction);
        Prediction { kernel, estimate, standing: ranked.standing }
    }
}

impl<'m> Prediction<'m> {
    /// Empty if the measurements named no candidate.
    pub fn candidate(&self) -> &'m str {
        self.kernel.name()
    }

    /// A numeric parameter, by its name without `param_`.
    pub fn param(&self, name: &str) -> Option<f64> {
        self.kernel.param(name)
    }

    pub fn text_param(&self, name: &str) -> Option<&'m str> {
        self.kernel.text_param(name)
    }

    pub fn kernel(&self) -> Kernel<'m> {
        self.kernel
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
        (self.kernel.model.contender_at(self.kernel.index), self.estimate)
    }
}
