//! Users' files into one batch. One pass checks them and finds the batch's id; a second writes the rows.

mod digest;
mod format;
mod spellings;
mod survey;
mod suspects;
mod tools;

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;

use kernelfleet_ops::{Catalog, Device, Op, Sample};

use crate::batch::BatchWriter;
use crate::catalog::{Entry, Registry};
use crate::source::Source;
use crate::table::MeasurementTable;
use crate::{BatchId, Corpus, CorpusError, InputError, Stored};
use digest::RowsDigest;
pub use format::Format;
use survey::Survey;
use tools::Context;

/// What to import.
#[derive(Clone, Copy, Debug, Default)]
pub struct Import<'a> {
    pub files: &'a [PathBuf],
    pub op: Option<&'a Op>,
    /// Nominal specs to record.
    pub devices: &'a [Device],
    /// The device of rows that name none.
    pub device: Option<&'a str>,
    /// Detected for each file where absent.
    pub format: Option<Format>,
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

    /// Specs that the file gives, ahead of the device's samples.
    fn device(&mut self, _device: Device) {}

    fn note(&mut self, _warning: String) {}

    /// The samples to come have columns in `extra` that might tell them apart.
    fn watch_extra(&mut self) {}
}

/// Everything that reading a file depends on, so that both passes find the same samples.
struct File {
    source: Source,
    format: Format,
    catalog: Catalog,
}

/// What the first pass found in all the files.
#[derive(Default)]
struct Checked {
    files: Vec<File>,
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
        let registry = Registry::of(store)?;
        let Checked { files, entries, digest, failures, ops, devices, warnings } = self.check(registry)?;
        let hex = digest.hex();
        let batch = BatchId::parse(&format!("import-{}", &hex[..32]))?;
        let corpus = Corpus::create(store)?;
        // Definitions first, so that no reader meets a sample of an unknown op.
        corpus.register(&entries)?;
        let stored = corpus.put_streamed(&batch, &hex, |writer| {
            let mut sink = Writing { writer, failure: None };
            let outcome = files.iter().try_for_each(|file| self.read(file, &mut sink));
            outcome.map_err(|error| sink.failure.unwrap_or_else(|| io::Error::other(error)))
        })?;
        Ok(Imported { batch, stored, samples: digest.rows, failures, ops, devices, warnings })
    }

    fn check(&self, mut registry: Registry) -> Result<Checked, CorpusError> {
        let nominal: Vec<_> = self.devices.iter().cloned().map(Entry::NominalDevice).collect();
        let mut checked = Checked { entries: registry.admit(&nominal)?, ..Checked::default() };
        let mut digests = Vec::new();
        for path in self.files {
            let source = Source::read(path)?;
            if source.is_blank() {
                return Err(source.error("the file is empty").into());
            }
            let format = self.format.unwrap_or_else(|| Format::detect(&source));
            let file = File { source, format, catalog: registry.catalog() };
            let (source, mut survey) = (&file.source, Survey::new(&file.catalog));
            self.read(&file, &mut survey)?;
            if survey.digest.rows == 0 {
                return Err(source.error("the file has no measurements").into());
            }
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
            checked.entries.extend(registry.admit(&entries).map_err(|clash| source.error(clash))?);
            checked.files.push(file);
        }
        if checked.files.is_empty() {
            return Err(CorpusError::Invalid { what: "import".to_owned(), cause: "it has no files".to_owned() });
        }
        Ok(checked)
    }

    fn read(&self, file: &File, sink: &mut dyn Sink) -> Result<(), InputError> {
        let (source, context) = (&file.source, Context { op: self.op, device: self.device, catalog: &file.catalog });
        match file.format {
            Format::Table => self.read_table(source, sink),
            Format::Aiconfigurator => tools::aiconfigurator::read(source, &context, sink),
            Format::Cutlass => tools::cutlass::read(source, &context, sink),
            Format::KernelTuner => tools::kernel_tuner::read(source, &context, sink),
            Format::LlamaBench => tools::llama_bench::read(source, &context, sink),
            Format::Nvbench => tools::nvbench::read(source, &context, sink),
            Format::T4 => tools::t4::read(source, &context, sink),
        }
    }

    fn read_table(&self, source: &Source, sink: &mut dyn Sink) -> Result<(), InputError> {
        let tools = Format::NAMES[1..].join(", ");
        let no_op =
            || source.error(format!("this is not the output of a known tool ({tools}); a plain table needs --op"));
        let op = self.op.ok_or_else(no_op)?;
        let table = MeasurementTable::open(source, op, self.device)?;
        let unknown: Vec<_> = table.unknown_columns().collect();
        if !unknown.is_empty() {
            sink.note(format!("kept in `extra`, but not used in training: `{}`", unknown.join("`, `")));
            sink.watch_extra();
        }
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
