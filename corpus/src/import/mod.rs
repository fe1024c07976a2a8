//! Users' files into one batch. One pass checks them and finds the batch's id; a second writes the rows.

mod digest;
mod survey;
mod suspects;

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;

use kernelfleet_ops::{Device, Op, Sample};

use crate::batch::BatchWriter;
use crate::catalog::{Entry, Registry};
use crate::source::Source;
use crate::table::MeasurementTable;
use crate::{BatchId, Corpus, CorpusError, InputError, Stored};
use digest::RowsDigest;
use survey::Survey;

/// What to import.
#[derive(Clone, Copy, Debug, Default)]
pub struct Import<'a> {
    pub files: &'a [PathBuf],
    pub op: Option<&'a Op>,
    /// Nominal specs to record.
    pub devices: &'a [Device],
    /// The device of rows that name none.
    pub device: Option<&'a str>,
}

/// What an import held.
#[derive(Clone, Debug, PartialEq)]
pub struct Imported {
    pub batch: BatchId,
    pub stored: Stored,
    pub samples: u64,
    /// How many of the samples are failed runs.
    pub failures: u64,
    pub ops: BTreeSet<String>,
    pub devices: BTreeSet<String>,
    pub warnings: Vec<String>,
}

/// Takes what a reader finds in a file.
trait Sink {
    /// `sample.problem` is complete under `op`. The reader adds its place in the file to an error.
    fn sample(&mut self, op: &Op, sample: Sample) -> Result<(), String>;

    /// The samples to come have these columns in `extra`.
    fn unknown_columns(&mut self, _names: &[&str]) {}
}

/// What the first pass found in all the files.
#[derive(Default)]
struct Checked {
    sources: Vec<Source>,
    entries: Vec<Entry>,
    digest: RowsDigest,
    failures: u64,
    ops: BTreeSet<String>,
    devices: BTreeSet<String>,
    warnings: Vec<String>,
}

impl Import<'_> {
    /// Stores the files as one batch, creating the corpus if need be. Bad input is found before anything is written.
    pub fn run(&self, store: &str) -> Result<Imported, CorpusError> {
        let registry = match Corpus::open(store) {
            Err(CorpusError::Missing(_)) => Registry::default(),
            corpus => corpus?.registry()?,
        };
        let Checked { sources, entries, digest, failures, ops, devices, warnings } = self.check(registry)?;
        let hex = digest.hex();
        let batch = BatchId::parse(&format!("import-{}", &hex[..32]))?;
        let corpus = Corpus::create(store)?;
        // Definitions first, so that no reader meets a sample of an unknown op.
        corpus.register(&entries)?;
        let stored = corpus.put_streamed(&batch, &hex, |writer| {
            let mut sink = Writing { writer, failure: None };
            let outcome = sources.iter().try_for_each(|source| self.read(source, &mut sink));
            outcome.map_err(|error| sink.failure.unwrap_or_else(|| io::Error::other(error)))
        })?;
        Ok(Imported { batch, stored, samples: digest.rows, failures, ops, devices, warnings })
    }

    fn check(&self, mut registry: Registry) -> Result<Checked, CorpusError> {
        let nominal: Vec<_> = self.devices.iter().cloned().map(Entry::NominalDevice).collect();
        let mut checked = Checked { entries: registry.admit(&nominal)?, ..Checked::default() };
        let mut digests = Vec::new();
        for path in self.files {
            let (source, catalog) = (Source::read(path)?, registry.catalog());
            let mut survey = Survey::new(&catalog);
            self.read(&source, &mut survey)?;
            if digests.contains(&survey.digest) {
                checked.warnings.push(source.error("left out, as an earlier file has the same rows").to_string());
                continue;
            }
            digests.push(survey.digest);
            checked.digest.add(survey.digest);
            checked.failures += survey.failures;
            checked.warnings.extend(survey.warnings().into_iter().map(|warning| source.error(warning).to_string()));
            checked.ops.extend(survey.ops.keys().cloned());
            checked.devices.extend(survey.devices.keys().cloned());
            let ops = survey.ops.into_values().map(Entry::Op);
            let entries: Vec<_> = ops.chain(survey.devices.into_values().map(Entry::ReportedDevice)).collect();
            checked.entries.extend(registry.admit(&entries)?);
            checked.sources.push(source);
        }
        if checked.sources.is_empty() {
            return Err(CorpusError::Invalid { what: "import".to_owned(), cause: "it has no files".to_owned() });
        }
        Ok(checked)
    }

    fn read(&self, source: &Source, sink: &mut dyn Sink) -> Result<(), InputError> {
        let op = self.op.ok_or_else(|| source.error("a plain table needs --op, to say what was measured"))?;
        let table = MeasurementTable::open(source, op, self.device)?;
        sink.unknown_columns(&table.unknown_columns().collect::<Vec<_>>());
        table.read(|sample| sink.sample(op, sample))
    }
}

struct Writing<'a, 'b> {
    writer: &'a mut BatchWriter<'b>,
    /// Kept apart from the reader's error, since a full disk is not the file's fault.
    failure: Option<io::Error>,
}

impl Sink for Writing<'_, '_> {
    fn sample(&mut self, _: &Op, sample: Sample) -> Result<(), String> {
        self.writer.push(sample).map_err(|error| self.failure.insert(error).to_string())
    }
}
