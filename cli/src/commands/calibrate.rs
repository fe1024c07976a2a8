use std::path::PathBuf;

use kernelfleet_corpus::read_measurements;
use kernelfleet_ops::{Catalog, Device};
use kernelfleet_trainer::{Dataset, Filter, calibrate};

use crate::failure::{Failure, OrBadInput, Outcome};
use crate::output::{TextTable, note, print_json};
use crate::samples::describe_left_out;
use crate::weight_file::{DeviceSpecs, check_destination, load_weights, save_weights};

#[derive(clap::Args)]
pub struct Args {
    /// A weight file, or `builtin`
    weights: PathBuf,
    /// The op, as the weight file names it
    #[arg(long, value_name = "NAME")]
    op: String,
    /// Measurements of the devices to calibrate; about 32 varied rows each are enough
    #[arg(long, value_name = "TABLE")]
    input: PathBuf,
    /// The device model, for rows that name none
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// A table with the specs of devices that the file lacks
    #[arg(long, value_name = "FILE")]
    devices: Option<PathBuf>,
    /// Where to write the calibrated weights
    #[arg(long, value_name = "WEIGHTS")]
    out: PathBuf,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Outcome {
        check_destination(&self.out)?;
        let mut file = load_weights(&self.weights)?;
        let model = file.op(&self.op).or_bad_input()?;
        let specs = DeviceSpecs::read(self.devices.as_ref())?;
        let samples = read_measurements(&self.input, model.op(), self.device.as_deref()).or_bad_input()?;

        let devices = model.section.devices.iter().map(|device| (device.name.clone(), device.clone())).collect();
        let mut catalog = Catalog { ops: [(self.op.clone(), model.op().clone())].into(), devices, spaces: Vec::new() };
        for sample in &samples {
            if catalog.device(&sample.device).is_none() {
                let device = specs.find(&sample.device).unwrap_or_else(|| Device::named(&sample.device));
                catalog
                    .devices
                    .entry(device.name.clone())
                    .or_insert_with(|| device.clone())
                    .fill_from(&Device { specs: [].into(), ..device });
            }
        }
        let mut dataset = Dataset::new(catalog, Filter::default());
        samples.into_iter().for_each(|sample| dataset.add(sample));
        let tables = dataset.finish();
        describe_left_out(&tables).into_iter().for_each(note);
        if !tables.has_times() {
            return Err(Failure::bad_input(format!("{}: there is no time to calibrate on", self.input.display())));
        }
        let summaries = calibrate(&mut file, &tables).or_bad_input()?;
        save_weights(&self.out, &file)?;
        note(format!("wrote {}", self.out.display()));

        if self.json {
            return Ok(print_json(&summaries)?);
        }
        let mut table = TextTable::new(&["op", "device", "stack", "rows", "MAPE before", "MAPE after (left out)"]);
        for it in summaries {
            let [before, after] = [it.mape_before, it.mape_after].map(|mape| format!("{mape:.1}%"));
            table.row([it.op, it.device, it.stack, it.rows.to_string(), before, after]);
        }
        Ok(table.print()?)
    }
}
