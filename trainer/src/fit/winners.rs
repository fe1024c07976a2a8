//! Who won each measured problem, and by how much.

use kernelfleet_selector::internal::{MeasuredProblem, OpModel, Outcome, WeightFile, tie_margin};
use rayon::prelude::*;

use crate::data::{Coverage, Row, Table};
use crate::judged::Judged;

/// In log time, for a previous pick that still ties: enough to outweigh the heads' own errors on nearby shapes.
const HEAD_START: f64 = 0.1;

pub struct Winners {
    pub problems: Vec<MeasuredProblem>,
    /// For each row, log(time / best measured time); NaN for a failure, or where there was no rival.
    pub slowdowns: Vec<f32>,
    /// Problems on which the previous pick stands although another candidate measured faster.
    pub kept: usize,
}

impl Winners {
    /// Leaves the pick to the model where the timed candidates seem all to be losers. Their failures are still facts.
    ///
    /// `model` must hold no measured problems yet.
    pub fn withdraw_beaten(&mut self, table: &Table, model: &OpModel) {
        let partial = Vec::from_iter(table.contests().filter(|rows| Coverage::of(rows) == Coverage::Partial));
        let beaten: Vec<_> =
            partial.into_par_iter().filter(|rows| is_beaten(table, rows, model) == Some(true)).collect();
        for row in beaten.into_iter().map(|rows| &rows[0]) {
            let order = |it: &MeasuredProblem| {
                let by_dims = it.dims.as_slice().partial_cmp(table.dims(row));
                it.variant.cmp(&row.variant).then(by_dims.unwrap_or(std::cmp::Ordering::Equal))
            };
            if let Ok(found) = self.problems.binary_search_by(order) {
                self.problems[found].outcomes.retain(|it| it.context != row.context || it.time_us.is_none());
            }
        }
        self.problems.retain(|problem| !problem.outcomes.is_empty());
    }
}

/// Whether the model picks an untimed candidate that is known to run, and even at its slowest beats the timed winner.
fn is_beaten(table: &Table, rows: &[Row], model: &OpModel) -> Option<bool> {
    let timed = rows.iter().filter_map(|row| Some((row.time_us?, row.candidate)));
    let (measured_us, winner) = timed.min_by(|a, b| a.0.total_cmp(&b.0))?;
    let Judged { setting, dims, .. } = Judged::new(model, table, &rows[0])?;
    let pick = setting.rank_all(&dims).into_iter().next().filter(|pick| pick.standing.is_eligible())?.position;
    let all_run = rows.iter().any(|row| row.chosen_from as usize >= table.candidates.len());
    let is_known_to_run = all_run || !model.section.candidates[pick].kernels.is_empty();
    if !is_known_to_run || rows.iter().any(|row| row.candidate as usize == pick) {
        return Some(false);
    }
    let estimate = |candidate: u32| setting.estimate(&dims, model.contender_at(candidate));
    // A problem that is slower than expected for every candidate is no evidence against the winner.
    Some(estimate(pick as u32).high_us < measured_us.min(estimate(winner).time_us))
}

/// The previous file's pick stands wherever it is within the noise of the best.
pub fn find_winners(table: &Table, previous: Option<&WeightFile>) -> Winners {
    let contests: Vec<&[Row]> = table.contests().collect();
    let incumbents: Vec<Option<u32>> = contests.par_iter().map(|rows| incumbent(table, rows, previous?)).collect();
    let mut winners = Winners { problems: Vec::new(), slowdowns: Vec::with_capacity(table.rows.len()), kept: 0 };
    let mut last_problem = None;
    for (rows, incumbent) in contests.into_iter().zip(incumbents) {
        let margin = tie_margin(table.contexts[rows[0].context as usize].noise);
        let log_time = |row: &Row| row.time_us.map_or(f64::NAN, libm::log);
        let handicapped = |row: &Row| log_time(row) - if Some(row.candidate) == incumbent { margin } else { 0.0 };
        let best = rows.iter().map(log_time).fold(f64::NAN, f64::min);
        let contested = rows.iter().filter(|row| row.time_us.is_some()).count() > 1;
        let stands = |row: &Row| Some(row.candidate) == incumbent && log_time(row) - best <= margin;
        let slowdown = |row: &Row| if stands(row) { -HEAD_START.max(margin) } else { log_time(row) - best };
        winners.slowdowns.extend(rows.iter().map(|row| if contested { slowdown(row) as f32 } else { f32::NAN }));

        // A winner among only the candidates that have not changed would not be the problem's winner.
        if rows.iter().any(|row| row.outdated) {
            continue;
        }
        let mut order: Vec<&Row> = rows.iter().collect();
        order.sort_by(|a, b| {
            a.time_us.is_none().cmp(&b.time_us.is_none()).then(handicapped(a).total_cmp(&handicapped(b)))
        });
        winners.kept += usize::from(order.iter().any(|row| log_time(row) < log_time(order[0])));
        if last_problem.replace((rows[0].variant, rows[0].shape)) != Some((rows[0].variant, rows[0].shape)) {
            let dims = table.dims(&rows[0]).to_vec();
            winners.problems.push(MeasuredProblem { variant: rows[0].variant, dims, outcomes: Vec::new() });
        }
        let outcomes = order.iter().map(|row| outcome(row, row.context, row.candidate));
        if let Some(problem) = winners.problems.last_mut() {
            problem.outcomes.extend(outcomes);
        }
    }
    winners
}

pub fn outcome(row: &Row, context: u32, candidate: u32) -> Outcome {
    Outcome { context, candidate, time_us: row.time_us.map(|time| (time as f32).clamp(f32::MIN_POSITIVE, f32::MAX)) }
}

fn incumbent(table: &Table, rows: &[Row], previous: &WeightFile) -> Option<u32> {
    let judged = Judged::new(previous.op(&table.op.name).ok().filter(|_| rows.len() > 1)?, table, &rows[0])?;
    let pick = judged.setting.rank_all(&judged.dims).into_iter().next().filter(|_| !judged.setting.new_device)?;
    let candidate = judged.setting.model.contender_at(pick.position as u32).candidate;
    table.candidates.binary_search(candidate).ok().map(|index| index as u32)
}
