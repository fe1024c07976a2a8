//! Which candidates can run a problem.

use std::fmt;

use kernelfleet_ops::{Constraint, Problem, Scope, Verdict};

use super::Contender;
use super::setting::Setting;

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

#[derive(Clone, Copy, Default)]
pub(super) struct Record {
    ran_on_device: bool,
    ran_in_source: bool,
    always_failed: bool,
}

impl Standing<'_> {
    pub fn is_eligible(&self) -> bool {
        self.tier() < Self::NeverRanHere.tier()
    }

    pub(super) fn tier(&self) -> u8 {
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
    /// What the device's series and calibration say of each candidate, whatever the dims.
    pub(super) fn records(&self) -> Vec<Record> {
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

    pub(super) fn standing<'p>(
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
}
