use kernelfleet_ops::Sample;
use polars::prelude::{Column, DataFrame, PolarsError, PolarsResult};

use super::columns::{COLUMNS, Field};
use super::{DIGEST_KEY, VERSION_KEY};
use crate::parquet::ParquetFile;
use crate::store::Store;
use crate::{CorpusError, check_version};

/// A stored batch whose footer has been read and checked.
pub(crate) struct BatchFile {
    file: ParquetFile,
    place: String,
}

impl BatchFile {
    pub(crate) fn open(store: &dyn Store, key: &str) -> Result<Self, CorpusError> {
        let place = store.place(key);
        let damaged = |cause| CorpusError::Damaged { place: place.clone(), cause };
        let file = ParquetFile::open(store.get_parquet(key)?).map_err(damaged)?;
        let version = file.footer(VERSION_KEY).and_then(|text| text.parse().ok());
        check_version(version.ok_or_else(|| damaged(format!("its footer has no `{VERSION_KEY}`")))?, &place)?;
        Ok(Self { file, place })
    }

    pub(crate) fn digest(&self) -> &str {
        self.file.footer(DIGEST_KEY).unwrap_or_default()
    }

    /// Where `only` names columns, the other fields of each sample keep their defaults.
    pub(crate) fn scan(&self, only: Option<&[&str]>, visit: &mut dyn FnMut(Sample)) -> Result<(), CorpusError> {
        let wanted = |name: &str| only.is_none_or(|only| only.contains(&name));
        let names: Vec<&str> = COLUMNS.iter().map(|(name, _)| *name).filter(|name| wanted(name)).collect();
        for frame in self.file.groups(Some(&names)) {
            let samples = frame.and_then(|frame| decode(&frame, wanted).map_err(|error| error.to_string()));
            let samples = samples.map_err(|cause| CorpusError::Damaged { place: self.place.clone(), cause })?;
            samples.into_iter().for_each(&mut *visit);
        }
        Ok(())
    }
}

fn decode(frame: &DataFrame, wanted: impl Fn(&str) -> bool) -> PolarsResult<Vec<Sample>> {
    let mut samples = vec![Sample::default(); frame.height()];
    for (name, field) in COLUMNS.iter().filter(|(name, _)| wanted(name)) {
        fill(&mut samples, frame.column(name)?, field)?;
    }
    Ok(samples)
}

fn fill(samples: &mut [Sample], column: &Column, field: &Field) -> PolarsResult<()> {
    if column.null_count() == samples.len() {
        return Ok(());
    }
    match field {
        Field::Text(_, set) => {
            for (sample, text) in samples.iter_mut().zip(column.str()?.downcast_iter().flat_map(|a| a.values_iter())) {
                set(sample, text).map_err(|cause| PolarsError::ComputeError(cause.into()))?;
            }
        }
        Field::Real(_, set) => {
            let rows = samples.iter_mut().zip(column.f64()?.downcast_iter().flatten());
            rows.for_each(|(sample, value)| value.into_iter().for_each(|value| set(sample, *value)));
        }
        Field::Whole(_, set) => {
            let rows = samples.iter_mut().zip(column.i64()?.downcast_iter().flatten());
            rows.for_each(|(sample, value)| value.into_iter().for_each(|value| set(sample, *value)));
        }
    }
    Ok(())
}
