//! Keeps a tile of C in registers and reads A and B where they lie: no packing to pay for, and none to gain from.
#![expect(unsafe_op_in_unsafe_fn, reason = "one argument covers all: indices stay within the product's sizes")]
#![expect(clippy::needless_range_loop, reason = "counted loops over arrays unroll into registers")]

use std::ops::Range;

use crate::cpu::lanes::{Lanes, Simd, Vectorised};
use crate::cpu::product::{Multiplier, Product, Wants};

/// Steps of k in one pass. This much of a panel of B is 32 KiB with AVX-512, which fits the first-level cache.
const DEPTH: usize = 128;

pub(super) const BLOCKED: Multiplier =
    Multiplier { kernel: |product| Simd::best().run(Blocked(product)), wants: Wants::Rows, tile: [DEPTH, 192] };

pub(super) struct Blocked<'a>(pub &'a Product);

impl Vectorised for Blocked<'_> {
    #[inline(always)]
    unsafe fn run<V: Lanes>(self) {
        let product @ Product { n, k, .. } = *self.0;
        for first in (0..k).step_by(DEPTH) {
            let steps = first..k.min(first + DEPTH);
            let mut column = 0;
            while V::REGISTERS >= 32 && column + 4 * V::WIDTH <= n {
                panel::<V, 4>(&product, &steps, column, V::WIDTH);
                column += 4 * V::WIDTH;
            }
            while column + 2 * V::WIDTH <= n {
                panel::<V, 2>(&product, &steps, column, V::WIDTH);
                column += 2 * V::WIDTH;
            }
            while column < n {
                panel::<V, 1>(&product, &steps, column, V::WIDTH.min(n - column));
                column += V::WIDTH;
            }
        }
    }
}

/// Every row of C, over `WIDE` vectors of `count` lanes each.
#[inline(always)]
unsafe fn panel<V: Lanes, const WIDE: usize>(product: &Product, steps: &Range<usize>, column: usize, count: usize) {
    let mut row = 0;
    while row + 6 <= product.m {
        tile::<V, 6, WIDE>(product, steps, [row, column], count);
        row += 6;
    }
    match product.m - row {
        1 => tile::<V, 1, WIDE>(product, steps, [row, column], count),
        2 => tile::<V, 2, WIDE>(product, steps, [row, column], count),
        3 => tile::<V, 3, WIDE>(product, steps, [row, column], count),
        4 => tile::<V, 4, WIDE>(product, steps, [row, column], count),
        5 => tile::<V, 5, WIDE>(product, steps, [row, column], count),
        _ => {}
    }
}

#[inline(always)]
unsafe fn tile<V: Lanes, const ROWS: usize, const WIDE: usize>(
    product: &Product,
    steps: &Range<usize>,
    [row, column]: [usize; 2],
    count: usize,
) {
    let mut sums = [[V::splat(0.0); WIDE]; ROWS];
    if steps.start > 0 || product.accumulates {
        for r in 0..ROWS {
            for w in 0..WIDE {
                sums[r][w] = V::load(product.c(row + r, column + w * V::WIDTH), count);
            }
        }
    }
    for step in steps.clone() {
        let mut b = [V::splat(0.0); WIDE];
        for w in 0..WIDE {
            b[w] = V::load(product.b(step, column + w * V::WIDTH), count);
        }
        for r in 0..ROWS {
            let a = V::splat(*product.a(row + r, step));
            for w in 0..WIDE {
                sums[r][w] = sums[r][w].add_product(a, b[w]);
            }
        }
    }
    for r in 0..ROWS {
        for w in 0..WIDE {
            sums[r][w].store(product.c(row + r, column + w * V::WIDTH), count);
        }
    }
}
