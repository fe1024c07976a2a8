//! The selection head: how much slower than the problem's best a candidate is.

use std::collections::BTreeMap;

use kernelfleet_selector::internal::{Forest, knob};

use super::ground::Ground;
use crate::TrainError;
use crate::booster::Booster;
use crate::stats::mean;

/// Enough to tell candidates apart, even where too few shapes validate to show it.
const LEAST_TREES: usize = 40;

pub struct SelectionFit {
    pub head: Forest,
    pub quality: Option<f64>,
    pub importance: BTreeMap<String, f64>,
}

/// `slowdowns` holds log(time / best time) for each row, or NaN. `None` if no problem had two candidates.
pub fn fit_selection(ground: &Ground<'_>, slowdowns: &[f32]) -> Result<Option<SelectionFit>, TrainError> {
    let count = slowdowns.iter().filter(|slowdown| !slowdown.is_nan()).count();
    if count == 0 {
        return Ok(None);
    }
    let cap = knob("CAP", 1.0986) as f32;
    let soft = knob("SOFT", 0.0) > 0.0;
    let targets: Vec<f32> = slowdowns.iter().map(|it| if soft { -cap * libm::expm1f(-it / cap) } else if *it > cap { cap } else { *it }).collect();
    let booster = Booster {
        trees: ground.tree_limit(knob("STREES", 400.0) as usize),
        leaves: (count / knob("SPERLEAF", 100.0) as usize).clamp(8, knob("SLEAVES", 127.0) as usize),
        learning_rate: knob("SLR", 0.06),
        least_rows_in_leaf: (count as f64 / 100.0).clamp(1.0, knob("SMINLEAF", 10.0)),
        leaf_penalty: (count as f64 / 1000.0).min(knob("SPENALTY", 1.0)),
        features: ground.informative.clone(),
        feature_share: knob("SFEAT", 0.5),
        row_share: if count < 1000 { 1.0 } else { knob("SROWS", 0.7) },
        robust_quantile: knob("SHUBER", 1.0),
        seed: ground.options.seed,
    };
    let focus = knob("FOCUS", 0.0) as f32;
    let weights = slowdowns.iter().map(|it| 1.0 / (1.0 + focus * it.clamp(0.0, 2.0))).map(|w| if w.is_nan() { 1.0 } else { w }).collect();
    let fitted = ground.boost_with_pilot(&booster, &targets, weights, LEAST_TREES)?;
    let contest = |row: usize| ground.table.rows.get(row).map(|row| (row.variant, row.shape, row.context));
    let contests = fitted.validated.chunk_by(|a, b| contest(a.0) == contest(b.0));
    let picks = contests.filter_map(|rows| rows.iter().min_by(|a, b| a.1.total_cmp(&b.1)));
    let quality = mean(picks.map(|(row, _)| f64::from(slowdowns[*row].max(0.0)))).map(|loss| libm::exp(-loss));
    Ok(Some(SelectionFit { head: fitted.head.0, quality, importance: fitted.importance }))
}
