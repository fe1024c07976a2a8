use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufWriter, Write};

use kernelfleet_corpus::{Corpus, Export, csv_text};
use kernelfleet_ops::{Catalog, ParamValue, Sample, Status};
use serde::Serialize;

use crate::failure::{Failure, Outcome};
use crate::inputs::OrCorpusFailure;
use crate::output::{TextTable, print_json};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Count the samples of each op on each device
    Stats {
        /// The corpus folder
        #[arg(long, value_name = "STORE")]
        corpus: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print one op's samples as a CSV table that `import` reads
    Export {
        /// The corpus folder
        #[arg(long, value_name = "STORE")]
        corpus: String,
        /// An op that the corpus holds
        #[arg(long, value_name = "NAME")]
        op: String,
        /// Print a JSON array of objects
        #[arg(long)]
        json: bool,
    },
}

impl Args {
    pub fn run(self) -> Outcome {
        let (Action::Stats { corpus, .. } | Action::Export { corpus, .. }) = &self.action;
        let corpus = Corpus::open(corpus).or_corpus_failure()?;
        let catalog = corpus.catalog().or_corpus_failure()?;
        match self.action {
            Action::Stats { json: true, .. } => Ok(print_json(&stats(&corpus, &catalog)?)?),
            Action::Stats { json: false, .. } => print_stats(&stats(&corpus, &catalog)?),
            Action::Export { op, json, .. } => {
                let op = catalog.ops.get(&op).ok_or_else(|| {
                    let held = Vec::from_iter(catalog.ops.keys().cloned()).join(", ");
                    Failure::bad_input(format!("the corpus has no op `{op}`; it has: {held}"))
                })?;
                let export = corpus.export(op).or_corpus_failure()?;
                if json { export_json(&export) } else { export_csv(&export) }
            }
        }
    }
}

/// The samples of one op on one device.
#[derive(Default, Serialize)]
struct Stats {
    op: String,
    device: String,
    samples: u64,
    failed: u64,
    flagged: u64,
    problems: usize,
    candidates: usize,
    stacks: BTreeSet<String>,
    methods: BTreeSet<String>,
    min_time_us: Option<f64>,
    max_time_us: Option<f64>,
}

fn stats(corpus: &Corpus, catalog: &Catalog) -> Outcome<Vec<Stats>> {
    let mut groups = BTreeMap::<_, (Stats, HashSet<u64>, HashSet<u64>)>::new();
    let hasher = RandomState::new();
    let count = |Sample { problem, candidate, device, status, flags, stack, method, time_us, .. }| {
        let device = catalog.device(&device).map_or(device, |known| known.name.clone());
        let (stats, problems, candidates) = groups.entry((problem.op.clone(), device)).or_default();
        stats.samples += 1;
        stats.failed += u64::from(status != Status::Ok);
        stats.flagged += u64::from(!flags.is_empty());
        let op = catalog.ops.get(&problem.op);
        problems.insert(op.map_or_else(|| hasher.hash_one(problem.to_string()), |op| op.problem_hash(&problem)));
        candidates.insert(hasher.hash_one(candidate));
        stats.stacks.insert(stack);
        stats.methods.insert(method);
        stats.min_time_us = stats.min_time_us.into_iter().chain(time_us).reduce(f64::min);
        stats.max_time_us = stats.max_time_us.into_iter().chain(time_us).reduce(f64::max);
    };
    corpus.scan(count).or_corpus_failure()?;
    let rows = groups.into_iter().map(|((op, device), (stats, problems, candidates))| Stats {
        op,
        device,
        problems: problems.len(),
        candidates: candidates.len(),
        ..stats
    });
    Ok(rows.collect())
}

fn print_stats(rows: &[Stats]) -> Outcome {
    let counts = ["samples", "failed", "flagged", "problems", "candidates", "stacks", "methods"];
    let mut table = TextTable::new(&[["op", "device"].as_slice(), &counts, &["min_us", "max_us"]].concat());
    for row in rows {
        let names = [row.op.clone(), row.device.clone()];
        let samples = [row.samples, row.failed, row.flagged].map(|count| count.to_string());
        let kinds = [row.problems, row.candidates, row.stacks.len(), row.methods.len()].map(|count| count.to_string());
        let times = [row.min_time_us, row.max_time_us].map(|time| time.map_or("-".into(), |time| format!("{time:.2}")));
        table.row(names.into_iter().chain(samples).chain(kinds).chain(times));
    }
    Ok(table.print()?)
}

fn export_csv(export: &Export<'_>) -> Outcome {
    // As an I/O error, a closed pipe is recognised as no failure.
    let unwrapped = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    };
    let text = |cell: &Option<ParamValue>| match cell {
        Some(ParamValue::Text(text)) => csv_text(text).into_owned(),
        Some(number) => number.to_string(),
        None => String::new(),
    };
    let mut out = csv::Writer::from_writer(io::stdout().lock());
    out.write_record(export.columns()).map_err(unwrapped)?;
    export.rows(|cells| out.write_record(cells.iter().map(text)).map_err(unwrapped)).or_corpus_failure()??;
    Ok(out.flush()?)
}

/// One object a line, written as it is read: an export may be larger than memory.
fn export_json(export: &Export<'_>) -> Outcome {
    let (mut out, mut separator) = (BufWriter::new(io::stdout().lock()), "");
    write!(out, "[")?;
    let write_row = |cells: &[Option<ParamValue>]| {
        let object = serde_json::to_string(&export.columns().zip(cells).collect::<BTreeMap<_, _>>())?;
        write!(out, "{}\n{object}", std::mem::replace(&mut separator, ","))
    };
    export.rows(write_row).or_corpus_failure()??;
    writeln!(out, "\n]")?;
    Ok(out.flush()?)
}
