//! Reads Parquet files one row group at a time.

use std::cell::Cell;
use std::fs::File;
use std::io::Cursor;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Once};

use polars::io::mmap::MmapBytesReader;
use polars::prelude::{DataFrame, FileMetadata, ParallelStrategy, ParquetReader, PolarsResult, SerReader};

pub(crate) enum ParquetBytes {
    File(File),
    Memory(Arc<Vec<u8>>),
}

pub(crate) struct ParquetFile {
    bytes: ParquetBytes,
    metadata: Arc<FileMetadata>,
    footer: Vec<(String, String)>,
}

impl ParquetBytes {
    fn reader(&self) -> PolarsResult<ParquetReader<Box<dyn MmapBytesReader + '_>>> {
        let bytes: Box<dyn MmapBytesReader> = match self {
            Self::File(file) => Box::new(file.try_clone()?),
            Self::Memory(bytes) => Box::new(Cursor::new(bytes.as_slice())),
        };
        Ok(ParquetReader::new(bytes).read_parallel(ParallelStrategy::None))
    }
}

impl ParquetFile {
    pub(crate) fn open(bytes: ParquetBytes) -> Result<Self, String> {
        let mut metadata = guarded(|| Ok(FileMetadata::clone(bytes.reader()?.get_metadata()?)))?;
        // Without the writer's Arrow schema, categories and enums read as the plain strings that they are.
        let footer = metadata.key_value_metadata.take().into_iter().flatten();
        let footer = footer.filter_map(|entry| Some((entry.key, entry.value?))).collect();
        Ok(Self { bytes, metadata: Arc::new(metadata), footer })
    }

    pub(crate) fn footer(&self, key: &str) -> Option<&str> {
        self.footer.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    pub(crate) fn metadata(&self) -> &FileMetadata {
        &self.metadata
    }

    /// Decodes the named columns, or all, a row group at each step.
    pub(crate) fn groups(&self, columns: Option<&[&str]>) -> impl Iterator<Item = Result<DataFrame, String>> {
        let mut start = 0;
        self.metadata.row_groups.iter().map(move |group| {
            let slice = (start, group.num_rows());
            start += group.num_rows();
            guarded(|| {
                let mut reader = self.bytes.reader()?;
                reader.set_metadata(self.metadata.clone());
                let columns = columns.map(|names| names.iter().map(|name| (*name).to_owned()).collect());
                reader.with_columns(columns).with_slice(Some(slice)).finish()
            })
        })
    }
}

/// polars panics on some damaged files. Turns that into an error, and keeps the panic's report off the terminal.
fn guarded<T>(decode: impl FnOnce() -> PolarsResult<T>) -> Result<T, String> {
    thread_local!(static DECODING: Cell<bool> = const { Cell::new(false) });
    static QUIET_HOOK: Once = Once::new();
    QUIET_HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !DECODING.get() {
                report(info);
            }
        }));
    });
    DECODING.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(decode));
    DECODING.set(false);
    match outcome {
        Ok(decoded) => decoded.map_err(|error| format!("not readable as Parquet ({error})")),
        Err(_) => Err("not readable as Parquet (damaged, or with a column type that is not supported)".to_owned()),
    }
}
