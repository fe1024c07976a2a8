//! The problems that a tuner knows, and what they teach each other. Plain data: no lock, clock or file.

use std::collections::HashMap;

use super::TuneOptions;
use super::belief::{Beliefs, Evidence, Random, k};
use super::prior::Prior;
use super::problem::Problem;
use super::record::{LASTING, Noise, Verdict};
use crate::model::estimate::Z_90;
use crate::{Basis, Pick};

/// How many of the nearest problems have a say on another.
const NEIGHBOURS: usize = 8;
/// A kernel has drifted once this many of its times, on whatever problems, differ in the same direction.
const DRIFT_VOTES: usize = 12;

#[derive(Debug)]
pub(super) struct Memory {
    pub problems: Vec<Problem>,
    places: HashMap<Box<[u64]>, usize>,
    /// Saves an allocation on each look-up.
    key: Vec<u64>,
    options: TuneOptions,
    random: Random,
    /// A save failed, so what is marked as saved may not be.
    pub save_everything: bool,
    /// The next problem to consider for eviction.
    hand: usize,
    /// Counts changes that are worth passing on to neighbours.
    pub news: u64,
    noise: Noise,
    kernels: HashMap<u32, Trend>,
}

/// How one kernel's times are moving, over all problems.
#[derive(Debug, Default)]
struct Trend {
    /// The sum of its drifts.
    shift: f64,
    /// Its latest differences from known levels, all in one direction.
    votes: Vec<f64>,
}

impl Memory {
    pub fn new(options: &TuneOptions) -> Self {
        let (problems, places, key, noise, kernels) = Default::default();
        let (options, random) = (options.clone(), Random::new(options.seed));
        Self { problems, places, key, options, random, save_everything: false, hand: 0, news: 0, noise, kernels }
    }

    pub fn is_full(&self) -> bool {
        self.problems.len() == self.options.capacity
    }

    #[inline]
    pub fn find(&mut self, dims: &[f64]) -> Option<usize> {
        self.key.clear();
        self.key.extend(bits(dims));
        self.places.get(self.key.as_slice()).copied()
    }

    /// When full, displaces a problem that has not been used lately.
    pub fn find_or_add(&mut self, dims: &[f64]) -> usize {
        self.find(dims).unwrap_or_else(|| {
            let mut place = self.problems.len();
            if self.is_full() {
                while std::mem::take(&mut self.problems[self.hand].in_use) {
                    self.hand = (self.hand + 1) % self.options.capacity;
                }
                (place, self.hand) = (self.hand, (self.hand + 1) % self.options.capacity);
                let old = std::mem::replace(&mut self.problems[place], Problem::new(dims));
                self.places.remove(&*bits(&old.dims).collect::<Vec<_>>());
            } else {
                self.problems.push(Problem::new(dims));
            }
            self.places.insert(bits(dims).collect(), place);
            place
        })
    }

    /// This and the methods below take the place of a problem that has a prior.
    pub fn prior(&self, place: usize) -> &Prior {
        self.problems[place].prior.as_ref().expect("a problem gets its prior before it is used")
    }

    pub fn beliefs(&mut self, place: usize) -> Beliefs {
        let mut beliefs = self.local(place).clone();
        self.problems[place].inform(self.prior(place), &mut beliefs, self.noise);
        beliefs
    }

    /// The arm to run. Where a contest has been timed, only those that took part can win.
    #[inline]
    pub fn best(&mut self, place: usize) -> usize {
        let problem = &self.problems[place];
        let is_current = problem.settled.is_some() || problem.local.as_ref().is_some_and(|(news, _)| *news == self.news);
        problem.best.filter(|_| is_current).unwrap_or_else(|| {
            let beliefs = self.beliefs(place);
            let (problem, prior) = (&self.problems[place], self.prior(place));
            let is_timed = problem.settled.is_some() && problem.records.iter().any(|record| record.timed);
            let took_part = |arm: usize| is_timed && problem.is_known(prior.candidates[arm]);
            let best = beliefs.best(took_part).or_else(|| beliefs.best(|_| true)).unwrap_or(0);
            *self.problems[place].best.insert(best)
        })
    }

    /// The best arm's candidate and time.
    pub fn predict(&mut self, place: usize) -> Pick<u32> {
        let (arm, beliefs) = (self.best(place), self.beliefs(place));
        let (problem, prior) = (&self.problems[place], self.prior(place));
        let kernel = prior.candidates[arm];
        let (log_time, half_width, basis) = match problem.record(kernel).filter(|record| record.is_believed()) {
            Some(record) => {
                let deviation = libm::hypot(self.noise.deviation, record.variance(self.noise).sqrt());
                (record.level.log_time, Z_90 * deviation, Basis::Measured)
            }
            None => {
                let (belief, untaught) = (beliefs.arms[arm], prior.beliefs.arms[arm]);
                let moved = (belief.mean - untaught.mean).abs();
                let is_guess = prior.bases[arm] == Basis::Measured && moved > 0.0;
                let basis = if is_guess { Basis::InRange } else { prior.bases[arm] };
                (belief.mean, libm::hypot(prior.half_widths[arm], moved / 2.0), basis)
            }
        };
        let interval_us = (libm::exp(log_time - half_width), libm::exp(log_time + half_width));
        Pick { kernel, time_us: libm::exp(log_time), interval_us, basis }
    }

    pub fn explore(&mut self, place: usize) -> usize {
        let beliefs = self.beliefs(place);
        let turn = self.problems[place].requests;
        beliefs.explore(self.options.exploration, self.options.max_slowdown, turn, &mut self.random)
    }

    /// Ends measured mode's work on a problem, and gives the winning candidate.
    pub fn settle(&mut self, place: usize) -> u32 {
        let favourite = self.prior(place).candidates[0];
        let problem = &mut self.problems[place];
        problem.requests += 1;
        if problem.settled.replace(favourite).is_none() {
            problem.best = None;
        }
        let best = self.best(place);
        self.prior(place).candidates[best]
    }

    /// The arm that measured mode should time next. If nothing has run yet, `must_run` asks for one that might.
    pub fn worth_timing(&mut self, place: usize, must_run: bool) -> Option<usize> {
        let beliefs = self.beliefs(place);
        if must_run {
            return beliefs.best(|_| true);
        }
        let (problem, prior) = (&self.problems[place], self.prior(place));
        let has_drifted = prior.candidates.iter().any(|candidate| self.shift(*candidate) != 0.0);
        if prior.measured && problem.records.is_empty() && !has_drifted {
            return None;
        }
        beliefs.worth_timing(|arm| problem.is_known(prior.candidates[arm]), self.options.tolerance)
    }

    /// An arm whose only timing is so unlike the others' that it should be taken again.
    pub fn suspect(&mut self, place: usize) -> Option<usize> {
        /// The model seldom gets the ratio of two leading kernels wrong by a factor of three.
        const UNLIKELY: f64 = 1.1;
        let local = self.local(place).clone();
        let (problem, prior) = (&self.problems[place], self.prior(place));
        let timings = prior.candidates.iter().enumerate().filter_map(|(arm, candidate)| {
            let record = problem.record(*candidate).filter(|record| record.timed && record.level.count == 1)?;
            Some((arm, record.level.log_time - local.arms[arm].mean))
        });
        let (arm, oddest) = timings.clone().max_by(|left, right| left.1.abs().total_cmp(&right.1.abs()))?;
        timings.into_iter().any(|(_, other)| (other - oddest).abs() > UNLIKELY).then_some(arm)
    }

    /// Takes in one time. Returns the kernel's drift, as a log ratio, if this time shows one.
    pub fn observe(&mut self, place: usize, candidate: u32, log_time: f64, timed: bool) -> Option<f64> {
        /// A lone time waits for a second if it is this many deviations, and a factor of 1.5, from what was expected.
        const WILD: (f64, f64) = (3.0, 0.4);
        let arm = self.prior(place).arm_of(candidate)?;
        let (expected, leeway) = match self.problems[place].record(candidate) {
            Some(record) if record.level.count > 1 => (record.level.log_time, 0.0),
            _ => {
                let local = self.local(place);
                let deviation = (local.arms[arm].variance + local.shared_variance).sqrt();
                (local.arms[arm].mean, (WILD.0 * deviation).max(WILD.1))
            }
        };
        let problem = &mut self.problems[place];
        let record = problem.record_mut(candidate);
        let was_baseline = record.is_baseline();
        let verdict = record.add(log_time, expected, leeway, &mut self.noise);
        if timed {
            (record.timed, record.wild) = (true, false);
        }
        // An average moves less and less, so neighbours hear of it ever more seldom.
        let is_news = record.level.count.is_power_of_two() && verdict == Verdict::Agrees;
        let is_overturned = matches!(verdict, Verdict::Corrected(_) | Verdict::Shifted(_));
        problem.settled = problem.settled.filter(|_| !is_overturned);
        self.news += u64::from(is_news || is_overturned);
        if was_baseline && !timed { self.follow(place, candidate, verdict) } else { None }
    }

    fn follow(&mut self, place: usize, candidate: u32, verdict: Verdict) -> Option<f64> {
        let trend = self.kernels.entry(candidate).or_default();
        let (Verdict::Differs(gap) | Verdict::Corrected(gap) | Verdict::Shifted(gap)) = verdict else {
            trend.votes.truncate(trend.votes.len().saturating_sub(2));
            return None;
        };
        trend.votes.retain(|vote| (*vote > 0.0) == (gap > 0.0));
        trend.votes.push(gap);
        let shift = match verdict {
            // Times on other problems have kept the votes down, so the change is this problem's alone.
            Verdict::Shifted(shift) if trend.votes.len() < LASTING as usize / 2 => return Some(shift),
            Verdict::Shifted(shift) => shift,
            _ if trend.votes.len() < DRIFT_VOTES => return None,
            _ => *trend.votes.select_nth_unstable_by(DRIFT_VOTES / 2, f64::total_cmp).1,
        };
        trend.votes.clear();
        trend.shift += shift;
        self.news += 1;
        for (other, problem) in self.problems.iter_mut().enumerate() {
            (problem.settled, problem.best) = (None, None);
            let is_current = other == place && !matches!(verdict, Verdict::Differs(_));
            if !is_current && problem.record(candidate).is_some_and(|record| !record.is_relearnt(shift)) {
                problem.record_mut(candidate).outdate(shift);
            }
        }
        Some(shift)
    }

    fn shift(&self, candidate: u32) -> f64 {
        self.kernels.get(&candidate).map_or(0.0, |trend| trend.shift)
    }

    /// What would be believed of a problem on which nothing had been seen.
    fn local(&mut self, place: usize) -> &Beliefs {
        let current = self.problems[place].local.take().filter(|(news, _)| *news == self.news);
        let local = current.unwrap_or_else(|| (self.news, self.by_neighbours(place)));
        let problem = &mut self.problems[place];
        problem.best = None;
        &problem.local.insert(local).1
    }

    /// The nearest other problems on which something has been seen, with their squared distances.
    fn neighbours(&self, problem: &Problem) -> Vec<(f64, &Problem)> {
        let others = self.problems.iter().filter(|other| !other.records.is_empty());
        let reach = k("REACH", 4.0);
        let near = others.map(|other| (problem.distance(other), other));
        let mut near: Vec<_> = near.filter(|(distance, it)| *distance < reach && it.dims != problem.dims).collect();
        near.sort_by(|left, right| left.0.total_cmp(&right.0));
        near.truncate(NEIGHBOURS);
        near
    }

    /// The dims of those neighbours that have no prior yet.
    pub fn unweighed_neighbours(&self, dims: &[f64]) -> Vec<Vec<f64>> {
        let near = self.neighbours(&Problem::new(dims)).into_iter();
        near.filter(|(_, other)| other.prior.is_none()).map(|(_, other)| other.dims.clone()).collect()
    }

    fn by_neighbours(&self, place: usize) -> Beliefs {
        let (problem, prior) = (&self.problems[place], self.prior(place));
        let mut beliefs = prior.beliefs.clone();
        for (arm, candidate) in beliefs.arms.iter_mut().zip(&prior.candidates) {
            // A drift need not be the same on every problem.
            let shift = self.shift(*candidate);
            (arm.mean, arm.variance) = (arm.mean + shift, arm.variance + shift * shift / 16.0);
        }
        let near = self.neighbours(problem);
        let pooled = |candidate: &u32| {
            let lessons = near.iter().filter_map(|(distance, other)| other.lesson(*candidate, *distance, self.noise));
            let (mut precision, mut pull, mut surest) = (0.0, 0.0, f64::INFINITY);
            for Evidence { surprise, variance } in lessons {
                (precision, pull, surest) = (precision + 1.0 / variance, pull + surprise / variance, surest.min(variance));
            }
            // Neighbours err alike, so many are hardly surer than the nearest.
            (precision > 0.0).then(|| Evidence { surprise: pull / precision - self.shift(*candidate), variance: surest })
        };
        if !near.is_empty() && !prior.measured {
            beliefs.update(&prior.candidates.iter().map(pooled).collect::<Vec<_>>());
        }
        beliefs
    }
}

/// Adding zero turns -0 into 0.
fn bits(dims: &[f64]) -> impl Iterator<Item = u64> {
    dims.iter().map(|dim| (dim + 0.0).to_bits())
}
