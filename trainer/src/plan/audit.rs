//! Problems measured whole, and chosen by their hash alone, so that evaluating on them is fair.

use super::forecast::Forecast;
use super::ledger::Ledger;
use super::{Budget, Cost, Purpose, Request};

/// Time goes to the audit only once this share of it has shown what measurements cost.
const TIME_SPENT_FIRST: f64 = 0.15;
/// A problem that would take more of the audit than this is passed over: one problem is no evidence.
const LARGEST_SHARE: f64 = 0.5;
/// After so many in a row that were too dear, the rest will be too.
const MOST_PASSED_OVER: usize = 20;

/// Tops the audit up to its share of the budget, or with `everything_else_is_done` spends all that is left on it.
pub(super) fn requests(
    ledger: &Ledger<'_>,
    forecast: &Forecast<'_>,
    budget: Budget,
    everything_else_is_done: bool,
) -> Vec<Request> {
    let scene = ledger.scene;
    if budget.cost == Cost::Time && budget.left > (1.0 - TIME_SPENT_FIRST) * budget.total && !everything_else_is_done {
        return Vec::new();
    }
    let ranked = |open: usize| Some((ledger.audit_rank(scene.open[open].problem)?, open));
    let mut order: Vec<(u64, usize)> = (0..scene.open.len()).filter_map(ranked).collect();
    order.sort_unstable();
    let spent: f64 =
        order.iter().flat_map(|(_, open)| ledger.tried(*open)).map(|it| forecast.worth(it, budget.cost)).sum();
    let allowance = scene.audit.budget_share * budget.total;
    let (mut left, largest) = match everything_else_is_done {
        true => (budget.left, budget.left),
        false => (budget.left.min(allowance - spent), LARGEST_SHARE * allowance),
    };
    let request = |(_, open): &(u64, usize)| {
        let (candidates, runnable) = ledger.untried(*open);
        let cost = match budget.cost {
            Cost::Rows => candidates.len() as f64,
            Cost::Time => candidates.iter().map(|it| forecast.guess(ledger.key(*open, *it)).cost).sum(),
        };
        let request = Request { open: *open, candidates, runnable, purpose: Purpose::Audit, expected_cost: Some(cost) };
        Some(request).filter(|request| !request.candidates.is_empty())
    };
    let (mut requests, mut passed_over) = (Vec::new(), 0);
    for sites in order.chunk_by(|a, b| a.0 == b.0) {
        let whole: Vec<Request> = sites.iter().filter_map(request).collect();
        let cost: f64 = whole.iter().filter_map(|request| request.expected_cost).sum();
        if cost > largest && passed_over < MOST_PASSED_OVER {
            passed_over += 1;
        } else if cost > left {
            // Filling the rest with cheaper problems would tilt the audit toward them.
            break;
        } else {
            (left, passed_over) = (left - cost, 0);
            requests.extend(whole);
        }
    }
    requests
}
