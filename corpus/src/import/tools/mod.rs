//! Readers for other tools' results. Each takes the time that its tool reports, and keeps failed runs as failures.

pub(super) mod aiconfigurator;
pub(super) mod cutlass;
mod derived;
mod json;
pub(super) mod kernel_tuner;
pub(super) mod llama_bench;
pub(super) mod nvbench;
pub(super) mod t4;
#[cfg(test)]
mod tests;

use kernelfleet_ops::{Candidate, Catalog, Op, ParamValue, Params, Problem, Sample, builtin};

use super::Sink;

/// What the user and the corpus say about a file.
pub(super) struct Context<'a> {
    pub(super) op: Option<&'a Op>,
    pub(super) device: Option<&'a str>,
    pub(super) catalog: &'a Catalog,
}

impl Context<'_> {
    fn device(&self, named: &str) -> Result<String, String> {
        let name = Some(named.trim()).filter(|name| !name.is_empty()).or(self.device);
        name.map(str::to_owned).ok_or_else(|| "the file does not say which device ran this; use --device".to_owned())
    }

    /// The definition to store a tool's op under: the user's, the corpus's if it has room, or the tool's own.
    fn definition<'a>(&'a self, own: &'a Op) -> &'a Op {
        let has_room = |held: &&Op| {
            own.dims.iter().all(|dim| held.has_dim(dim)) && own.labels.iter().all(|label| held.has_label(label))
        };
        self.op.or_else(|| self.catalog.ops.get(&own.name).filter(has_room)).unwrap_or(own)
    }

    /// For a tool that says what it measured, so that `--op` can only give another definition of the same op.
    fn emit(&self, sink: &mut dyn Sink, own: &Op, mut sample: Sample) -> Result<(), String> {
        let op = self.definition(own);
        if op.name != own.name {
            return Err(format!("this measures {}, not {}; leave out --op", own.name, op.name));
        }
        sample.problem.op.clone_from(&op.name);
        sample.problem = op.complete(sample.problem).map_err(|error| error.to_string())?;
        sink.sample(op, sample)
    }
}

fn built_in(name: &str) -> &'static Op {
    builtin::op(name).expect("importers name only built-in ops")
}

/// Splits a tuner's settings: those that the op declares describe the problem, and the rest the candidate.
fn split_settings(op: &Op, kernel: &str, settings: Params) -> Result<(Problem, Candidate), String> {
    let (fields, params): (Params, Params) =
        settings.into_iter().partition(|(name, _)| op.has_dim(name) || op.has_label(name));
    let fields: Vec<_> = fields.iter().map(|(name, value)| (name.as_str(), value.to_string())).collect();
    let problem = op.problem(fields.iter().map(|(name, text)| (*name, text.as_str())));
    // As for packs, the name repeats the parameters, so that `GROUP BY candidate` alone tells candidates apart.
    let name = params.iter().fold(kernel.to_owned(), |name, (param, value)| format!("{name}:{param}={value}"));
    Ok((problem.map_err(|error| error.to_string())?, Candidate { name, params }))
}

fn setting(value: &serde_json::Value) -> ParamValue {
    match value {
        serde_json::Value::String(text) => ParamValue::parse(text),
        other => ParamValue::parse(&other.to_string()),
    }
}

fn problem(op: &str, dims: &[(&str, f64)], labels: &[(&str, &str)]) -> Problem {
    Problem {
        op: op.to_owned(),
        dims: dims.iter().map(|(name, value)| ((*name).to_owned(), *value)).collect(),
        labels: labels.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect(),
    }
}
