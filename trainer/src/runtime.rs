//! Fits a runtime's efficiencies and overheads to the times of whole requests.

use std::collections::BTreeSet;

use kernelfleet_advisor::{Advisor, Device, EstimateError, Evidence, Load, Model, Request, Runtime};
use linfa::prelude::{Dataset, Fit};
use linfa_linear::LinearRegression;
use ndarray::Array2;

use crate::stats::{dot, mape, median, quantile};

const TERMS: usize = 5;
/// The first terms of a load are kernel times, and the rest count overheads.
const KERNEL_TERMS: usize = 3;

/// Requests seldom tell the terms apart, so each is pulled towards "one efficiency and no overhead". Straying by
/// the whole time of a typical request costs as much as missing every request by this share.
const PULL: f64 = 0.05;
/// A request that is missed by more than this share counts linearly, so a few odd ones do not bend the fit.
const OUTLIER_MISS: f64 = 0.05;
const REWEIGHTINGS: usize = 10;
/// No kernel runs ten times as fast in a runtime as the runtime's other kernels suggest.
const LEAST_KERNEL_SHARE: f64 = 0.1;

/// Least half-widths, in log time, where the requests cannot show the error: they are of one model or one device,
/// or too few for a 90% quantile.
const UNTESTED_HALF_WIDTH: f64 = 0.3;
const ENOUGH_REQUESTS: usize = 10;

#[derive(Clone, Debug)]
pub struct TimedRequest {
    pub model: Model,
    pub device: Device,
    pub request: Request,
    pub time_s: f64,
    /// The time leaves out the prefill.
    pub decode_only: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum RuntimeError {
    #[error("there is no request to fit {0} to")]
    NoRequests(String),
    #[error("the times of {0} are too far from those of its kernels to be fitted; check their unit")]
    Unsound(String),
    #[error(transparent)]
    Estimate(#[from] EstimateError),
}

struct Row<'a> {
    timed: &'a TimedRequest,
    /// Over the measured time, so that costs which predict it exactly give 1.
    load: Load,
}

impl TimedRequest {
    /// What the timed part asks of a runtime.
    pub fn load(&self, advisor: &Advisor) -> Result<Load, EstimateError> {
        let mut request = self.request.clone();
        request.runtime = None;
        let [prefill, decode] = advisor.estimate(&self.model, &self.device, &request)?.loads;
        Ok(std::array::from_fn(|term| decode[term] + if self.decode_only { 0.0 } else { prefill[term] }))
    }
}

pub fn fit_runtime(advisor: &Advisor, name: &str, requests: &[TimedRequest]) -> Result<Runtime, RuntimeError> {
    let row = |timed| Ok(Row { timed, load: TimedRequest::load(timed, advisor)?.map(|amount| amount / timed.time_s) });
    let mut rows: Vec<Row<'_>> = requests.iter().map(row).collect::<Result<_, EstimateError>>()?;
    if rows.is_empty() {
        return Err(RuntimeError::NoRequests(name.to_owned()));
    }
    // The order of a table must not change the file's bytes.
    rows.sort_by_key(|row| row.load.map(f64::to_bits));

    let by_model = held_out(&rows, |timed| &timed.model.name);
    let by_device = held_out(&rows, |timed| timed.device.name());
    let costs = fit(&rows.iter().collect::<Vec<_>>()).ok_or_else(|| RuntimeError::Unsound(name.to_owned()))?;
    let in_sample: Vec<f64> = rows.iter().map(|row| miss(row, &costs)).collect();
    let reach = |misses: &[f64]| quantile(misses.iter().map(|miss| miss.abs()), 0.9).unwrap_or(0.0);
    let half_width = |misses: &[f64]| match misses.len() < ENOUGH_REQUESTS {
        true => libm::hypot(reach(misses).max(reach(&in_sample)), UNTESTED_HALF_WIDTH),
        false => reach(misses),
    };

    let mut evidence = Evidence::default();
    evidence.requests = rows.len();
    evidence.models = names(&rows, |timed| &timed.model.name).into_iter().map(str::to_owned).collect();
    evidence.devices = names(&rows, |timed| timed.device.name()).into_iter().map(str::to_owned).collect();
    evidence.held_out_model_mape = mape(&by_model).map(rounded);
    evidence.held_out_device_mape = mape(&by_device).map(rounded);
    evidence.half_width = rounded(half_width(&by_model));
    evidence.other_device_half_width = rounded(half_width(&by_device)).max(evidence.half_width);
    let mut runtime = Runtime::from_costs(name, costs, evidence);
    let efficiencies =
        [&mut runtime.prefill_efficiency, &mut runtime.decode_efficiency, &mut runtime.attention_efficiency];
    for value in efficiencies.into_iter().chain([&mut runtime.step_overhead_us, &mut runtime.sequence_overhead_us]) {
        *value = rounded(*value);
    }
    Runtime::read(name, &serde_json::json!(runtime)).ok_or_else(|| RuntimeError::Unsound(name.to_owned()))
}

fn names<'a>(rows: &[Row<'a>], of: fn(&TimedRequest) -> &str) -> BTreeSet<&'a str> {
    rows.iter().map(|row| of(row.timed)).collect()
}

/// log(measured / predicted).
fn miss(row: &Row<'_>, costs: &Load) -> f64 {
    -libm::log(dot(&row.load, costs))
}

/// Each row's miss by a fit to the other groups. Empty if there is only one group.
fn held_out(rows: &[Row<'_>], group_of: fn(&TimedRequest) -> &str) -> Vec<f64> {
    let mut misses = Vec::new();
    for group in names(rows, group_of) {
        let (held, rest): (Vec<_>, Vec<_>) = rows.iter().partition(|row| group_of(row.timed) == group);
        misses.extend(fit(&rest).into_iter().flat_map(|costs| held.iter().map(move |row| miss(row, &costs))));
    }
    misses
}

/// Robust least squares on relative error. A cost that falls below its floor is held there.
fn fit(rows: &[&Row<'_>]) -> Option<Load> {
    let scale = 1.0 / median(rows.iter().map(|row| row.load[..KERNEL_TERMS].iter().sum()))?;
    let prior: Load = std::array::from_fn(|term| if term < KERNEL_TERMS { scale } else { 0.0 });
    // Solving for each cost in these units keeps the columns alike in size.
    let unit = |term: usize| match term < KERNEL_TERMS {
        true => scale,
        false => 1.0 / rows.iter().map(|row| row.load[term]).fold(f64::MIN_POSITIVE, f64::max),
    };
    let units: Load = std::array::from_fn(unit);
    let mut costs = prior;
    for _ in 0..REWEIGHTINGS {
        let weights: Vec<f64> = rows.iter().map(|row| (OUTLIER_MISS / miss(row, &costs).abs()).min(1.0)).collect();
        let (mut free, mut base) = (Vec::from_iter(0..TERMS), prior);
        loop {
            costs = solve(rows, &weights, &free, base, units)?;
            let floor = |term: usize| LEAST_KERNEL_SHARE * prior[term];
            let Some(place) = free.iter().position(|term| costs[*term] < floor(*term)) else { break };
            let term = free.remove(place);
            base[term] = floor(term);
        }
    }
    Some(costs)
}

/// Moves the `free` costs away from `base`.
fn solve(rows: &[&Row<'_>], weights: &[f64], free: &[usize], mut base: Load, units: Load) -> Option<Load> {
    let pull = PULL * libm::sqrt(weights.iter().sum());
    let inputs = Array2::from_shape_fn((rows.len() + free.len(), free.len()), |(row, column)| match rows.get(row) {
        Some(it) => libm::sqrt(weights[row]) * it.load[free[column]] * units[free[column]],
        None => pull * f64::from(row - rows.len() == column),
    });
    let left = rows.iter().zip(weights).map(|(row, weight)| libm::sqrt(*weight) * (1.0 - dot(&row.load, &base)));
    let targets = ndarray::Array1::from_iter(left.chain(free.iter().map(|_| 0.0)));
    let fitted = LinearRegression::new().with_intercept(false).fit(&Dataset::new(inputs, targets)).ok()?;
    free.iter().zip(fitted.params()).for_each(|(term, step)| base[*term] += step * units[*term]);
    base.iter().all(|cost| cost.is_finite()).then_some(base)
}

/// To four digits, which the last bits of a platform's linear algebra do not reach.
fn rounded(value: f64) -> f64 {
    format!("{value:.3e}").parse().unwrap_or(value)
}
