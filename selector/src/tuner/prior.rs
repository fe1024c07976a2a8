//! What the weights say of a problem's leading kernels, before anything is observed.

use super::belief::{Belief, Beliefs, k};
use crate::binding::Binding;
use crate::model::estimate::Z_90;
use crate::model::rank::Standing;
use crate::{Basis, Choice};

/// How many of the model's favourites are weighed, besides any other that has been run.
pub(super) const ARMS: usize = 8;

#[derive(Clone, Debug)]
pub(super) struct Prior {
    /// By arm, each with a different value in the caller's mapping.
    pub candidates: Vec<u32>,
    pub bases: Vec<Basis>,
    /// By arm, the half width of the model's interval, in log time.
    pub half_widths: Vec<f64>,
    pub beliefs: Beliefs,
    /// The weights hold the result of this very contest.
    pub measured: bool,
}

impl Prior {
    /// The best `count` that have not `failed`, and those that are `wanted`. Absent if that leaves none.
    pub fn new<T: PartialEq>(
        binding: &Binding<T>,
        choice: &Choice<'_>,
        count: usize,
        failed: &[u32],
        wanted: &[u32],
    ) -> Option<Self> {
        let is_among = |candidate: u32, others: &[u32]| {
            others.iter().any(|other| binding.value(*other) == binding.value(candidate))
        };
        let (mut candidates, mut ranked) = (Vec::new(), Vec::new());
        for (candidate, entry) in choice.candidates().zip(&choice.eligible) {
            let leads = candidates.len() < count && !is_among(candidate, &candidates) && !is_among(candidate, wanted);
            if (leads || wanted.contains(&candidate)) && !is_among(candidate, failed) {
                candidates.push(candidate);
                ranked.push((entry, choice.prediction(entry)));
            }
        }
        let (leader, lead) = *ranked.first()?;
        let log_times: Vec<_> = ranked.iter().map(|(_, prediction)| libm::log(prediction.time_us())).collect();
        let is_scored = binding.model().heads.selection.is_some();
        let slowdown = |score: f64| -libm::log1p(-score.min(0.95));
        let deviation = |(low, high): (f64, f64)| (libm::log(high / low) / (2.0 * Z_90)).clamp(0.02, 2.0);
        let vote = k("VOTE", 0.33);
        let arms = ranked.iter().zip(&log_times).map(|((entry, prediction), log_time)| {
            let by_time = log_time - log_times[0];
            let by_score = if is_scored { slowdown(entry.score) - slowdown(leader.score) } else { by_time };
            let gap = (vote * by_time + (1.0 - vote) * by_score).max(0.0);
            let spread = deviation(prediction.interval_us());
            let own = k("OWN", 0.5) * spread + k("BASE", 0.0) + k("GAP", 0.2) * gap.min(1.0) + k("SC", 0.0) * leader.score.clamp(0.0, 0.5);
            Belief { mean: log_times[0] + gap, variance: own * own }
        });
        let shared = k("SHARED", 0.7) * deviation(lead.interval_us());
        let bases: Vec<_> = ranked.iter().map(|(_, prediction)| prediction.basis()).collect();
        let has_won = leader.standing == Standing::MeasuredPick || bases.iter().all(|basis| *basis == Basis::Measured);
        Some(Self {
            measured: has_won && bases[0] == Basis::Measured && choice.stale().is_empty(),
            beliefs: Beliefs { arms: arms.collect(), shared_variance: shared * shared },
            candidates,
            bases,
            half_widths: ranked.iter().map(|(_, it)| libm::log(it.interval_us().1 / it.time_us())).collect(),
        })
    }

    pub fn arm_of(&self, candidate: u32) -> Option<usize> {
        self.candidates.iter().position(|arm| *arm == candidate)
    }

    /// Whether measuring this problem would teach the weights something.
    pub fn is_miss(&self, tolerance: f64) -> bool {
        let is_guess = !matches!(self.bases[0], Basis::Measured | Basis::InRange);
        !self.measured && (is_guess || self.beliefs.worth_timing(|_| false, tolerance).is_some())
    }
}
