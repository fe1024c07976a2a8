//! One op's samples as a measurement table, which `import` reads back as the same samples.

use std::collections::BTreeSet;

use chrono::{DateTime, SecondsFormat};
use kernelfleet_ops::{Op, ParamValue, Sample};

use crate::batch::{BatchFile, Field, table_columns};
use crate::{Corpus, CorpusError};

/// The samples of one op in the batches that were there when the export began.
pub struct Export<'a> {
    corpus: &'a Corpus,
    op: &'a Op,
    batches: Vec<String>,
    columns: Vec<(String, Column)>,
}

enum Column {
    Device,
    Dim(String),
    Label(String),
    Candidate,
    Param(String),
    Time,
    Status,
    Stored(&'static Field),
    MeasuredAt,
}

impl Corpus {
    /// Leaves out the optional columns that no sample fills.
    pub fn export<'a>(&'a self, op: &'a Op) -> Result<Export<'a>, CorpusError> {
        let batches = self.batches()?.into_iter().map(|(_, key)| key).collect();
        let mut export = Export { corpus: self, op, batches, columns: Vec::new() };
        let stored = table_columns().map(|(name, field)| (*name, Column::Stored(field)));
        let optional = [("candidate", Column::Candidate), ("status", Column::Status)].into_iter().chain(stored);
        let optional = optional.chain([("measured_at", Column::MeasuredAt)]);
        let optional: Vec<_> = optional.filter(|(name, _)| !op.has_dim(name) && !op.has_label(name)).collect();
        let unfilled: Vec<_> = optional.iter().map(|(_, column)| column.cell(&Sample::default())).collect();
        let (mut is_filled, mut params) = (vec![false; optional.len()], BTreeSet::new());
        export.scan(&mut |sample| {
            for (((_, column), unfilled), is_filled) in optional.iter().zip(&unfilled).zip(&mut is_filled) {
                *is_filled = *is_filled || column.cell(&sample) != *unfilled;
            }
            params.extend(sample.candidate.params.into_keys());
        })?;
        let filled = optional.into_iter().zip(is_filled).filter(|(_, is_filled)| *is_filled);
        let filled = filled.map(|((name, column), _)| (name.to_owned(), column));
        let (candidate, rest): (Vec<_>, Vec<_>) = filled.partition(|(_, column)| matches!(column, Column::Candidate));
        export.columns.push(("device".to_owned(), Column::Device));
        export.columns.extend(op.dims.iter().map(|name| (name.clone(), Column::Dim(name.clone()))));
        export.columns.extend(op.labels.iter().map(|name| (name.clone(), Column::Label(name.clone()))));
        export.columns.extend(candidate);
        export.columns.extend(params.into_iter().map(|name| (format!("param_{name}"), Column::Param(name))));
        export.columns.push(("time_us".to_owned(), Column::Time));
        export.columns.extend(rest);
        Ok(export)
    }
}

impl Export<'_> {
    pub fn columns(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|(name, _)| name.as_str())
    }

    /// Visits each row's cells, until `visit` fails. `None` is an empty cell.
    pub fn rows<E>(
        &self,
        mut visit: impl FnMut(&[Option<ParamValue>]) -> Result<(), E>,
    ) -> Result<Result<(), E>, CorpusError> {
        let mut outcome = Ok(());
        self.scan(&mut |mut sample| {
            if outcome.is_ok() {
                // A problem stored under an earlier definition gains the defaults of this one.
                sample.problem = self.op.complete(sample.problem.clone()).unwrap_or(sample.problem);
                outcome = visit(&self.columns.iter().map(|(_, column)| column.cell(&sample)).collect::<Vec<_>>());
            }
        })?;
        Ok(outcome)
    }

    fn scan(&self, visit: &mut dyn FnMut(Sample)) -> Result<(), CorpusError> {
        for key in &self.batches {
            BatchFile::open(&*self.corpus.store, key)?.scan(None, &mut |sample| {
                if sample.problem.op == self.op.name {
                    visit(sample);
                }
            })?;
        }
        Ok(())
    }
}

impl Column {
    fn cell(&self, sample: &Sample) -> Option<ParamValue> {
        let text = |text: &str| (!text.is_empty()).then(|| ParamValue::Text(text.to_owned()));
        match self {
            Self::Device => text(&sample.device),
            Self::Dim(name) => sample.problem.dims.get(name).copied().map(ParamValue::Number),
            Self::Label(name) => text(sample.problem.labels.get(name)?),
            Self::Candidate => text(&sample.candidate.name),
            Self::Param(name) => sample.candidate.params.get(name).cloned(),
            Self::Time => sample.time_us.map(ParamValue::Number),
            Self::Status => text(sample.status.as_str()),
            Self::Stored(Field::Text(get, _)) => {
                let mut bytes = Vec::new();
                get(sample, &mut bytes);
                text(&String::from_utf8_lossy(&bytes))
            }
            Self::Stored(Field::Real(get, _)) => get(sample).map(ParamValue::Number),
            Self::Stored(Field::Whole(get, _)) => get(sample).map(|count| ParamValue::Number(count as f64)),
            Self::MeasuredAt => {
                let moment = DateTime::from_timestamp_micros(sample.measured_at_us?)?;
                text(&moment.to_rfc3339_opts(SecondsFormat::AutoSi, true))
            }
        }
    }
}
