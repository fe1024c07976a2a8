//! A campaign, checked once and ready to schedule.

mod file;
mod grid;
mod spec;

use std::collections::HashSet;

use kernelfleet_ops::Op;

pub use file::{CampaignFileError, read_campaign};
use grid::Grid;
pub(crate) use spec::{CampaignSpec, PackChoice};
use spec::{MeasureSpec, Task};

use crate::schedule::TaskId;

/// At a second a problem this is more than a day of one GPU, and a list of this many still fits in one message.
pub const MAX_PROBLEMS: usize = 100_000;
/// The name is stored on every sample.
const MAX_NAME_CHARS: usize = 100;

pub(crate) struct Campaign {
    pub name: String,
    pub measures: Vec<Measure>,
    pub devices: Vec<String>,
    pub repeats: usize,
    pub budget_s: Option<f64>,
}

pub(crate) struct Measure {
    pub op: Op,
    pub packs: Vec<PackChoice>,
    /// Each distinct task with its position, in the order to hand them out. A grid's problems are built on demand.
    pub order: Vec<(TaskId, usize)>,
    grid: Grid,
    listed: Vec<Task>,
}

impl Campaign {
    pub fn check(spec: CampaignSpec) -> Result<Self, String> {
        let CampaignSpec { name, measures, devices, repeats, budget_s } = spec;
        if name.contains(char::is_control) || !(1..=MAX_NAME_CHARS).contains(&name.chars().count()) {
            return Err(format!("`name` must be 1 to {MAX_NAME_CHARS} printable characters, but is `{name}`"));
        }
        if repeats == 0 {
            return Err("`repeats` must be at least 1, but is `0`".into());
        }
        if let Some(budget_s) = budget_s.filter(|seconds| !(seconds.is_finite() && *seconds > 0.0)) {
            return Err(format!("`budget` must be more than zero, but is `{budget_s}s`"));
        }
        if measures.is_empty() {
            return Err("there is nothing to measure: add a [[measure]]".into());
        }
        let size = |measure: &MeasureSpec| measure.grid.len().saturating_add(measure.tasks.len());
        let problems = measures.iter().map(size).fold(0, usize::saturating_add);
        if problems > MAX_PROBLEMS {
            return Err(format!("a campaign may have at most {MAX_PROBLEMS} problems, but this has {problems}"));
        }
        let measures = each_measure(measures, Measure::check)?;
        Ok(Self { name, measures, devices, repeats: repeats as usize, budget_s })
    }
}

impl Measure {
    fn check(MeasureSpec { op, packs, grid, tasks }: MeasureSpec) -> Result<Self, String> {
        let count = grid.len() + tasks.len();
        if count == 0 {
            return Err("`grid` is empty".into());
        }
        let mut measure = Self { op, packs, order: Vec::new(), grid, listed: tasks };
        let mut seen = HashSet::new();
        for position in 0..count {
            let Task { problem, candidates } = measure.task(position)?;
            let id = TaskId::new(&measure.op, &problem, &candidates, &measure.packs);
            if seen.insert(id) {
                measure.order.push((id, position));
            }
        }
        Ok(measure)
    }

    /// The task at a position, with the op's defaults filled in.
    pub fn task(&self, position: usize) -> Result<Task, String> {
        let Some(index) = position.checked_sub(self.grid.len()) else {
            let problem = self.grid.problem(&self.op, position).map_err(|cause| format!("`grid`: {cause}"))?;
            return Ok(Task { problem, candidates: Vec::new() });
        };
        let Task { problem, candidates } = self.listed[index].clone();
        let problem = self.op.complete(problem).map_err(|cause| format!("task {}: {cause}", index + 1))?;
        Ok(Task { problem, candidates })
    }
}

/// Says in any error which measure is at fault.
fn each_measure<A, B>(measures: Vec<A>, step: impl Fn(A) -> Result<B, String>) -> Result<Vec<B>, String> {
    let numbered = measures.into_iter().zip(1..);
    numbered.map(|(measure, number)| step(measure).map_err(|cause| format!("[[measure]] {number}: {cause}"))).collect()
}

#[cfg(test)]
pub(crate) mod tests {
    use std::path::Path;

    use kernelfleet_ops::Catalog;

    use super::{Campaign, CampaignSpec, file};

    /// A campaign file with these top-level lines, and one matmul grid.
    pub(crate) fn campaign(top: &str, grid: &str) -> Result<Campaign, String> {
        let text = format!("name = 'test'\n{top}\n[[measure]]\nop = 'matmul'\ngrid = {{ {grid} }}");
        Campaign::check(CampaignSpec::resolve(file::parse(&text, Path::new(""))?, &Catalog::default())?)
    }

    #[test]
    fn a_grid_gives_each_distinct_combination_once() {
        let campaign = campaign("budget = '2m'\npacks = ['cpu@abc']", "m = [1, 64, 1], n = 8, k = [2, 4]").unwrap();
        let measure = &campaign.measures[0];
        let dims = |position| measure.task(position).unwrap().problem.dims;
        let found: Vec<_> = measure.order.iter().map(|(_, at)| (dims(*at)["k"], dims(*at)["m"])).collect();
        assert_eq!(found, [(2.0, 1.0), (2.0, 64.0), (4.0, 1.0), (4.0, 64.0)]);
        assert_eq!((campaign.budget_s, measure.packs[0].revision.as_str()), (Some(120.0), "abc"));
    }

    #[test]
    fn errors_name_the_place_and_the_value() {
        let fine = "m = 1, n = 1, k = 1";
        let huge = format!("m = {0:?}, n = {0:?}, k = {0:?}", Vec::from_iter(0..100));
        for (top, grid, expected) in [
            ("repeets = 2", fine, "line 2: unknown field `repeets`"),
            ("repeats = -1", fine, "line 2: invalid value: integer `-1`"),
            ("repeats = 0", fine, "`repeats` must be at least 1, but is `0`"),
            (
                "budget = 60",
                fine,
                "line 2: expected a duration with its unit, such as \"90s\" or \"2h\": `budget = 60`",
            ),
            ("budget = '0s'", fine, "`budget` must be more than zero, but is `0s`"),
            ("", "m = [true]", "line 5: expected a number, a string, or a list of them: `grid = { m = [true] }`"),
            ("", "m = [], n = 1, k = 1", "[[measure]] 1: `grid.m` is `[]`"),
            ("", "m = nan, n = 1, k = 1", "[[measure]] 1: `grid.m`: a value must be finite, but is `NaN`"),
            ("", "m = [1, -4], n = 1, k = 1", "[[measure]] 1: `grid`: `m` must be a number that is not negative"),
            ("", "m = 1, n = 1", "[[measure]] 1: `grid`: matmul needs a value for `k`"),
            ("", "q = 1", "[[measure]] 1: `grid`: matmul has no dim or label `q`"),
            ("", "", "[[measure]] 1: `grid` is empty"),
            ("", &huge, "a campaign may have at most 100000 problems, but this has 1000000"),
        ] {
            let error = campaign(top, grid).err().unwrap();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
