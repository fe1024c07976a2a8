//! Feeds matrices of any dtype and layout, a tile at a time, to a CPU kernel that knows only f32.

use crate::cpu::matrix::{Matrix, Target, span};
use crate::cpu::operand::Spare;

/// Rows of A that are converted at once. B is converted again for each such band, which adds a few percent.
const BAND: usize = 240;

/// `C[m, n] = A[m, k] B[k, n]` in f32, over buffers that are known to be large enough. No size is zero.
#[derive(Clone, Copy)]
pub(super) struct Product {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    /// Whether to add to C. If not, C must not be read.
    pub accumulates: bool,
    pub is_b_transposed: bool,
    /// From one stored row to the next, of A, B and C.
    pub strides: [usize; 3],
    a: *const f32,
    b: *const f32,
    c: *mut f32,
}

impl Product {
    #[inline(always)]
    pub fn a(&self, row: usize, step: usize) -> *const f32 {
        self.a.wrapping_add(row * self.strides[0] + step)
    }

    /// By its position as stored: the step comes first unless B is transposed.
    #[inline(always)]
    pub fn b(&self, row: usize, column: usize) -> *const f32 {
        self.b.wrapping_add(row * self.strides[1] + column)
    }

    #[inline(always)]
    pub fn c(&self, row: usize, column: usize) -> *mut f32 {
        self.c.wrapping_add(row * self.strides[2] + column)
    }
}

/// How a kernel wants B to be stored.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wants {
    Rows,
    Columns,
    Either,
}

#[derive(Clone, Copy)]
pub(super) struct Multiplier {
    pub kernel: fn(&Product),
    pub wants: Wants,
    /// The steps and columns of B to convert at once. For GGUF weights, the steps must be whole blocks.
    pub tile: [usize; 2],
}

#[derive(Default)]
pub(super) struct Workspace {
    a: [Spare; 2],
    b: [Spare; 2],
    c: Spare,
}

impl Multiplier {
    /// Operands that need no conversion go to the kernel whole, where they lie.
    pub fn multiply(self, a: Matrix<'_>, b: Matrix<'_>, mut c: Target<'_>, sizes: [usize; 3], room: &mut Workspace) {
        let [m, n, k] = sizes;
        let is_b_transposed = self.wants == Wants::Columns || self.wants == Wants::Either && b.is_transposed;
        let stored = |first, second| if is_b_transposed { [second, first] } else { [first, second] };
        let b = if is_b_transposed { b.transposed() } else { b };
        let is_whole = b.is_ready() && c.values.is_f32();
        let [depth, width] = if is_whole { [k, n] } else { self.tile };
        let band = if is_whole && a.is_ready() { m } else { BAND };
        for row in (0..m).step_by(band) {
            let rows = band.min(m - row);
            let a = a.from(row, 0).tile([rows, k], &mut room.a);
            for column in (0..n).step_by(width) {
                let (columns, start) = (width.min(n - column), c.start + row * c.stride + column);
                let (sums, sums_stride) = match c.values.is_f32() {
                    true => (c.values.address(span(start, c.stride, [rows, columns])), c.stride),
                    false => (room.c.take(rows * columns).as_mut_ptr(), columns),
                };
                for step in (0..k).step_by(depth) {
                    let (steps, corner) = (depth.min(k - step), stored(step, column));
                    let b = b.from(corner[0], corner[1]).tile(stored(steps, columns), &mut room.b);
                    (self.kernel)(&Product {
                        m: rows,
                        n: columns,
                        k: steps,
                        accumulates: step > 0,
                        is_b_transposed,
                        strides: [a.stride, b.stride, sums_stride],
                        a: a.values[step..].as_ptr(),
                        b: b.values.as_ptr(),
                        c: sums,
                    });
                }
                if !c.values.is_f32() {
                    for (row, sums) in room.c.take(rows * columns).chunks_exact(columns).enumerate() {
                        c.values.narrow(start + row * c.stride, sums);
                    }
                }
            }
        }
    }
}
