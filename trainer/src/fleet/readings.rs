//! Samples, cut down to what comparing them needs.

use std::collections::BTreeMap;

use kernelfleet_ops::{Catalog, Conditions, Sample, Status};

use crate::data::{Filter, Interner};
use crate::stats::median;

/// Samples of any ops, in about 60 bytes each.
pub struct Readings {
    catalog: Catalog,
    filter: Filter,
    names: Interner<String>,
    rows: Vec<Reading>,
}

/// Its numbers are positions among the names.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub device: u32,
    pub method: u32,
    pub op: u32,
    pub problem: u32,
    pub candidate: u32,
    pub revision: u32,
    pub stack: u32,
    pub unit: u32,
    pub node: u32,
    pub status: Status,
    pub is_flagged: bool,
    log_time: f32,
    /// The two clocks, power and temperature. NaN where unknown.
    sensors: [f32; 4],
}

impl Readings {
    pub fn new(catalog: Catalog, filter: Filter) -> Self {
        Self { catalog, filter, names: Interner::default(), rows: Vec::new() }
    }

    pub fn add(&mut self, sample: Sample) {
        if self.filter.admit(&sample, &self.catalog).is_err() {
            return;
        }
        let Conditions { sm_clock_mhz, memory_clock_mhz, power_w, temperature_c, .. } = sample.conditions;
        let narrow = |value: Option<f64>| value.map_or(f32::NAN, |value| value as f32);
        let model = self.catalog.device(&sample.device).map_or(sample.device, |device| device.name.clone());
        // A later definition of an op adds fields, which older samples lack.
        let completed =
            self.catalog.ops.get(&sample.problem.op).and_then(|op| op.complete(sample.problem.clone()).ok());
        let mut number = |name: String| self.names.number(name);
        self.rows.push(Reading {
            device: number(model),
            method: number(sample.method),
            problem: number(completed.as_ref().unwrap_or(&sample.problem).to_string()),
            op: number(sample.problem.op),
            candidate: number(full_name(sample.candidate)),
            revision: number(sample.revision),
            stack: number(sample.stack),
            unit: number(sample.unit),
            node: number(sample.node),
            status: sample.status,
            is_flagged: !sample.flags.is_empty(),
            log_time: narrow(sample.time_us.map(libm::log)),
            sensors: [sm_clock_mhz, memory_clock_mhz, power_w, temperature_c].map(narrow),
        });
    }

    /// The names in order, and the readings renumbered to match, so that results do not depend on the order of reading.
    pub(super) fn finish(mut self) -> (Vec<String>, Vec<Reading>) {
        let (names, positions) = self.names.into_sorted();
        for Reading { device, method, op, problem, candidate, revision, stack, unit, node, .. } in &mut self.rows {
            for number in [device, method, op, problem, candidate, revision, stack, unit, node] {
                *number = positions[*number as usize];
            }
        }
        (names, self.rows)
    }
}

impl Reading {
    pub fn describe(&self, names: &[String]) -> String {
        format!("{} on {}: {}", names[self.candidate as usize], names[self.problem as usize], self.status)
    }
}

/// A pack's candidates have their parameters in their names, and imported ones do not.
fn full_name(candidate: kernelfleet_ops::Candidate) -> String {
    let parts = candidate.params.iter().map(|(name, value)| format!(":{name}={value}"));
    let missing: String = parts.filter(|part| !candidate.name.contains(part)).collect();
    candidate.name + &missing
}

/// The median of the logarithms of those that have a time.
pub(super) fn log_time<'a>(readings: impl IntoIterator<Item = &'a Reading>) -> Option<f64> {
    known_median(readings.into_iter().map(|reading| reading.log_time))
}

/// The median of each sensor that any of them has, by its column's name.
pub(super) fn sensors<'a>(readings: impl Iterator<Item = &'a Reading> + Clone) -> BTreeMap<&'static str, f64> {
    let columns = ["sm_clock_mhz", "memory_clock_mhz", "power_w", "temperature_c"].into_iter().enumerate();
    columns
        .filter_map(|(at, column)| Some((column, known_median(readings.clone().map(|it| it.sensors[at]))?)))
        .collect()
}

fn known_median(values: impl Iterator<Item = f32>) -> Option<f64> {
    median(values.filter(|value| !value.is_nan()).map(f64::from))
}
