//! Times each candidate of an op on this machine, and says how good the times are.

mod grade;
mod keep;
mod line;
mod model;
mod problems;
mod roofline;
mod table;

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;

use anyhow::anyhow;
use kernelfleet_agent::measure::{Bench, BenchOptions};
use kernelfleet_ops::{Status, WorkItem};

use crate::failure::{Failure, Outcome};
use crate::hardware::{HardwareArgs, OfferedOp, agent_failure, start_bench};
use crate::inputs::parse_field;
use crate::output::{note, print_json, print_line, significant};
use grade::Grade;
use keep::Keeper;
use line::Line;
use roofline::Roof;

/// Ctrl-C ends the process, and with it the worker: there is nothing to wind up.
static NEVER_CANCELLED: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args)]
pub struct Args {
    /// The op to time, such as matmul; `pack list` names them
    #[arg(value_name = "OP", required_unless_present_any = ["peaks", "model"])]
    op: Option<String>,
    /// Dims and labels that differ from the op's default shape, such as m=1 dtype=f16
    #[arg(value_name = "NAME=VALUE", value_parser = parse_field)]
    fields: Vec<(String, String)>,
    /// Time each problem of this table instead
    #[arg(long, value_name = "TABLE", conflicts_with = "fields")]
    shapes: Option<PathBuf>,
    /// Time only the candidates whose names hold this text; repeat for several
    #[arg(long = "candidate", value_name = "TEXT")]
    candidates: Vec<String>,
    /// Grade the best time against this many microseconds, and exit 3 if it is over
    #[arg(long, value_name = "N", value_parser = parse_microseconds)]
    budget_us: Option<f64>,
    /// Stop timing clear losers early, as a sweep does
    #[arg(long)]
    quick: bool,
    /// Take the roofline from probed peaks, even where nominal ones are known
    #[arg(long)]
    probe: bool,
    /// Print the device's probed peaks, and time no op
    #[arg(long, conflicts_with_all = ["op", "shapes", "candidates", "budget_us", "corpus"])]
    peaks: bool,
    /// Also add the samples to this corpus, which is created if there is none
    #[arg(long, value_name = "STORE")]
    corpus: Option<String>,
    #[command(flatten)]
    hardware: HardwareArgs,
    /// Print an array of candidates as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    whole_model: model::ModelArgs,
}

fn parse_microseconds(text: &str) -> Result<f64, &'static str> {
    let budget = text.parse().ok().filter(|budget: &f64| budget.is_finite() && *budget > 0.0);
    budget.ok_or("expected a number of microseconds above zero, such as 250")
}

impl Args {
    pub fn run(self) -> Outcome {
        if let Some(file) = &self.whole_model.model {
            return model::run(&self, file);
        }
        let mut bench = start_bench(BenchOptions { thorough: !self.quick, ..self.hardware.options()? })?;
        let simulated = bench.inventory().simulated;
        if simulated {
            note("warning: the driver is a stand-in, so outputs are checked but nothing is measured");
        }
        let Some(argument) = &self.op else { return roofline::print_peaks(&mut bench, self.json) };
        let offered = OfferedOp::resolve(argument, bench.inventory())?;
        let items = problems::work_items(&self, &offered.op, &bench)?;
        let keeper = self.corpus.as_deref().map(|store| Keeper::open(store, &offered, &bench)).transpose()?;

        let (mut results, mut printed) = (Vec::new(), Ok(()));
        for item in &items {
            let samples = bench.measure(item, &NEVER_CANCELLED).map_err(agent_failure)?;
            keeper.iter().try_for_each(|keeper| keeper.store(&samples))?;
            let roof = Roof::find(&mut bench, &item.problem, self.probe);
            let lines = Line::ranked(samples, &offered.asked, &bench, roof.as_ref(), self.budget_us);
            if !self.json {
                let gap = if results.is_empty() { Ok(()) } else { print_line("") };
                printed = printed.and(gap).and_then(|()| table::print(&item.problem, &lines, roof.as_ref()));
            }
            table::warnings(&lines).into_iter().for_each(|warning| note(format!("warning: {warning}")));
            results.push(lines);
        }
        if self.json {
            printed = print_json(&Vec::from_iter(results.iter().flatten()));
        }
        // In this order, or a reader that has gone would turn a missed budget into a success.
        self.conclude(&items, &results, &bench)?;
        Ok(printed?)
    }

    fn conclude(&self, items: &[WorkItem], results: &[Vec<Line>], bench: &Bench) -> Outcome {
        let bests = || items.iter().map(|item| &item.problem).zip(results.iter().map(|lines| lines.first()));
        if let Some((problem, _)) = bests().find(|(_, best)| best.is_none_or(|best| best.status != Status::Ok)) {
            return Err(anyhow!("every candidate failed on {problem}").into());
        }
        let Some(budget_us) = self.budget_us else { return Ok(()) };
        if bench.inventory().simulated {
            return Err(anyhow!("a stand-in driver gives no time to hold against --budget-us").into());
        }
        let over = bests().filter_map(|(problem, best)| {
            let time_us = best?.time_us.filter(|time_us| !Grade::of(*time_us, budget_us).passes())?;
            Some(format!("{problem} takes {} us, over the budget of {budget_us} us", significant(time_us, 4)))
        });
        let over = Vec::from_iter(over).join("\n");
        if over.is_empty() { Ok(()) } else { Err(Failure::NotMet(over)) }
    }
}
