//! Which candidates can run a problem, and in what order to prefer them.

use std::cell::LazyCell;
use std::fmt;

use kernelfleet_ops::{Constraint, Problem, Scope, Verdict};

use super::measured::Outcome;
use super::panel::Panel;
use super::setting::Setting;
use super::{Contender, Head};

/// How many candidates, within what score of the leader, the time head is asked about, and its weight beside the score.
const FINALISTS: usize = 4;
const CLOSE_CALL: f64 = 0.15;
const TIME_VOTE: f64 = 0.5;

/// Where a candidate stands on one problem, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing<'m> {
    MeasuredPick,
    Runs,
    /// It failed on problems like this one.
    LikelyToFail,
    Unchecked(&'m Constraint),
    NeverRanHere,
    AlwaysFailedHere,
    FailedOnThisProblem,
    Breaks(&'m Constraint),
    RejectsLabel(&'m str),
}

#[derive(Clone, Copy, Debug)]
pub struct Ranked<'m> {
    /// The candidate's place in the list that was ranked.
    pub position: usize,
    pub standing: Standing<'m>,
    /// Lower is better. See [`selection_score`].
    pub score: f64,
}

/// What the selection head predicts, from log(time / best time): the share of quality lost.
///
/// It levels off, so that trees spend their leaves on close calls rather than on how badly the losers lose.
pub fn selection_score(log_slowdown: f64) -> f64 {
    -libm::expm1(-log_slowdown)
}

impl Standing<'_> {
    pub fn is_eligible(&self) -> bool {
        self.tier() < Self::NeverRanHere.tier()
    }

    fn tier(&self) -> u8 {
        match self {
            Self::MeasuredPick => 0,
            Self::Runs => 1,
            Self::LikelyToFail => 2,
            Self::Unchecked(_) => 3,
            Self::NeverRanHere => 4,
            Self::AlwaysFailedHere | Self::FailedOnThisProblem | Self::Breaks(_) | Self::RejectsLabel(_) => 5,
        }
    }
}

impl fmt::Display for Standing<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MeasuredPick => write!(formatter, "was measured on this problem"),
            Self::Runs => write!(formatter, "can run"),
            Self::LikelyToFail => write!(formatter, "failed on similar problems"),
            Self::Unchecked(constraint) => {
                write!(formatter, "needs `{constraint}`, which cannot be checked on this device")
            }
            Self::NeverRanHere => write!(formatter, "was never measured on this device with these labels"),
            Self::AlwaysFailedHere => write!(formatter, "always failed on this device with these labels"),
            Self::FailedOnThisProblem => write!(formatter, "failed on this problem"),
            Self::Breaks(constraint) => write!(formatter, "needs `{constraint}`"),
            Self::RejectsLabel(label) => write!(formatter, "does not accept this `{label}`"),
        }
    }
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
            Ranked { position, standing, score }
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
        ranked.sort_by(|left, right| {
            left.standing.tier().cmp(&right.standing.tier()).then(left.score.total_cmp(&right.score))
        });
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
            let mut finalists: Vec<_> = votes.map(|(it, log_time)| (it.score + TIME_VOTE * log_time, *it)).collect();
            finalists.sort_by(|left, right| left.0.total_cmp(&right.0));
            ranked.iter_mut().zip(finalists).for_each(|(place, (_, finalist))| *place = finalist);
        }
    }

    /// What the device's series and calibration say of each candidate, whatever the dims.
    fn records(&self) -> Vec<Record> {
        let section = &self.model.section;
        let mut records = vec![Record::default(); section.candidates.len()];
        let mut mark = |candidates: &[u32], mark: fn(&mut Record)| {
            candidates.iter().for_each(|index| records.get_mut(*index as usize).into_iter().for_each(mark));
        };
        let device = self.context.map(|context| section.contexts[context].device);
        for series in section.series.iter().filter(|series| Some(series.device) == device) {
            if !section.kernels.is_empty() {
                mark(&series.ran, |record| record.ran_on_device = true);
            }
            if Some(series.variant) == self.variant {
                mark(&series.failed, |record| record.always_failed = true);
            }
        }
        for (variant, index) in self.calibration().iter().flat_map(|calibration| &calibration.failed) {
            if Some(*variant) == self.variant {
                mark(&[*index], |record| record.always_failed = true);
            }
        }
        self.sources.iter().for_each(|source| mark(&source.series.ran, |record| record.ran_in_source = true));
        records
    }

    fn standing<'p>(
        &self,
        problem: impl Fn() -> &'p Problem,
        records: &[Record],
        contender: Contender<'_>,
    ) -> Standing<'m> {
        let section = &self.model.section;
        let Some(index) = contender.index else { return Standing::Runs };
        let (kernels, record) = (&section.candidates[index as usize].kernels, records[index as usize]);
        let mut standing = Standing::Runs;
        for kernel in kernels {
            let params = &contender.candidate.params;
            let scope = Scope { op: self.model.op(), problem: problem(), params, device: &self.device };
            match section.kernels[*kernel].verdict(&scope) {
                Verdict::Breaks(constraint) => return Standing::Breaks(constraint),
                Verdict::RejectsLabel(label) => return Standing::RejectsLabel(label),
                Verdict::Unchecked(constraint) if self.new_device => standing = Standing::Unchecked(constraint),
                Verdict::Unchecked(_) | Verdict::Runs => {}
            }
        }
        // A pack's own word on labels outweighs the absence of samples.
        let vouched_for = !kernels.is_empty() && record.ran_on_device;
        if record.always_failed {
            Standing::AlwaysFailedHere
        } else if vouched_for || record.ran_in_source {
            standing
        } else {
            Standing::NeverRanHere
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

#[derive(Clone, Copy, Default)]
struct Record {
    ran_on_device: bool,
    ran_in_source: bool,
    always_failed: bool,
}
