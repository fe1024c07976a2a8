//! Who won each measured problem, and by how much.

use kernelfleet_selector::internal::{MeasuredProblem, Outcome, WeightFile, tie_margin};
use rayon::prelude::*;

use crate::data::{Row, Table};
use crate::judged::Judged;

/// In log time, for a previous pick that still ties: enough to outweigh the heads' own errors on nearby shapes.
const HEAD_START: f64 = 0.1;

pub struct Winners {
    pub problems: Vec<MeasuredProblem>,
    /// For each row, log(time / best time); NaN for a failure, or where there was no rival.
    pub slowdowns: Vec<f32>,
    /// Problems on which the previous pick stands although another candidate measured faster.
    pub kept: usize,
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
