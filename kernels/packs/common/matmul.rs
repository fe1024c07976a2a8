//! What the CPU's matmul packs share: their arguments, the division of work among threads, and the reference.

use crate::cpu::executable::Call;
use crate::cpu::lanes::vectorised;
use crate::cpu::matrix::{Matrix, Target};
use crate::cpu::operand::{Input, Output};
use crate::cpu::product::{Multiplier, Workspace};
use crate::cpu::threads;

/// Threads get 64 bytes of a row of f32 at a time, so that they seldom write to the same cache line.
const COLUMN_GRAIN: usize = 16;

/// The inputs of a batch of products.
pub(super) struct Factors<'a> {
    pub buffers: [Input<'a>; 2],
    pub is_transposed: [bool; 2],
    /// m, n, k and batch.
    pub sizes: [usize; 4],
}

impl<'a> Factors<'a> {
    /// With the output.
    pub fn of(call: Call<'a>) -> (Self, Output<'a>) {
        let (layout, sizes, (buffers, [c])) = (call.label("layout"), call.sizes(), call.buffers());
        let is_transposed = [layout.starts_with('t'), layout.ends_with('t')];
        (Self { buffers, is_transposed, sizes }, c)
    }

    fn matrices(&self, item: usize) -> [Matrix<'a>; 2] {
        let [m, n, k, _] = self.sizes;
        [(0, m, k), (1, k, n)].map(|(side, rows, columns)| {
            let (values, is_transposed) = (self.buffers[side], self.is_transposed[side]);
            let stride = if is_transposed { rows } else { columns };
            Matrix { values, start: item * rows * columns, stride, is_transposed }
        })
    }
}

pub(super) fn run(call: Call<'_>, multiplier: Multiplier, threads: usize) {
    let (factors, c) = Factors::of(call);
    let [m, n, k, batch] = factors.sizes;
    // Cutting the longer side means that threads share the smaller input.
    let [height, width] = match threads.div_ceil(batch) {
        1 => [m, n],
        parts if m >= n => [m.div_ceil(parts), n],
        parts => [m, n.div_ceil(parts).next_multiple_of(COLUMN_GRAIN)],
    };
    let pieces_each = m.div_ceil(height) * n.div_ceil(width);
    threads::split(threads, batch * pieces_each, [], |pieces, []| {
        let mut room = Workspace::default();
        for piece in pieces {
            let (item, part) = (piece / pieces_each, piece % pieces_each);
            let [row, column] = if m >= n { [part * height, 0] } else { [0, part * width] };
            let [a, b] = factors.matrices(item);
            // SAFETY: pieces cover different elements, and each goes to one thread.
            let c = Target { values: unsafe { c.alias() }, start: (item * m + row) * n + column, stride: n };
            let sizes = [height.min(m - row), width.min(n - column), k];
            multiplier.multiply(a.from(row, 0), b.from(0, column), c, sizes, &mut room);
        }
    });
}

pub(super) fn reference(call: Call<'_>) {
    /// Columns of B that stay in cache while every row of A passes.
    const GROUP: usize = 16;
    let (Factors { buffers: [a, b], is_transposed, sizes: [m, n, k, batch] }, mut c) = Factors::of(call);
    for item in 0..batch {
        let a_at = |row, step| item * m * k + if is_transposed[0] { step * m + row } else { row * k + step };
        let b_at = |step, column| item * k * n + if is_transposed[1] { column * k + step } else { step * n + column };
        let row = |row| (0..k).map(|step| a.get(a_at(row, step))).collect::<Vec<_>>();
        let column = |column| (0..k).map(|step| b.get(b_at(step, column))).collect::<Vec<_>>();
        let rows: Vec<_> = (0..m).map(row).collect();
        for first in (0..n).step_by(GROUP) {
            let columns: Vec<_> = (first..n.min(first + GROUP)).map(column).collect();
            for (row, values) in rows.iter().enumerate() {
                for (column, weights) in (first..).zip(&columns) {
                    c.set((item * m + row) * n + column, dot(values, weights));
                }
            }
        }
    }
}

pub(super) fn dot<T: Copy + Into<f64>>(row: &[T], x: &[f64]) -> f64 {
    /// Separate sums, which the compiler may keep in vectors.
    const SUMS: usize = 16;
    let ((row_chunks, row_rest), (x_chunks, x_rest)) = (row.as_chunks::<SUMS>(), x.as_chunks::<SUMS>());
    let sums = vectorised!({
        let mut sums = [0.0; SUMS];
        for (row, x) in row_chunks.iter().zip(x_chunks) {
            for lane in 0..SUMS {
                sums[lane] += row[lane].into() * x[lane];
            }
        }
        sums
    });
    row_rest.iter().zip(x_rest).map(|(value, x)| (*value).into() * x).chain(sums).sum()
}
