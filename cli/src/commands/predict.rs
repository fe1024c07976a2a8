use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use kernelfleet_corpus::{Query, read_queries};
use kernelfleet_ops::Candidate;
use kernelfleet_selector::internal::{Estimate, OpModel, Setting, Surroundings};
use rayon::prelude::*;

use crate::failure::{Failure, OrBadInput, Outcome};
use crate::output::{note, print_records, significant};
use crate::weight_file::{DeviceSpecs, ModelArgs};

const ADDED_COLUMNS: [&str; 5] = ["predicted_us", "low_us", "high_us", "rank", "basis"];
/// The `basis` column marks every row; the notes only say why.
const MAX_CAVEATS: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// The rows to predict. One that names no candidate gets the time of the pick
    #[arg(long, value_name = "TABLE")]
    input: PathBuf,
    /// The device model, for rows that name none
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// Print JSON instead of CSV
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Outcome {
        let (file, specs) = self.model.file.load()?;
        let model = file.op(&self.model.op).or_bad_input()?;
        let mut table = read_queries(&self.input, model.op()).or_bad_input()?;
        for query in table.rows.iter_mut().filter(|query| query.device.is_empty()) {
            query.device = self.device.clone().unwrap_or_default();
        }
        let settings = Settings::resolve(model, &table.rows, &specs, &self.input)?;
        let answers = answer_all(model, &table.rows, &settings);

        // Predicting an earlier prediction's output replaces its answers.
        let kept: Vec<usize> =
            (0..table.columns.len()).filter(|it| !ADDED_COLUMNS.contains(&&*table.columns[*it])).collect();
        let columns = kept.iter().map(|column| table.columns[*column].clone()).chain(ADDED_COLUMNS.map(str::to_owned));
        let rows = table.rows.iter().zip(answers).map(|(query, (estimate, rank))| {
            let times = [estimate.time_us, estimate.low_us, estimate.high_us].map(|time| significant(time, 6));
            let cells = kept.iter().map(|column| query.cells[*column].clone());
            cells.chain(times).chain([rank.to_string(), estimate.basis.to_string()]).collect()
        });
        let is_numeric = |column: &str| is_numeric(model, column);
        Ok(print_records(&columns.collect::<Vec<_>>(), rows, self.json.then_some(&is_numeric))?)
    }
}

pub fn is_numeric(model: &OpModel, column: &str) -> bool {
    model.op().has_dim(column) || column.starts_with("param_") || column.ends_with("_us") || column == "rank"
}

/// The distinct surroundings of a table's rows, each resolved once.
pub struct Settings<'m> {
    distinct: Vec<Setting<'m>>,
    of_row: Vec<usize>,
}

impl<'m> Settings<'m> {
    pub fn resolve(model: &'m OpModel, rows: &[Query], specs: &DeviceSpecs, path: &Path) -> Outcome<Self> {
        let (mut known, mut settings) = (BTreeMap::new(), Self { distinct: Vec::new(), of_row: Vec::new() });
        for Query { row, device, stack, method, problem, .. } in rows {
            let position = *known.entry((device, stack, method, &problem.labels)).or_insert(settings.distinct.len());
            if position == settings.distinct.len() {
                let specs = specs.find(device);
                let setting = model.setting(
                    &Surroundings { device, specs: specs.as_ref(), stack, method, literal: false },
                    model.labels_of(problem),
                );
                let located = |error| Failure::bad_input(format!("{}: row {row}: {error}", path.display()));
                settings.distinct.push(setting.map_err(located)?);
            }
            settings.of_row.push(position);
        }
        let caveats: BTreeSet<String> = settings.distinct.iter().flat_map(Setting::caveats).collect();
        caveats.iter().take(MAX_CAVEATS).for_each(|caveat| note(format!("note: {caveat}")));
        Ok(settings)
    }

    pub fn of_row(&self, row: usize) -> &Setting<'m> {
        &self.distinct[self.of_row[row]]
    }
}

/// For each row, its estimate and its rank among the rows of its problem and device.
fn answer_all(model: &OpModel, rows: &[Query], settings: &Settings<'_>) -> Vec<(Estimate, usize)> {
    let mut contests: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (row, query) in rows.iter().enumerate() {
        let setting = settings.of_row(row);
        let dims: Vec<u64> = model.dims_of(&query.problem).into_iter().map(f64::to_bits).collect();
        contests.entry((&setting.device.name, &setting.labels, dims)).or_default().push(row);
    }
    let answer = |mut members: Vec<usize>| {
        // Stacks and methods are ranked apart, and then by their picks' times.
        members.sort_by_key(|row| settings.of_row[*row]);
        let parts = members.chunk_by(|a, b| settings.of_row[*a] == settings.of_row[*b]);
        let mut parts: Vec<_> = parts.map(|part| ranked(rows, part, settings.of_row(part[0]))).collect();
        parts.sort_by(|a, b| a[0].1.time_us.total_cmp(&b[0].1.time_us));
        parts.into_iter().flatten().zip(1..).map(|((row, estimate), rank)| (row, (estimate, rank))).collect::<Vec<_>>()
    };
    let mut answers: Vec<_> =
        contests.into_values().collect::<Vec<_>>().into_par_iter().flat_map_iter(answer).collect();
    answers.sort_unstable_by_key(|(row, _)| *row);
    answers.into_iter().map(|(_, answer)| answer).collect()
}

/// The rows, best first.
fn ranked(rows: &[Query], members: &[usize], setting: &Setting<'_>) -> Vec<(usize, Estimate)> {
    let (model, dims) = (setting.model, setting.model.dims_of(&rows[members[0]].problem));
    let contender = |row: &usize| match model.contender(&rows[*row].candidate) {
        unnamed if unnamed.index.is_none() && *unnamed.candidate == Candidate::default() => {
            model.contender_at(setting.rank_all(&dims)[0].position as u32)
        }
        named => named,
    };
    let contenders: Vec<_> = members.iter().map(contender).collect();
    let order = setting.rank(&dims, &contenders).into_iter().map(|ranked| ranked.position);
    order.map(|position| (members[position], setting.estimate(&dims, contenders[position]))).collect()
}
