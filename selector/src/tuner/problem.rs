//! All that is known of one problem.

use super::belief::{Beliefs, Evidence};
use super::prior::Prior;
use super::record::{Level, Noise, Record};

/// Bounds a problem's memory, however many kernels the caller runs.
pub(super) const MAX_RECORDS: usize = 64;

/// For each unit of squared distance, how much the model's error varies between problems: this, and a share of the
/// error's own square. Surer lessons made replays stop timing too soon.
const LESSON_VARIANCE: f64 = 0.05;
const LESSON_SHARE: f64 = 0.1;
/// Even the nearest of shapes may lie across a tile's edge.
const LEAST_DISTANCE: f64 = 0.3;

#[derive(Debug, Default)]
pub(super) struct Problem {
    /// The open dims.
    pub dims: Vec<f64>,
    /// Their logs, by which problems are near or far.
    place: Vec<f64>,
    /// Absent until the problem is asked about, and after its kernels have changed.
    pub prior: Option<Prior>,
    pub records: Vec<Record>,
    /// The prior with drifts and neighbours, and how much news that takes in.
    pub local: Option<(u64, Beliefs)>,
    /// The best arm, until something is learnt.
    pub best: Option<usize>,
    /// Once measured mode has finished with it, the model's favourite at the time.
    pub settled: Option<u32>,
    pub saved_settled: Option<u32>,
    /// Its failures were forgotten, and the cache may still hold them.
    pub forgiven: bool,
    /// The weights are unsure of it.
    pub is_miss: bool,
    pub requests: u64,
    /// When it was last used, by the memory's count.
    pub used: u64,
}

impl Problem {
    pub fn new(dims: &[f64]) -> Self {
        Self { dims: dims.to_vec(), place: dims.iter().map(|dim| libm::log1p(*dim)).collect(), ..Self::default() }
    }

    pub fn record(&self, candidate: u32) -> Option<&Record> {
        self.records.iter().find(|record| record.candidate == candidate)
    }

    pub fn record_mut(&mut self, candidate: u32) -> &mut Record {
        self.best = None;
        let place = self.records.iter().position(|record| record.candidate == candidate).unwrap_or_else(|| {
            if self.records.len() == MAX_RECORDS {
                // A failure is worth more than a slow time, since forgetting it could make that kernel the pick.
                let slowness = |it: &Record| if it.failed { f64::MIN } else { it.level.log_time };
                let slowest = self.records.iter().enumerate().max_by(|a, b| slowness(a.1).total_cmp(&slowness(b.1)));
                self.records.remove(slowest.map_or(0, |(place, _)| place));
            }
            self.records.push(Record::new(candidate, Level::default()));
            self.records.len() - 1
        });
        &mut self.records[place]
    }

    pub fn set_prior(&mut self, prior: Option<Prior>) {
        (self.prior, self.local, self.best) = (prior, None, None);
    }

    pub fn fail(&mut self, candidate: u32) {
        self.record_mut(candidate).fail();
        self.set_prior(None);
        self.settled = None;
    }

    /// When nothing runs, the fault is more likely the device's than every kernel's, so the next call starts again.
    pub fn forgive(&mut self) {
        self.records.retain(|record| !record.failed);
        self.set_prior(None);
        self.forgiven = true;
    }

    /// The kernels that failed, and those that ran.
    pub fn tried(&self) -> (Vec<u32>, Vec<u32>) {
        let those = |failed| self.records.iter().filter(|it| it.failed == failed).map(|it| it.candidate).collect();
        (those(true), those(false))
    }

    pub fn has_unsaved(&self) -> bool {
        self.forgiven || self.settled != self.saved_settled || self.records.iter().any(|record| record.unsaved)
    }

    pub fn is_known(&self, candidate: u32) -> bool {
        self.record(candidate).is_some_and(Record::is_believed)
    }

    /// The squared distance, in log units.
    pub fn distance(&self, other: &Self) -> f64 {
        self.place.iter().zip(&other.place).map(|(own, other)| (own - other) * (own - other)).sum()
    }

    /// Adds what has been seen on this problem itself.
    pub fn inform(&self, prior: &Prior, beliefs: &mut Beliefs, noise: Noise) {
        let evidence = prior.candidates.iter().zip(&beliefs.arms).map(|(candidate, arm)| {
            let record = self.record(*candidate).filter(|record| !record.failed && !record.wild)?;
            Some(Evidence { surprise: record.level.log_time - arm.mean, variance: record.variance(noise) })
        });
        let evidence: Vec<_> = evidence.collect();
        if evidence.iter().any(Option::is_some) {
            beliefs.update(&evidence);
        }
    }

    /// How much slower than the model said a kernel was here, as evidence for a problem at this squared distance.
    pub fn lesson(&self, candidate: u32, distance: f64, noise: Noise) -> Option<Evidence> {
        let (prior, record) = (self.prior.as_ref()?, self.record(candidate).filter(|it| it.is_believed())?);
        let surprise = record.level.log_time - prior.beliefs.arms[prior.arm_of(candidate)?].mean;
        let unlikeness = (LESSON_VARIANCE + LESSON_SHARE * surprise * surprise) * (LEAST_DISTANCE + distance);
        Some(Evidence { surprise, variance: record.variance(noise) + unlikeness })
    }
}
