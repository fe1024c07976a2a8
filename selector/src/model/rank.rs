//! In what order to prefer the candidates.

use std::cell::LazyCell;

use super::measured::Outcome;
use super::panel::Panel;
use super::setting::Setting;
pub use super::standing::Standing;
use super::{Contender, Head};

/// How many candidates, within what score of the leader, the time head is asked about, and its weight beside the score.
const FINALISTS: usize = 4;
const CLOSE_CALL: f64 = 0.15;
const TIME_VOTE: f64 = 0.5;

#[derive(Clone, Copy, Debug)]
pub struct Ranked<'m> {
    /// The candidate's place in the list that was ranked.
    pub position: usize,
    pub standing: Standing<'m>,
    /// Lower is better. See [`selection_score`].
    pub score: f64,
    /// The time head's answer, if a close call asked for it. Its trees are most of what an estimate costs.
    pub(crate) correction: Option<f64>,
}

impl Ranked<'_> {
    /// Tier, score and position, in one integer: thousands of those sort several times faster.
    fn sort_key(&self) -> u128 {
        let bits = self.score.to_bits();
        let score = if self.score.is_sign_negative() { !bits } else { bits | 1 << 63 };
        u128::from(self.standing.tier()) << 96 | u128::from(score) << 32 | self.position as u128
    }
}

/// What the selection head predicts, from log(time / best time): the share of quality lost.
///
/// It levels off, so that trees spend their leaves on close calls rather than on how badly the losers lose.
pub fn selection_score(log_slowdown: f64) -> f64 {
    -libm::expm1(-log_slowdown)
}

impl<'m> Setting<'m> {
    /// Every candidate of the weight file, best first. A position is the candidate's index.
    pub fn rank_all(&self, dims: &[f64]) -> Vec<Ranked<'m>> {
        self.rank_offered(dims, None)
    }

    /// The same, for those that a caller has. Absent means all.
    pub fn rank_offered(&self, dims: &[f64], offered: Option<&[u32]>) -> Vec<Ranked<'m>> {
        let offered =
            offered.map_or_else(|| (0..self.model.section.candidates.len() as u32).collect(), <[u32]>::to_vec);
        let contenders: Vec<_> = offered.iter().map(|index| self.model.contender_at(*index)).collect();
        let ranked = self.rank_where(dims, &contenders, Standing::is_eligible).into_iter();
        ranked.map(|it| Ranked { position: offered[it.position] as usize, ..it }).collect()
    }

    /// Best first, with those that are ruled out last.
    pub fn rank(&self, dims: &[f64], contenders: &[Contender<'_>]) -> Vec<Ranked<'m>> {
        self.rank_where(dims, contenders, |_| contenders.len() > 1)
    }

    fn rank_where(
        &self,
        dims: &[f64],
        contenders: &[Contender<'_>],
        needs_score: impl Fn(&Standing<'m>) -> bool,
    ) -> Vec<Ranked<'m>> {
        let mut outcomes = self.contest(dims);
        let pick = outcomes.first().copied();
        outcomes.sort_by_key(|outcome| outcome.candidate);
        let (records, mut unscored) = (self.records(), Vec::new());
        let problem = LazyCell::new(|| self.model.problem_of(dims, &self.labels));
        let judge = |(position, contender): (usize, &Contender<'_>)| {
            let outcome = outcomes.binary_search_by_key(&contender.index, |outcome| Some(outcome.candidate)).ok();
            let (standing, score) = match outcome.map(|found| outcomes[found]) {
                Some(Outcome { time_us: None, .. }) => (Standing::FailedOnThisProblem, 0.0),
                Some(outcome) if Some(outcome) == pick => (Standing::MeasuredPick, 0.0),
                Some(Outcome { time_us: Some(time), .. }) => {
                    let best = pick.and_then(|pick| pick.time_us).unwrap_or(time);
                    (Standing::Runs, selection_score(libm::log(f64::from(time) / f64::from(best))))
                }
                None => {
                    let standing = self.standing(|| &problem, &records, *contender);
                    unscored.extend(needs_score(&standing).then_some(position));
                    (standing, 0.0)
                }
            };
            Ranked { position, standing, score, correction: None }
        };
        let mut ranked: Vec<_> = contenders.iter().enumerate().map(judge).collect();
        let panels =
            LazyCell::new(|| self.sources.iter().map(|it| Panel::new(self.model, it, dims)).collect::<Vec<_>>());
        if !unscored.is_empty() {
            let scores = self.scores(&panels, &unscored.iter().map(|it| contenders[*it]).collect::<Vec<_>>());
            for (position, (score, risk)) in unscored.into_iter().zip(scores) {
                let ranked = &mut ranked[position];
                ranked.score = score;
                if ranked.standing == Standing::Runs && risk > 0.5 {
                    ranked.standing = Standing::LikelyToFail;
                }
            }
        }
        let mut order: Vec<_> = ranked.iter().map(Ranked::sort_key).collect();
        order.sort_unstable();
        let mut ranked: Vec<_> = order.into_iter().map(|key| ranked[key as u32 as usize]).collect();
        if pick.is_none_or(|pick| pick.time_us.is_none()) && self.model.heads.selection.is_some() {
            self.settle_close_call(&panels, contenders, &mut ranked);
        }
        ranked
    }

    /// The two heads err differently, so the time head, which costs more, gets a vote among the leaders.
    fn settle_close_call(&self, panels: &[Panel<'_>], contenders: &[Contender<'_>], ranked: &mut [Ranked<'m>]) {
        let Some(&leader) = ranked.first() else { return };
        let is_close = |it: &&Ranked<'_>| it.standing == Standing::Runs && it.score <= leader.score + CLOSE_CALL;
        let count = ranked.iter().take(FINALISTS).take_while(is_close).count();
        if count > 1 {
            let close: Vec<_> = ranked[..count].iter().map(|it| contenders[it.position]).collect();
            let votes = ranked.iter().zip(self.log_times(panels, &close));
            let mut finalists: Vec<_> = votes
                .map(|(it, (log_time, correction))| (it.score + TIME_VOTE * log_time, Ranked { correction, ..*it }))
                .collect();
            finalists.sort_by(|left, right| left.0.total_cmp(&right.0));
            ranked.iter_mut().zip(finalists).for_each(|(place, (_, finalist))| *place = finalist);
        }
    }

    /// Each one's score, and its chance of failing.
    fn scores(&self, panels: &[Panel<'_>], contenders: &[Contender<'_>]) -> Vec<(f64, f64)> {
        let mut sums = vec![(0.0, 0.0, 0.0); contenders.len()];
        for panel in panels {
            let answers = contenders.iter().zip(panel.ask([Head::Selection, Head::Failure], contenders));
            for ((contender, [score, risk]), sum) in answers.zip(&mut sums) {
                let vote = panel.source.vote(contender.index);
                *sum = (sum.0 + vote * score, sum.1 + vote * risk, sum.2 + vote);
            }
        }
        let dims = panels[0].dims;
        let mean = |(contender, (score, risk, total)): (&Contender<'_>, (f64, f64, f64))| {
            let score = match (&self.model.heads.selection, self.calibration()) {
                (None, _) => libm::log(self.estimate(dims, *contender).time_us),
                (Some(_), None) => score / total,
                (Some(_), Some(calibration)) => {
                    score / total + calibration.correction(&self.calibration_input(dims, *contender).1)
                }
            };
            (score, risk / total)
        };
        contenders.iter().zip(sums).map(mean).collect()
    }
}
