//! Kernels that read their large input once, in the order that it is stored.
#![expect(unsafe_op_in_unsafe_fn, reason = "one argument covers all: indices stay within the product's sizes")]
#![expect(clippy::needless_range_loop, reason = "counted loops over arrays unroll into registers")]

use super::Product;
use crate::cpu::lanes::{Lanes, Vectorised};

/// Adds one scaled row of B at a time to one row of C.
pub(super) struct Vector<'a>(pub Product<'a>);

impl Vectorised for Vector<'_> {
    #[inline(always)]
    unsafe fn run<V: Lanes>(self) {
        for row in 0..self.0.m {
            for step in 0..self.0.k {
                add_rows::<V, 1, 1>(&self.0, row, step);
            }
        }
    }
}

/// GEMV for a few rows: a band of B stays in cache while every row of A uses it, so B is never packed or reread.
pub(super) struct Skinny<'a>(pub Product<'a>);

impl Vectorised for Skinny<'_> {
    #[inline(always)]
    unsafe fn run<V: Lanes>(self) {
        /// More rows of B at once would be more streams than hardware prefetchers follow.
        const BAND: usize = 8;
        let whole = self.0.k - self.0.k % BAND;
        for step in (0..whole).step_by(BAND) {
            add_band::<V, BAND>(&self.0, step);
        }
        for step in whole..self.0.k {
            add_band::<V, 1>(&self.0, step);
        }
    }
}

#[inline(always)]
unsafe fn add_band<V: Lanes, const STEPS: usize>(product: &Product<'_>, step: usize) {
    let mut row = 0;
    while V::REGISTERS >= 32 && row + 3 <= product.m {
        add_rows::<V, 3, STEPS>(product, row, step);
        row += 3;
    }
    while row + 2 <= product.m {
        add_rows::<V, 2, STEPS>(product, row, step);
        row += 2;
    }
    if row < product.m {
        add_rows::<V, 1, STEPS>(product, row, step);
    }
}

/// Adds `STEPS` rows of B to `ROWS` rows of C. Step 0 overwrites C.
#[inline(always)]
unsafe fn add_rows<V: Lanes, const ROWS: usize, const STEPS: usize>(product: &Product<'_>, row: usize, step: usize) {
    let mut scales = [[V::splat(0.0); STEPS]; ROWS];
    for r in 0..ROWS {
        for s in 0..STEPS {
            scales[r][s] = V::splat(*product.a(row + r, step + s));
        }
    }
    let mut column = 0;
    while column + V::WIDTH <= product.n {
        add_columns(product, &scales, [row, step, column], V::WIDTH);
        column += V::WIDTH;
    }
    if column < product.n {
        add_columns(product, &scales, [row, step, column], product.n - column);
    }
}

#[inline(always)]
unsafe fn add_columns<V: Lanes, const ROWS: usize, const STEPS: usize>(
    product: &Product<'_>,
    scales: &[[V; STEPS]; ROWS],
    [row, step, column]: [usize; 3],
    count: usize,
) {
    let mut sums = [V::splat(0.0); ROWS];
    if step > 0 {
        for r in 0..ROWS {
            sums[r] = V::load(product.c(row + r, column), count);
        }
    }
    for s in 0..STEPS {
        let b = V::load(product.b(step + s, column), count);
        for r in 0..ROWS {
            sums[r] = sums[r].add_product(scales[r][s], b);
        }
    }
    for r in 0..ROWS {
        sums[r].store(product.c(row + r, column), count);
    }
}

/// For a B too narrow to fill a vector: transposes it, and takes dot products along k.
pub(super) struct Dot<'a>(pub Product<'a>);

impl Vectorised for Dot<'_> {
    #[inline(always)]
    unsafe fn run<V: Lanes>(self) {
        /// Independent sums, to hide the latency of each addition.
        const ROWS: usize = 4;
        let Product { m, n, k, .. } = self.0;
        let mut transposed = Vec::with_capacity(n * k);
        for column in 0..n {
            transposed.extend((0..k).map(|step| *self.0.b(step, column)));
        }
        let whole = m - m % ROWS;
        for row in (0..whole).step_by(ROWS) {
            dot_rows::<V, ROWS>(&self.0, &transposed, row);
        }
        for row in whole..m {
            dot_rows::<V, 1>(&self.0, &transposed, row);
        }
    }
}

#[inline(always)]
unsafe fn dot_rows<V: Lanes, const ROWS: usize>(product: &Product<'_>, transposed: &[f32], row: usize) {
    let whole = product.k - product.k % V::WIDTH;
    for (column, b) in transposed.chunks_exact(product.k).enumerate() {
        let mut sums = [V::splat(0.0); ROWS];
        let mut step = 0;
        while step < whole {
            add_dots(&mut sums, product, b, [row, step], V::WIDTH);
            step += V::WIDTH;
        }
        if whole < product.k {
            add_dots(&mut sums, product, b, [row, whole], product.k - whole);
        }
        for r in 0..ROWS {
            *product.c(row + r, column) = sums[r].sum();
        }
    }
}

#[inline(always)]
unsafe fn add_dots<V: Lanes, const ROWS: usize>(
    sums: &mut [V; ROWS],
    product: &Product<'_>,
    b: &[f32],
    [row, step]: [usize; 2],
    count: usize,
) {
    let b = V::load(b.as_ptr().wrapping_add(step), count);
    for r in 0..ROWS {
        sums[r] = sums[r].add_product(V::load(product.a(row + r, step), count), b);
    }
}
