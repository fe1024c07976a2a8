//! Kernels that read their large input once, in the order that it is stored.
#![expect(unsafe_op_in_unsafe_fn, reason = "one argument covers all: indices stay within the product's sizes")]
#![expect(clippy::needless_range_loop, reason = "counted loops over arrays unroll into registers")]

use crate::cpu::lanes::{Lanes, Simd, Vectorised};
use crate::cpu::product::{Multiplier, Product, Wants};

/// More rows of B at once would be more streams than hardware prefetchers follow.
const BAND: usize = 8;

/// The converted tile is 32 KiB, which fits the first-level cache.
pub(in crate::cpu) const SKINNY: Multiplier =
    Multiplier { kernel: |product| Simd::best().run(Skinny(product)), wants: Wants::Rows, tile: [BAND, 1024] };
pub(in crate::cpu) const VECTOR: Multiplier =
    Multiplier { kernel: |product| Simd::best().run(Vector(product)), ..SKINNY };

/// Adds one scaled row of B at a time to one row of C.
pub(in crate::cpu) struct Vector<'a>(pub &'a Product);

impl Vectorised for Vector<'_> {
    #[inline(always)]
    unsafe fn run<V: Lanes>(self) {
        let product = *self.0;
        for row in 0..product.m {
            for step in 0..product.k {
                add_rows::<V, 1, 1>(&product, row, step);
            }
        }
    }
}

/// GEMV for a few rows: a band of B stays in cache while every row of A uses it, so B is never packed or reread.
pub(in crate::cpu) struct Skinny<'a>(pub &'a Product);

impl Vectorised for Skinny<'_> {
    #[inline(always)]
    unsafe fn run<V: Lanes>(self) {
        let product = *self.0;
        let whole = product.k - product.k % BAND;
        for step in (0..whole).step_by(BAND) {
            add_band::<V, BAND>(&product, step);
        }
        for step in whole..product.k {
            add_band::<V, 1>(&product, step);
        }
    }
}

#[inline(always)]
unsafe fn add_band<V: Lanes, const STEPS: usize>(product: &Product, step: usize) {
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

/// Adds `STEPS` rows of B to `ROWS` rows of C.
#[inline(always)]
unsafe fn add_rows<V: Lanes, const ROWS: usize, const STEPS: usize>(product: &Product, row: usize, step: usize) {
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
    product: &Product,
    scales: &[[V; STEPS]; ROWS],
    [row, step, column]: [usize; 3],
    count: usize,
) {
    let mut sums = [V::splat(0.0); ROWS];
    if step > 0 || product.accumulates {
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
