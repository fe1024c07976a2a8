//! What changes for a runtime that swaps one weight file for another.

use std::collections::{BTreeMap, BTreeSet};

use kernelfleet_ops::{Candidate, Problem};
use kernelfleet_selector::Basis;
use kernelfleet_selector::internal::{OpModel, Setting, Surroundings, WeightFile};
use rayon::prelude::*;
use serde::Serialize;

use crate::judged::translate;

/// A problem, and where it runs. An empty stack or method stands for each file's default.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Case {
    #[serde(flatten)]
    pub problem: Problem,
    pub device: String,
    pub stack: String,
    pub method: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Diff {
    /// Ops, and the devices and candidates of ops, that only one file has.
    pub added: Vec<String>,
    pub removed: Vec<String>,
    pub compared: usize,
    /// Dearest first.
    pub changes: Vec<Change>,
}

/// Both times are the new file's, so they differ only by the pick. A pick is absent where nothing can run.
#[derive(Clone, Debug, Serialize)]
pub struct Change {
    #[serde(flatten)]
    pub case: Case,
    pub old_pick: Option<String>,
    pub new_pick: Option<String>,
    pub old_pick_us: Option<f64>,
    pub new_pick_us: Option<f64>,
    /// How much longer the new pick takes; negative for a gain.
    pub cost_percent: Option<f64>,
    /// Both times were measured. Otherwise the cost is a prediction.
    pub measured: bool,
}

/// `cases` are in the new file's terms. By default they are the problems that either file measured.
pub fn diff(old: &WeightFile, new: &WeightFile, cases: Option<Vec<Case>>) -> Diff {
    let cases = cases.unwrap_or_else(|| measured_cases(old, new));
    let compare = |case: &Case| {
        let (old, new) = (old.op(&case.problem.op).ok()?, new.op(&case.problem.op).ok()?);
        let before = Pick::new(old, case, &translate(case.problem.clone(), new.op(), old.op())?)?;
        Some(change(case, &before, &Pick::new(new, case, &case.problem)?))
    };
    let compared: Vec<Option<Change>> = cases.par_iter().filter_map(compare).collect();
    let (count, mut changes) = (compared.len(), compared.into_iter().flatten().collect::<Vec<_>>());
    changes.sort_by(|a, b| b.cost_percent.unwrap_or(f64::MAX).total_cmp(&a.cost_percent.unwrap_or(f64::MAX)));
    Diff { added: only_in(new, old), removed: only_in(old, new), compared: count, changes }
}

struct Pick<'m> {
    setting: Setting<'m>,
    dims: Vec<f64>,
    index: Option<u32>,
}

impl<'m> Pick<'m> {
    fn new(model: &'m OpModel, case: &Case, problem: &Problem) -> Option<Self> {
        let around = Surroundings {
            device: &case.device,
            specs: None,
            stack: &case.stack,
            method: &case.method,
            literal: false,
        };
        let (setting, dims) = (model.setting(&around, model.labels_of(problem)).ok()?, model.dims_of(problem));
        let first = setting.rank_all(&dims).into_iter().next().filter(|ranked| ranked.standing.is_eligible());
        Some(Self { setting, dims, index: first.map(|ranked| ranked.position as u32) })
    }

    fn candidate(&self) -> Option<&'m Candidate> {
        self.index.map(|index| self.setting.model.contender_at(index).candidate)
    }

    fn name(&self) -> Option<String> {
        self.index.map(|index| self.setting.model.display_name(index))
    }
}

fn change(case: &Case, old: &Pick<'_>, new: &Pick<'_>) -> Option<Change> {
    if old.candidate() == new.candidate() {
        return None;
    }
    let estimate = |pick: &Pick<'_>| {
        let contender = new.setting.model.contender(pick.candidate()?);
        let runs = contender.index.is_some() && new.setting.rank(&new.dims, &[contender])[0].standing.is_eligible();
        runs.then(|| new.setting.estimate(&new.dims, contender))
    };
    let (before, after) = (estimate(old), estimate(new));
    Some(Change {
        case: case.clone(),
        old_pick: old.name(),
        new_pick: new.name(),
        old_pick_us: before.map(|estimate| estimate.time_us),
        new_pick_us: after.map(|estimate| estimate.time_us),
        cost_percent: before.zip(after).map(|(before, after)| 100.0 * (after.time_us / before.time_us - 1.0)),
        measured: [before, after].iter().all(|estimate| estimate.is_some_and(|it| it.basis == Basis::Measured)),
    })
}

/// Under each file's default stack, which is what a runtime gets. Ops with one kernel have no pick to change.
fn measured_cases(old: &WeightFile, new: &WeightFile) -> Vec<Case> {
    let mut cases = BTreeMap::new();
    for target in &new.ops {
        let Ok(earlier) = old.op(&target.op().name) else { continue };
        let candidates = [earlier, target].map(|model| model.section.candidates.iter().map(|entry| &entry.candidate));
        if candidates.into_iter().flatten().collect::<BTreeSet<_>>().len() < 2 {
            continue;
        }
        for model in [earlier, target] {
            let section = &model.section;
            for measured in model.measured.problems() {
                let problem = model.problem_of(&measured.dims, &section.variants[measured.variant as usize]);
                let Some(problem) = translate(problem, model.op(), target.op()) else { continue };
                let devices: BTreeSet<_> =
                    measured.outcomes.iter().map(|it| section.contexts[it.context as usize].device).collect();
                for device in devices.into_iter().map(|device| section.devices[device].name.clone()) {
                    cases.insert(
                        (device.clone(), problem.to_string()),
                        Case { problem: problem.clone(), device, ..Case::default() },
                    );
                }
            }
        }
    }
    cases.into_values().collect()
}

fn only_in(file: &WeightFile, other: &WeightFile) -> Vec<String> {
    let mut found = Vec::new();
    for model in &file.ops {
        let name = &model.op().name;
        let Ok(other) = other.op(name) else {
            found.push(format!("op {name}"));
            continue;
        };
        let devices = model
            .section
            .devices
            .iter()
            .filter(|it| !other.section.devices.iter().any(|known| known.answers_to(&it.name)));
        found.extend(devices.map(|device| format!("{name} device {}", device.name)));
        let candidates = 0..model.section.candidates.len() as u32;
        let candidates =
            candidates.filter(|index| other.contender(model.contender_at(*index).candidate).index.is_none());
        found.extend(candidates.map(|index| format!("{name} candidate {}", model.display_name(index))));
    }
    found
}
