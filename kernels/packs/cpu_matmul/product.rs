//! One matrix product, or a rectangle of its output.

use std::marker::PhantomData;

use super::Operands;

/// Threads get whole cache lines of C, so that they never write to the same one.
const COLUMN_GRAIN: usize = 16;

/// `C[m, n] = A[m, k] B[k, n]`, over borrowed buffers that are known to be large enough. No size is zero.
#[derive(Clone, Copy)]
pub(super) struct Product<'a> {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    /// From one row of B or C to the next.
    pub stride: usize,
    a: *const f32,
    b: *const f32,
    c: *mut f32,
    buffers: PhantomData<&'a mut [f32]>,
}

// SAFETY: A and B are only read, and threads are given parts from `batch` and `split`, whose outputs are disjoint.
unsafe impl Sync for Product<'_> {}

impl<'a> Product<'a> {
    pub fn batch(operands: Operands<'a>, c: &'a mut [f32]) -> impl Iterator<Item = Self> {
        let (&[a, b], &[m, n, k, _]) = (operands.inputs, operands.sizes) else {
            unreachable!("pack.toml passes two inputs and four sizes")
        };
        let matrices = a.chunks_exact(m * k).zip(b.chunks_exact(k * n)).zip(c.chunks_exact_mut(m * n));
        matrices.map(move |((a, b), c)| Self {
            m,
            n,
            k,
            stride: n,
            a: a.as_ptr(),
            b: b.as_ptr(),
            c: c.as_mut_ptr(),
            buffers: PhantomData,
        })
    }

    /// At most `parts` pieces. Cutting the longer side means that threads share the smaller input.
    pub fn split(self, parts: usize) -> impl Iterator<Item = Self> {
        let (rows, columns) = if self.m >= self.n {
            (self.m.div_ceil(parts), self.n)
        } else {
            (self.m, self.n.div_ceil(parts).next_multiple_of(COLUMN_GRAIN))
        };
        (0..self.m).step_by(rows).flat_map(move |row| {
            (0..self.n).step_by(columns).map(move |column| Self {
                m: rows.min(self.m - row),
                n: columns.min(self.n - column),
                a: self.a(row, 0),
                b: self.b(0, column),
                c: self.c(row, column),
                ..self
            })
        })
    }

    #[inline(always)]
    pub fn a(&self, row: usize, step: usize) -> *const f32 {
        self.a.wrapping_add(row * self.k + step)
    }

    #[inline(always)]
    pub fn b(&self, step: usize, column: usize) -> *const f32 {
        self.b.wrapping_add(step * self.stride + column)
    }

    #[inline(always)]
    pub fn c(&self, row: usize, column: usize) -> *mut f32 {
        self.c.wrapping_add(row * self.stride + column)
    }
}
