use std::path::{Path, PathBuf};

use kernelfleet_corpus::{Query, read_queries};
use kernelfleet_selector::Choice;
use kernelfleet_selector::internal::OpModel;
use rayon::prelude::*;

use crate::commands::predict::{Settings, is_numeric};
use crate::failure::{OrBadInput, Outcome};
use crate::output::{note, print_records, significant};
use crate::weight_file::ModelArgs;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// The problems to pick for
    #[arg(long, value_name = "TABLE", visible_alias = "input")]
    shapes: PathBuf,
    /// The device model, for rows that name none [default: each one in the file]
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
        let queries = read_shapes(&self.shapes, model, self.device.as_deref())?;
        let settings = Settings::resolve(model, &queries, &specs, &self.shapes)?;

        let vocabulary = &model.section.vocabulary;
        let mut params: Vec<&String> = vocabulary.numeric_params.iter().chain(vocabulary.text_params.keys()).collect();
        params.sort();
        params.dedup();
        let names = |names: &[&str]| names.iter().map(|name| (*name).to_owned()).collect::<Vec<_>>();
        let columns = [
            names(&["device"]),
            model.op().dims.clone(),
            model.op().labels.clone(),
            names(&["stack", "candidate"]),
            params.iter().map(|param| format!("param_{param}")).collect(),
            names(&["predicted_us", "low_us", "high_us", "basis"]),
        ]
        .concat();

        let row = |(index, query): (usize, &Query)| {
            let setting = settings.of_row(index);
            let mut cells = vec![query.device.clone()];
            cells
                .extend(model.dims_of(&query.problem).iter().map(f64::to_string).chain(setting.labels.iter().cloned()));
            cells.push(setting.context.map_or(&query.stack, |context| &model.section.contexts[context].stack).clone());
            match Choice::new(setting.clone(), &query.problem).map(|choice| choice.pick().parts()) {
                Ok((pick, estimate)) => {
                    cells.push(pick.candidate.name.clone());
                    cells.extend(
                        params.iter().map(|param| {
                            pick.candidate.params.get(*param).map(ToString::to_string).unwrap_or_default()
                        }),
                    );
                    cells
                        .extend([estimate.time_us, estimate.low_us, estimate.high_us].map(|time| significant(time, 6)));
                    cells.push(estimate.basis.to_string());
                }
                Err(error) => note(format!("warning: {}: row {}: {error}", self.shapes.display(), query.row)),
            }
            cells.resize(columns.len(), String::new());
            cells
        };
        let rows: Vec<_> = queries.par_iter().enumerate().map(row).collect();
        let is_numeric = |column: &str| is_numeric(model, column);
        Ok(print_records(&columns, rows.into_iter(), self.json.then_some(&is_numeric))?)
    }
}

/// A row that names no device stands for `device`, or else for each device of the model.
pub fn read_shapes(path: &Path, model: &OpModel, device: Option<&str>) -> Outcome<Vec<Query>> {
    let all: Vec<&str> = model.section.devices.iter().map(|device| device.name.as_str()).collect();
    let defaults = device.map_or(all, |device| vec![device]);
    let on_each_device = |query: Query| match query.device.as_str() {
        "" => defaults.iter().map(|device| Query { device: (*device).to_owned(), ..query.clone() }).collect(),
        _ => vec![query],
    };
    Ok(read_queries(path, model.op()).or_bad_input()?.rows.into_iter().flat_map(on_each_device).collect())
}
