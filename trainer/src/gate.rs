//! Decides whether a weight file may ship, on problems that it never saw.

use std::collections::BTreeMap;

use kernelfleet_selector::internal::WeightFile;
use serde::Serialize;

use crate::evaluate::summary;
use crate::stats::{mean, standard_error};
use crate::{Contest, Problems, Summary, Tables, by_op_and_device, evaluate};

/// A loss counts when it exceeds this many standard errors over the problems, and is also large enough to matter.
const STANDARD_ERRORS: f64 = 2.0;
/// A few bad problems raise the standard error as fast as the mean, so this many times the least loss always counts.
const GROSS: f64 = 4.0;
/// Retraining with another seed moves quality by less than this.
const LEAST_QUALITY_LOSS: f64 = 0.01;
/// In points, and as a share of the baseline's MAPE; the larger applies.
const LEAST_MAPE_RISE: f64 = 0.5;
const LEAST_MAPE_RISE_SHARE: f64 = 0.1;

#[derive(Clone, Copy, Debug, Default)]
pub struct GateRules<'a> {
    pub baseline: Option<&'a WeightFile>,
    pub min_quality: Option<f64>,
    pub max_mape: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct GateReport {
    pub passed: bool,
    pub holdout: f64,
    pub results: Vec<GateResult>,
    /// Every reason for not passing.
    pub failures: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct GateResult {
    #[serde(flatten)]
    pub summary: Summary,
    /// On the problems that neither file saw.
    pub baseline: Option<Summary>,
    pub passed: bool,
}

pub fn gate(file: &WeightFile, tables: &Tables, rules: &GateRules<'_>) -> GateReport {
    let holdout = file.provenance.holdout;
    let mut report = GateReport { passed: false, holdout, results: Vec::new(), failures: Vec::new() };
    if holdout <= 0.0 {
        report
            .failures
            .push("no evidence: the file was trained without --holdout, so it has seen every problem".to_owned());
        return report;
    }
    let contests = evaluate(file, tables, Problems::HeldOut(holdout));
    let earlier =
        rules.baseline.map_or_else(Vec::new, |baseline| evaluate(baseline, tables, Problems::HeldOut(holdout)));
    let (contests, earlier) = (by_op_and_device(&contests), by_op_and_device(&earlier));

    let mut covered: Vec<_> =
        [file].into_iter().chain(rules.baseline).flat_map(|file| trained_on(file, tables)).collect();
    covered.sort_unstable();
    covered.dedup();
    for (op, device) in covered {
        let mut faults = Vec::new();
        if let Some(contests) = contests.get(&(op, device)) {
            let summary = summary(contests);
            faults.extend(threshold_faults(&summary, rules));
            let pairs = paired(contests, earlier.get(&(op, device)).map_or(&[], Vec::as_slice));
            let was_covered = rules.baseline.is_some_and(|old| trained_on(old, tables).any(|it| it == (op, device)));
            if pairs.is_empty() && was_covered {
                faults.push("no evidence: the baseline was trained on every held-out problem".to_owned());
            }
            faults.extend(regressions(&pairs));
            let old: Vec<&Contest> = pairs.iter().map(|(_, old)| *old).collect();
            let baseline = (!old.is_empty()).then(|| crate::evaluate::summary(&old));
            report.results.push(GateResult { summary, baseline, passed: faults.is_empty() });
        } else if file.op(op).is_err() {
            faults.push("the baseline has this op, and the file does not".to_owned());
        } else if tables.chosen_problems() > 0 {
            faults.push("no evidence: the corpus has no held-out audit problem".to_owned());
        } else {
            faults.push("no evidence: the corpus has no held-out problem".to_owned());
        }
        report.failures.extend(faults.iter().map(|fault| format!("{op} on {device}: {fault}")));
    }
    if report.results.is_empty() && report.failures.is_empty() {
        report.failures.push("no evidence: the file has none of the ops and devices asked for".to_owned());
    } else if rules.min_quality.is_some() && report.results.iter().all(|result| result.summary.quality.is_none()) {
        report.failures.push("no evidence for --min-quality: no held-out problem has two candidates".to_owned());
    }
    GateReport { passed: report.failures.is_empty(), ..report }
}

/// The ops and devices that the file has trees for and the filter lets through, by the corpus's names.
fn trained_on<'a>(file: &'a WeightFile, tables: &'a Tables) -> impl Iterator<Item = (&'a str, &'a str)> {
    let all = file.ops.iter().flat_map(|model| {
        let section = &model.section;
        let series = section.series.iter().filter(|series| !series.ran.is_empty());
        series.map(|series| (section.definition.name.as_str(), section.devices[series.device].name.as_str()))
    });
    let all = all.map(|(op, device)| (op, tables.catalog.device(device).map_or(device, |known| known.name.as_str())));
    all.filter(|(op, device)| tables.filter.admits_op(op) && tables.filter.admits_device(device, &tables.catalog))
}

fn threshold_faults(summary: &Summary, rules: &GateRules<'_>) -> impl Iterator<Item = String> {
    let quality = summary.quality.zip(rules.min_quality).filter(|(quality, least)| quality < least);
    let mape = rules.max_mape.filter(|most| summary.mape > *most);
    let quality = quality.map(|(quality, least)| format!("quality {quality:.4} is below --min-quality {least}"));
    quality.into_iter().chain(mape.map(|most| format!("MAPE {:.2}% is above --max-mape {most}", summary.mape)))
}

pub(crate) fn paired<'a>(new: &[&'a Contest], old: &[&'a Contest]) -> Vec<(&'a Contest, &'a Contest)> {
    let key = |contest: &'a Contest| (contest.problem.to_string(), &contest.stack, &contest.method);
    let old: BTreeMap<_, _> = old.iter().map(|contest| (key(contest), *contest)).collect();
    new.iter().filter_map(|contest| Some((*contest, *old.get(&key(contest))?))).collect()
}

fn regressions(pairs: &[(&Contest, &Contest)]) -> Vec<String> {
    let losses: Vec<f64> =
        pairs.iter().filter_map(|(new, old)| Some(libm::log(old.quality()? / new.quality()?))).collect();
    let error = |contest: &Contest| mean(contest.errors_percent()).unwrap_or(0.0);
    let rises: Vec<f64> = pairs.iter().map(|(new, old)| error(new) - error(old)).collect();
    let old_mape = mean(pairs.iter().map(|(_, old)| error(old))).unwrap_or(0.0);
    let slower = beyond_noise(&losses, LEAST_QUALITY_LOSS);
    let vaguer = beyond_noise(&rises, LEAST_MAPE_RISE.max(LEAST_MAPE_RISE_SHARE * old_mape));
    let slower = slower
        .map(|loss| format!("regression: picks take {:.1}% longer than the baseline's", 100.0 * libm::expm1(loss)));
    slower
        .into_iter()
        .chain(vaguer.map(|rise| format!("regression: MAPE is {rise:.2} points above the baseline's")))
        .collect()
}

/// The mean change, if it is a loss that chance does not explain.
fn beyond_noise(changes: &[f64], least: f64) -> Option<f64> {
    let noise = STANDARD_ERRORS * standard_error(changes).unwrap_or(0.0);
    mean(changes.iter().copied()).filter(|change| *change > noise.clamp(least, GROSS * least))
}

#[cfg(test)]
mod tests {
    use super::beyond_noise;

    #[test]
    fn a_loss_must_be_both_steady_and_large() {
        assert_eq!(beyond_noise(&[0.25, 0.5, 0.75, 0.5], 0.01), Some(0.5));
        assert_eq!(beyond_noise(&[1.0, -0.9, 0.8, -0.8], 0.01), None, "within the scatter");
        assert_eq!(beyond_noise(&[0.005; 4], 0.01), None, "too small to matter");
        assert_eq!(beyond_noise(&[-0.5; 4], 0.01), None, "a gain");
        assert_eq!(beyond_noise(&[0.0, 0.0, 0.0, 2.0], 0.01), Some(0.5), "one problem, grossly");
        assert_eq!(beyond_noise(&[], 0.01), None);
    }
}
