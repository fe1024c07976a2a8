//! The facade over a store: batches and numbered records. Every call blocks.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use kernelfleet_ops::Sample;
use serde::{Deserialize, Serialize};

use crate::batch::{BatchFile, BatchWriter, check_sample};
use crate::paths::{self, Log};
use crate::store::{self, Store};
use crate::{BatchId, CorpusError, FORMAT_VERSION, Stored, check_version};

/// A handle on a corpus. Any number of threads and processes may read and write one at once.
#[derive(Clone, Debug)]
pub struct Corpus {
    pub(crate) store: Arc<dyn Store>,
}

/// Remembers which batches [`Corpus::new_work_ids`] has reported.
#[derive(Clone, Debug, Default)]
pub struct Cursor {
    seen: HashSet<BatchId>,
}

/// What one stored sample says about the work that produced it.
#[derive(Clone, Debug, PartialEq)]
pub struct WorkDone {
    pub work_id: String,
    pub campaign: String,
    pub unit: String,
    pub cost_us: Option<f64>,
}

/// What every JSON file of ours starts with.
#[derive(Serialize, Deserialize)]
pub(crate) struct Versioned {
    pub(crate) format_version: u64,
}

impl Cursor {
    /// Spares a reader the batch that it has just stored itself. False if the batch was reported already.
    pub fn mark_seen(&mut self, batch: &BatchId) -> bool {
        self.seen.insert(batch.clone())
    }
}

impl Corpus {
    /// Opens the corpus, creating it if there is none.
    pub fn create(store: &str) -> Result<Self, CorpusError> {
        let marker = Versioned { format_version: FORMAT_VERSION };
        store::locate(store)?.create(paths::MARKER, &mut |out| Ok(serde_json::to_writer(out, &marker)?))?;
        Self::open(store)
    }

    pub fn open(store: &str) -> Result<Self, CorpusError> {
        let corpus = Self { store: store::locate(store)? };
        let marker = corpus.store.get(paths::MARKER)?.ok_or_else(|| CorpusError::Missing(store.to_owned()))?;
        corpus.parse::<Versioned>(paths::MARKER, &marker)?;
        Ok(corpus)
    }

    /// Stores a batch once. When this returns `Ok`, the batch survives a crash or a power cut.
    ///
    /// `digest` identifies the contents: the same id with another digest is a conflict.
    pub fn put_batch(&self, id: &BatchId, digest: &str, samples: &[Sample]) -> Result<Stored, CorpusError> {
        let invalid = |cause| CorpusError::Invalid { what: format!("batch {id}"), cause };
        if samples.is_empty() {
            return Err(invalid("it has no samples".to_owned()));
        }
        for (index, sample) in samples.iter().enumerate() {
            check_sample(sample).map_err(|cause| invalid(format!("sample {}: {cause}", index + 1)))?;
        }
        self.put_streamed(id, digest, |writer| samples.iter().try_for_each(|sample| writer.push(sample.clone())))
    }

    /// `fill` must push only samples that have been checked.
    pub(crate) fn put_streamed(
        &self,
        id: &BatchId,
        digest: &str,
        fill: impl Fn(&mut BatchWriter<'_>) -> io::Result<()>,
    ) -> Result<Stored, CorpusError> {
        let key = paths::batch(id);
        let stored = self.store.create(&key, &mut |out| {
            let mut writer = BatchWriter::new(out, id, digest)?;
            fill(&mut writer)?;
            writer.finish()
        })?;
        if stored == Stored::Already {
            let found = BatchFile::open(&*self.store, &key)?.digest().to_owned();
            if found != digest {
                return Err(CorpusError::Conflict { batch: id.to_string(), stored: found, offered: digest.to_owned() });
            }
        }
        Ok(stored)
    }

    /// Visits every sample as it was stored, in no promised order, holding one row group at a time.
    pub fn scan(&self, mut visit: impl FnMut(Sample)) -> Result<(), CorpusError> {
        self.batches()?.iter().try_for_each(|(_, key)| BatchFile::open(&*self.store, key)?.scan(None, &mut visit))
    }

    /// One entry for each sample that has a work id, in the batches that `cursor` has not seen.
    ///
    /// After an error, the cursor is where it was.
    pub fn new_work_ids(&self, cursor: &mut Cursor) -> Result<Vec<WorkDone>, CorpusError> {
        let mut batches = self.batches()?;
        batches.retain(|(id, _)| !cursor.seen.contains(id));
        let mut found = Vec::new();
        let mut visit = |Sample { work_id, campaign, unit, cost_us, .. }| {
            if !work_id.is_empty() {
                found.push(WorkDone { work_id, campaign, unit, cost_us });
            }
        };
        for (_, key) in &batches {
            BatchFile::open(&*self.store, key)?.scan(Some(&["work_id", "campaign", "unit", "cost_us"]), &mut visit)?;
        }
        cursor.seen.extend(batches.into_iter().map(|(id, _)| id));
        Ok(found)
    }

    /// Durably adds a record to a log, and returns its number. Numbers start at 0 and have no gaps.
    pub fn append_record(&self, log: &str, bytes: &[u8]) -> Result<u64, CorpusError> {
        let log = Log::named(log)?;
        let mut number = self.store.list(log.folder())?.iter().filter_map(|key| log.number_at(key)).max().unwrap_or(0);
        while self.store.create(&log.record(number), &mut |out| out.write_all(bytes))? == Stored::Already {
            number += 1;
        }
        Ok(number)
    }

    /// The records numbered `from` and above, in order.
    pub fn records(&self, log: &str, from: u64) -> Result<Vec<(u64, Vec<u8>)>, CorpusError> {
        self.read_log(&Log::named(log)?, from)
    }

    pub(crate) fn read_log(&self, log: &Log, from: u64) -> Result<Vec<(u64, Vec<u8>)>, CorpusError> {
        let read = |number| Ok(self.store.get(&log.record(number))?.map(|bytes| (number, bytes)));
        (from..u64::MAX).map_while(|number| read(number).transpose()).collect()
    }

    /// Checks the version first: a newer file need not parse.
    pub(crate) fn parse<'a, T: Deserialize<'a>>(&self, key: &str, bytes: &'a [u8]) -> Result<T, CorpusError> {
        let place = self.store.place(key);
        let damaged =
            |error: serde_json::Error| CorpusError::Damaged { place: place.clone(), cause: error.to_string() };
        check_version(serde_json::from_slice::<Versioned>(bytes).map_err(damaged)?.format_version, &place)?;
        serde_json::from_slice(bytes).map_err(damaged)
    }

    pub(crate) fn batches(&self) -> Result<Vec<(BatchId, String)>, CorpusError> {
        Ok(self.store.list(paths::SAMPLES)?.into_iter().filter_map(|key| Some((paths::batch_at(&key)?, key))).collect())
    }
}
