//! How much of a problem was measured, and so what its rows can be trusted to say.

use super::Row;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Coverage {
    /// Swept, whatever a model thought of it. Only these are a fair test of a weight file.
    Audit,
    /// Every candidate was timed, so the best is known. But it was picked out, perhaps for being hard or cheap.
    Complete,
    /// A candidate that nobody timed may be the best.
    Partial,
}

impl Coverage {
    /// Of the rows of one problem in one context.
    pub fn of(rows: &[Row]) -> Self {
        match rows.iter().map(|row| row.chosen_from as usize).max().unwrap_or(0) {
            0 => Self::Audit,
            runnable if rows.len() >= runnable => Self::Complete,
            _ => Self::Partial,
        }
    }
}
