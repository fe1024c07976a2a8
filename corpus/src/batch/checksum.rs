//! A checksum of a file's data pages, kept in its footer as `LENGTH:HEX`: XXH3-64 of the first LENGTH bytes.

use std::cell::RefCell;
use std::hash::Hasher;
use std::io::{self, Write};
use std::rc::Rc;

use twox_hash::XxHash3_64;

use crate::parquet::ParquetBytes;

/// Passes bytes on and sums them up. Its clones are one writer, since polars keeps the one that it is given.
#[derive(Clone)]
pub(super) struct Summing<'a>(Rc<RefCell<State<'a>>>);

struct State<'a> {
    out: &'a mut dyn Write,
    hasher: XxHash3_64,
    length: u64,
    failure: Option<io::Error>,
}

impl<'a> Summing<'a> {
    pub(super) fn new(out: &'a mut dyn Write) -> Self {
        Self(Rc::new(RefCell::new(State { out, hasher: XxHash3_64::new(), length: 0, failure: None })))
    }

    pub(super) fn checksum(&self) -> String {
        let state = self.0.borrow();
        format!("{}:{:016x}", state.length, state.hasher.finish())
    }

    /// polars words a full disk as a malformed file. This gives the error as it was.
    pub(super) fn cause_of(&self, error: polars::prelude::PolarsError) -> io::Error {
        self.0.borrow_mut().failure.take().unwrap_or_else(|| io::Error::other(error))
    }
}

impl Write for Summing<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut state = self.0.borrow_mut();
        state.out.write_all(bytes).map_err(|error| state.failure.insert(error).kind())?;
        state.hasher.write(bytes);
        state.length += bytes.len() as u64;
        Ok(bytes.len())
    }

    /// The store flushes, once the file is whole.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Of the first `length` bytes, or of all if there are fewer.
pub(super) fn checksum(bytes: &ParquetBytes, length: u64) -> io::Result<String> {
    let mut nowhere = io::sink();
    let mut summing = Summing::new(&mut nowhere);
    bytes.copy_start(length, &mut summing)?;
    Ok(summing.checksum())
}
