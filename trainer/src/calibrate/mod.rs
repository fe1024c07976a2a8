//! Adapts a weight file to a device, or to a new stack, from a few measurements.

mod process;

use std::collections::BTreeMap;

use kernelfleet_selector::internal::{Context, Measured, MeasuredProblem, OpModel, Site, WeightFile, has_specs};
use rayon::prelude::*;
use serde::Serialize;

use crate::Tables;
use crate::data::{Row, Table};
use crate::fit::winners::outcome;
use crate::judged::Judged;
use crate::stats::{mape, mean, thinned};

/// Each anchor costs every later prediction a little. With more rows than this, training is the better tool.
const MAX_ANCHORS: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum CalibrateError {
    #[error(transparent)]
    UnknownOp(#[from] kernelfleet_selector::SelectError),
    #[error("there is no successful measurement of {device} to calibrate on")]
    NoSamples { device: String },
}

#[derive(Clone, Debug, Serialize)]
pub struct Calibrated {
    pub op: String,
    pub device: String,
    pub stack: String,
    pub rows: usize,
    /// On the rows given, before calibrating.
    pub mape_before: f64,
    /// On the same rows, each predicted from the others alone.
    pub mape_after: f64,
}

/// Replaces any earlier calibration of the same device, stack and method.
pub fn calibrate(file: &mut WeightFile, tables: &Tables) -> Result<Vec<Calibrated>, CalibrateError> {
    let mut summaries = Vec::new();
    for table in &tables.tables {
        file.op(&table.op.name)?;
        for model in file.ops.iter_mut().filter(|model| model.op().name == table.op.name) {
            for context in 0..table.contexts.len() {
                summaries.push(calibrate_context(model, table, context)?);
            }
        }
    }
    Ok(summaries)
}

fn calibrate_context(model: &mut OpModel, table: &Table, context: usize) -> Result<Calibrated, CalibrateError> {
    let device = table.devices[table.contexts[context].device].name.clone();
    let no_samples = || CalibrateError::NoSamples { device: device.clone() };
    let rows: Vec<&Row> = table.rows.iter().filter(|row| row.context as usize == context && !row.outdated).collect();
    let target = adopt_context(model, table, context);
    replace_outcomes(model, table, &rows, target);

    let timed: Vec<&Row> = rows.iter().copied().filter(|row| row.time_us.is_some()).collect();
    let observe = |row: &&Row| -> Option<(Site, f64)> {
        let judged = Judged::new(model, table, row)?;
        let contender = model.contender(&table.candidates[row.candidate as usize]);
        let (log_time, site) = judged.setting.calibration_input(&judged.dims, contender);
        Some((site, libm::log(row.time_us?) - log_time))
    };
    let observed: Vec<_> = thinned(&timed, MAX_ANCHORS).par_iter().filter_map(observe).collect();
    let (sites, misses): (Vec<Site>, Vec<f64>) = observed.into_iter().unzip();
    let mape_before = mape(&misses).ok_or_else(no_samples)?;
    let section = &mut model.section;
    let usual_doubt = if has_specs(&section.devices[section.contexts[target].device]) { 0.25 } else { 0.6 };
    let doubt = mean(misses.iter().copied()).unwrap_or(0.0).abs().max(usual_doubt);
    let (calibration, left_out) = process::fit(sites, &misses, doubt).ok_or_else(no_samples)?;
    let mape_after = mape(&left_out).ok_or_else(no_samples)?;
    section.contexts[target].calibration = Some(calibration);
    let stack = section.contexts[target].stack.clone();
    Ok(Calibrated { op: table.op.name.clone(), device, stack, rows: timed.len(), mape_before, mape_after })
}

/// The model's context for these measurements, added if need be, and made its device's default.
fn adopt_context(model: &mut OpModel, table: &Table, context: usize) -> usize {
    let (section, own) = (&mut model.section, &table.contexts[context]);
    let specs = &table.devices[own.device];
    let device = section.devices.iter().position(|known| known.answers_to(&specs.name)).unwrap_or_else(|| {
        section.devices.push(specs.clone());
        section.devices.len() - 1
    });
    let agrees = |given: &str, known: &str| given.is_empty() || given == known;
    let same = |known: &Context| {
        known.device == device && agrees(&own.stack, &known.stack) && agrees(&own.method, &known.method)
    };
    let existing = (0..section.contexts.len()).filter(|index| same(&section.contexts[*index]));
    let target = existing.min_by_key(|index| section.contexts[*index].preference).unwrap_or_else(|| {
        let (stack, method, noise) = (own.stack.clone(), own.method.clone(), own.noise);
        section.contexts.push(Context {
            device,
            stack,
            method,
            preference: 0,
            rows: 0,
            offset: 0.0,
            noise,
            calibration: None,
        });
        section.contexts.len() - 1
    });
    for (index, known) in section.contexts.iter_mut().enumerate().filter(|(_, known)| known.device == device) {
        known.preference = if index == target { 0 } else { known.preference.saturating_add(1) };
    }
    target
}

/// The new measurements replace the context's old ones, which the calibration says no longer hold.
fn replace_outcomes(model: &mut OpModel, table: &Table, rows: &[&Row], target: usize) {
    let key = |variant: u32, dims: &[f64]| (variant, dims.iter().map(|dim| dim.to_bits()).collect::<Vec<_>>());
    let mut problems: BTreeMap<_, MeasuredProblem> = BTreeMap::new();
    for mut problem in model.measured.problems() {
        problem.outcomes.retain(|outcome| outcome.context as usize != target);
        problems.insert(key(problem.variant, &problem.dims), problem);
    }
    let mut rows = rows.to_vec();
    rows.sort_by(|a, b| a.time_us.unwrap_or(f64::MAX).total_cmp(&b.time_us.unwrap_or(f64::MAX)));
    for row in rows {
        let Some(Judged { setting, dims, .. }) = Judged::new(model, table, row) else { continue };
        let Some(candidate) = model.contender(&table.candidates[row.candidate as usize]).index else { continue };
        let (labels, variant) = (setting.labels, setting.variant);
        let variant = variant.unwrap_or_else(|| {
            model.section.variants.push(labels);
            model.section.variants.len() - 1
        }) as u32;
        let problem =
            problems.entry(key(variant, &dims)).or_insert(MeasuredProblem { variant, dims, outcomes: Vec::new() });
        problem.outcomes.push(outcome(row, target as u32, candidate));
    }
    let problems = problems.into_values().filter(|problem| !problem.outcomes.is_empty()).collect();
    model.measured = Measured::new(model.op().dims.len(), problems, model.measured.is_compact());
}
