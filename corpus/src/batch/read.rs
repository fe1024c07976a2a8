use kernelfleet_ops::Sample;
use polars_arrow::array::{Array, PrimitiveArray, Utf8ViewArray};
use polars_parquet::read::RowGroupMetadata;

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
        for group in self.file.groups() {
            let damaged = |cause| CorpusError::Damaged { place: self.place.clone(), cause };
            self.decode(group, only).map_err(damaged)?.into_iter().for_each(&mut *visit);
        }
        Ok(())
    }

    fn decode(&self, group: &RowGroupMetadata, only: Option<&[&str]>) -> Result<Vec<Sample>, String> {
        let mut samples = Vec::new();
        for (name, field) in COLUMNS.iter().filter(|(name, _)| only.is_none_or(|only| only.contains(name))) {
            let arrays = self.file.column(group, name)?;
            // Only now is the footer's row count known to be true.
            samples.resize_with(group.num_rows(), Sample::default);
            let mut start = 0;
            for array in arrays {
                fill(&mut samples[start..], &*array, field).map_err(|cause| format!("column `{name}`: {cause}"))?;
                start += array.len();
            }
        }
        Ok(samples)
    }
}

fn fill(samples: &mut [Sample], array: &dyn Array, field: &Field) -> Result<(), String> {
    if array.null_count() == array.len() {
        return Ok(());
    }
    let samples = samples.iter_mut();
    match field {
        Field::Text(_, set) => {
            let texts = typed::<Utf8ViewArray>(array)?.values_iter();
            samples.zip(texts).try_for_each(|(sample, text)| set(sample, text))?;
        }
        Field::Real(_, set) => {
            let rows = samples.zip(typed::<PrimitiveArray<f64>>(array)?);
            rows.for_each(|(sample, value)| value.into_iter().for_each(|value| set(sample, *value)));
        }
        Field::Whole(_, set) => {
            let rows = samples.zip(typed::<PrimitiveArray<i64>>(array)?);
            rows.for_each(|(sample, value)| value.into_iter().for_each(|value| set(sample, *value)));
        }
    }
    Ok(())
}

fn typed<T: 'static>(array: &dyn Array) -> Result<&T, String> {
    array.as_any().downcast_ref().ok_or_else(|| format!("unexpected type {:?}", array.dtype()))
}
