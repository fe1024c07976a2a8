//! Where a corpus keeps its bytes. The operations are those that an object store has too.

mod folder;

use std::fmt::Debug;
use std::io::{self, Write};
use std::sync::Arc;

use crate::CorpusError;
use crate::parquet::ParquetBytes;

/// Whether a write added anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stored {
    New,
    Already,
}

pub(crate) type Fill<'a> = &'a mut dyn FnMut(&mut dyn Write) -> io::Result<()>;

/// Immutable objects under `/`-separated keys.
pub(crate) trait Store: Debug + Send + Sync {
    /// Creates the object unless it exists. Readers see all of it or none.
    /// Once this returns, either way, the object survives a crash or a power cut.
    fn create(&self, key: &str, fill: Fill<'_>) -> Result<Stored, CorpusError>;

    fn get(&self, key: &str) -> Result<Option<Vec<u8>>, CorpusError>;

    /// An object that may be too large to hold in memory.
    fn get_parquet(&self, key: &str) -> Result<ParquetBytes, CorpusError>;

    /// The keys below `prefix`, at any depth, sorted.
    fn list(&self, prefix: &str) -> Result<Vec<String>, CorpusError>;

    /// The object's name in messages.
    fn place(&self, key: &str) -> String;
}

/// Touches nothing.
pub(crate) fn locate(store: &str) -> Result<Arc<dyn Store>, CorpusError> {
    let cause = match store.split_once("://") {
        Some((scheme, _)) if scheme.eq_ignore_ascii_case("s3") => "S3 stores are not supported yet; use a folder",
        Some(_) => "a store is a folder, not a URL",
        None if store.is_empty() => "the name is empty",
        None if std::path::Path::new(store).is_file() => "it is a file, not a folder",
        None => return Ok(Arc::new(folder::Folder::new(store.into()))),
    };
    Err(CorpusError::BadStore { store: store.to_owned(), cause })
}
