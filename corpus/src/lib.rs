//! The corpus: samples as immutable Parquet files, what is known about their ops and devices, and the readers
//! that bring users' files in.
//!
//! This crate is internal to kernelfleet and makes no promise of stability. The files that it writes do.

mod batch;
mod catalog;
mod corpus;
mod error;
mod export;
mod import;
mod parquet;
mod paths;
mod reserved;
mod source;
mod store;
mod table;
#[cfg(test)]
mod tests;
mod time;

pub use corpus::{Corpus, Cursor, WorkDone};
pub use error::{CorpusError, InputError};
pub use export::Export;
pub use import::{Format, Import, Imported};
pub use paths::BatchId;
pub use reserved::is_reserved_op;
pub use source::read_op;
pub use store::Stored;
pub use table::{Query, QueryTable, csv_text, read_devices, read_measurements, read_problems, read_queries};

/// Of the marker, of each catalog record and of each batch's footer.
const FORMAT_VERSION: u64 = 1;

fn check_version(found: u64, place: &str) -> Result<(), CorpusError> {
    if found > FORMAT_VERSION { Err(CorpusError::NewerVersion { place: place.to_owned(), found }) } else { Ok(()) }
}
