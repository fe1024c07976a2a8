use std::fmt;
use std::path::{Path, PathBuf};

use kernelfleet_ops::{OpError, printable};

use crate::FORMAT_VERSION;

#[derive(Debug, thiserror::Error)]
pub enum CorpusError {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error(transparent)]
    Op(#[from] OpError),
    #[error("cannot use `{store}` as a corpus: {cause}")]
    BadStore { store: String, cause: String },
    #[error("there is no corpus at `{0}`; `kernelfleet import` and `kernelfleet run` create one")]
    Missing(String),
    #[error("{place} has format version {found}, but this kernelfleet reads up to {FORMAT_VERSION}: upgrade it")]
    NewerVersion { place: String, found: u64 },
    #[error("`{name}` is not a valid {kind}: use 1 to 128 of a-z, 0-9, `-` and `_`, and start with a letter or digit")]
    BadName { kind: &'static str, name: String },
    #[error("invalid {what}: {cause}")]
    Invalid { what: String, cause: String },
    #[error("batch {batch} is already stored with other contents (digest {stored}, not {offered})")]
    Conflict { batch: String, stored: String, offered: String },
    #[error("{place} is damaged: {cause}")]
    Damaged { place: String, cause: String },
    #[error("cannot {action} {place}: {cause}")]
    Io { action: &'static str, place: String, cause: std::io::Error },
}

impl CorpusError {
    /// Whether the request is at fault, so that repeating it cannot help.
    pub fn is_bad_input(&self) -> bool {
        !matches!(self, Self::Damaged { .. } | Self::Io { .. })
    }
}

/// A fault in a user's file.
#[derive(Debug, thiserror::Error)]
pub struct InputError {
    file: PathBuf,
    place: Option<String>,
    pub(crate) cause: String,
    /// Where the rows that were read are a later piece of the file.
    pub(crate) rows_before: usize,
}

impl InputError {
    pub(crate) fn new(file: &Path, cause: impl fmt::Display) -> Self {
        Self { file: file.to_owned(), place: None, cause: cause.to_string(), rows_before: 0 }
    }

    /// `place` is a row, or an entry of a file that has no rows.
    pub(crate) fn at(self, place: impl fmt::Display) -> Self {
        Self { place: Some(place.to_string()), ..self }
    }

    pub(crate) fn at_row(self, row: usize) -> Self {
        let row = self.rows_before + row;
        self.at(format_args!("row {row}"))
    }
}

impl fmt::Display for InputError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// Enough for any cause, while a huge offending value cannot flood the terminal.
        const MAX_CHARACTERS: usize = 1000;
        let place = self.place.as_ref().map(|place| format!(", {place}")).unwrap_or_default();
        let message = format!("{}{place}: {}", self.file.display(), self.cause);
        formatter.write_str(&printable(&message, MAX_CHARACTERS))
    }
}
