use kernelfleet_ops::Params;
use kernelfleet_selector::internal::{OpModel, Surroundings};
use kernelfleet_selector::{Choice, Prediction, Query, SelectError, Stale};
use serde::Serialize;

use crate::failure::{Failure, OrBadInput, Outcome};
use crate::inputs::parse_field;
use crate::output::{TextTable, note, print_json, print_line, significant};
use crate::weight_file::ModelArgs;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// The problem's dims and labels, such as m=1 n=4096 k=4096 dtype=f16
    #[arg(value_name = "NAME=VALUE", value_parser = parse_field)]
    fields: Vec<(String, String)>,
    /// The device model; may be left out when the file knows only one
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// The stack [default: the device's, as `weights inspect` marks it]
    #[arg(long)]
    stack: Option<String>,
    /// The timing method [default: the one with the most samples]
    #[arg(long)]
    method: Option<String>,
    /// Choose only among these candidates or kernels; repeat for several
    #[arg(long, value_name = "KERNEL")]
    only: Vec<String>,
    /// A revision of the kernels that you have; repeat for several. Candidates measured at others are stale
    #[arg(long = "revision", value_name = "REVISION")]
    revisions: Vec<String>,
    /// Exit 3 rather than answer from a stale stack, method or revision, or from outside the measured range
    #[arg(long)]
    strict: bool,
    /// How many candidates to print, the pick first
    #[arg(long, value_name = "N", default_value = "1")]
    top: std::num::NonZeroUsize,
    /// Say why the pick won, and why others were ruled out
    #[arg(long)]
    explain: bool,
    /// Print an array of candidates as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Line<'a> {
    rank: usize,
    candidate: String,
    params: &'a Params,
    predicted_us: f64,
    low_us: f64,
    high_us: f64,
    basis: String,
    tflops: f64,
    gb_per_s: f64,
    /// Whether the file knows any other candidate for the op.
    had_choice: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    explanation: Vec<String>,
}

impl Args {
    pub fn run(self) -> Outcome {
        let (file, specs) = self.model.file.load()?;
        let model = file.op(&self.model.op).or_bad_input()?;
        let problem = model.op().problem(self.fields.iter().map(|(name, value)| (&**name, &**value))).or_bad_input()?;
        let [device, stack, method] = [&self.device, &self.stack, &self.method].map(|it| it.as_deref().unwrap_or(""));
        let specs = specs.find(device);
        let around = Surroundings { device, specs: specs.as_ref(), stack, method, literal: false };
        let setting = model.setting(&around, model.labels_of(&problem)).or_bad_input()?;
        let mut caveats = setting.caveats();
        let choice =
            Choice::restricted(setting, &problem, &self.demands().stack(stack).method(method)).map_err(failure)?;
        let changed = choice.stale().into_iter().find(|stale| matches!(stale, Stale::Revision { .. }));
        caveats.extend(changed.as_ref().map(Stale::to_string));

        let predictions = [choice.pick()].into_iter().chain(choice.runners_up()).take(self.top.get());
        let mut lines: Vec<Line<'_>> =
            predictions.zip(1..).map(|(prediction, rank)| line(model, &prediction, rank)).collect();
        if self.explain {
            lines[0].explanation = choice.explain();
        } else {
            caveats.into_iter().for_each(|caveat| note(format!("note: {caveat}")));
        }
        Ok(if self.json { print_json(&lines) } else { print_text(&lines) }?)
    }

    fn demands(&self) -> Query {
        let query = self.revisions.iter().fold(Query::new(&self.model.op), |query, revision| query.revision(revision));
        let query = if self.only.is_empty() { query } else { query.only(&self.only) };
        if self.strict { query.strict() } else { query }
    }
}

fn failure(error: SelectError) -> Failure {
    match error {
        SelectError::Stale(_) | SelectError::Unmeasured { .. } => Failure::NotMet(format!("refused: {error}")),
        SelectError::NoneOffered { .. } => Failure::BadInput(error.into()),
        _ => error.into(),
    }
}

fn line<'a>(model: &OpModel, prediction: &Prediction<'a>, rank: usize) -> Line<'a> {
    let (contender, estimate) = prediction.parts();
    Line {
        rank,
        candidate: contender.index.map(|index| model.display_name(index)).unwrap_or_default(),
        params: &contender.candidate.params,
        predicted_us: estimate.time_us,
        low_us: estimate.low_us,
        high_us: estimate.high_us,
        basis: estimate.basis.to_string(),
        tflops: estimate.work.flops / estimate.time_us / 1e6,
        gb_per_s: estimate.work.bytes / estimate.time_us / 1e3,
        had_choice: model.section.candidates.len() > 1,
        explanation: Vec::new(),
    }
}

/// No header, so that the first word printed is the pick.
fn print_text(lines: &[Line<'_>]) -> std::io::Result<()> {
    let mut table = TextTable::default();
    for line in lines {
        let [time, low, high] = [line.predicted_us, line.low_us, line.high_us].map(|time| significant(time, 4));
        table.row([
            if line.candidate.is_empty() { "default".to_owned() } else { line.candidate.clone() },
            format!("{time} us"),
            format!("(90%: {low} to {high})"),
            format!("{} TFLOP/s", significant(line.tflops, 3)),
            format!("{} GB/s", significant(line.gb_per_s, 3)),
            line.basis.clone(),
        ]);
    }
    table.print()?;
    if lines[0].explanation.is_empty() && !lines[0].had_choice {
        print_line("Only one kernel was measured for this op, so there was no choice.")?;
    }
    lines[0].explanation.iter().try_for_each(print_line)
}
