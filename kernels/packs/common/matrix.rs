//! Matrices within a CPU kernel's buffers, of any dtype.

use std::ops::Range;

use crate::cpu::operand::{Input, Output, Spare};

#[derive(Clone, Copy)]
pub(super) struct Matrix<'a> {
    pub values: Input<'a>,
    pub start: usize,
    /// From one stored row to the next.
    pub stride: usize,
    /// Whether each stored row is a column of the matrix.
    pub is_transposed: bool,
}

/// Part of a matrix as row-major f32.
#[derive(Clone, Copy)]
pub(super) struct Tile<'a> {
    pub values: &'a [f32],
    pub stride: usize,
}

impl<'a> Matrix<'a> {
    pub fn new(values: Input<'a>, start: usize, stride: usize) -> Self {
        Self { values, start, stride, is_transposed: false }
    }

    pub fn transposed(self) -> Self {
        Self { is_transposed: !self.is_transposed, ..self }
    }

    /// The part from this element on.
    pub fn from(self, row: usize, column: usize) -> Self {
        let (row, column) = if self.is_transposed { (column, row) } else { (row, column) };
        Self { start: self.start + row * self.stride + column, ..self }
    }

    /// Whether `tile` costs nothing.
    pub fn is_ready(self) -> bool {
        !self.is_transposed && self.values.floats().is_some()
    }

    /// The first rows and columns, copied into `spares` unless they are ready. Neither size may be zero.
    pub fn tile(self, [rows, columns]: [usize; 2], spares: &'a mut [Spare; 2]) -> Tile<'a> {
        let [spare, other] = spares;
        if !self.is_transposed {
            return self.stored_rows([rows, columns], spare);
        }
        /// Stored rows that are transposed together, to fill a cache line of each row of the tile.
        const BAND: usize = 16;
        let values = spare.take(rows * columns);
        for first in (0..columns).step_by(BAND) {
            let width = BAND.min(columns - first);
            let band = self.from(0, first).stored_rows([width, rows], other);
            for (row, values) in values.chunks_exact_mut(columns).enumerate() {
                for (column, value) in values[first..][..width].iter_mut().enumerate() {
                    *value = band.values[column * band.stride + row];
                }
            }
        }
        Tile { values, stride: columns }
    }

    fn stored_rows(self, [rows, width]: [usize; 2], spare: &'a mut Spare) -> Tile<'a> {
        if let Some(values) = self.values.floats() {
            return Tile { values: &values[span(self.start, self.stride, [rows, width])], stride: self.stride };
        }
        let values = spare.take(rows * width);
        let run = if width == self.stride { rows * width } else { width };
        for (row, values) in values.chunks_exact_mut(run).enumerate() {
            self.values.widen(self.start + row * self.stride, values);
        }
        Tile { values, stride: width }
    }
}

/// A row-major matrix to write.
pub(super) struct Target<'a> {
    pub values: Output<'a>,
    pub start: usize,
    pub stride: usize,
}

/// From the first element of a row-major matrix to its last.
pub(super) fn span(start: usize, stride: usize, [rows, columns]: [usize; 2]) -> Range<usize> {
    start..start + (rows - 1) * stride + columns
}
