//! One batch of samples as one Parquet file.

mod check;
mod columns;
mod read;
mod write;

pub(crate) use check::check_sample;
pub(crate) use columns::{COLUMNS, Field, table_columns};
pub(crate) use read::BatchFile;
pub(crate) use write::BatchWriter;

const VERSION_KEY: &str = "kernelfleet.format_version";
const DIGEST_KEY: &str = "kernelfleet.digest";
