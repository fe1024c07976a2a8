//! A CPU product as dot products along k, for a B that is stored by columns. It reads the larger operand once.
#![expect(unsafe_op_in_unsafe_fn, reason = "one argument covers all: indices stay within the product's sizes")]
#![expect(clippy::needless_range_loop, reason = "counted loops over arrays unroll into registers")]

use crate::cpu::lanes::{Lanes, Simd, Vectorised};
use crate::cpu::product::{Multiplier, Product, Wants};

/// Rows of the larger operand that are read together: independent sums, to hide the latency of each addition.
const STREAMS: usize = 4;

/// The converted tile is 16 KiB, so it stays in the first-level cache beside a few rows of A.
pub(super) const GEMV: Multiplier =
    Multiplier { kernel: |product| Simd::best().run(Dots(product)), wants: Wants::Columns, tile: [1024, STREAMS] };

pub(super) struct Dots<'a>(pub &'a Product);

/// The rows of A or the columns of B.
#[derive(Clone, Copy)]
struct Side {
    count: usize,
    first: *const f32,
    stride: usize,
    /// How far apart the results of neighbours lie in C.
    stride_in_c: usize,
}

impl Vectorised for Dots<'_> {
    #[inline(always)]
    unsafe fn run<V: Lanes>(self) {
        let product = *self.0;
        let [a_stride, b_stride, c_stride] = product.strides;
        let a = Side { count: product.m, first: product.a(0, 0), stride: a_stride, stride_in_c: c_stride };
        let b = Side { count: product.n, first: product.b(0, 0), stride: b_stride, stride_in_c: 1 };
        let sides @ [long, short] = if a.count > b.count { [a, b] } else { [b, a] };
        for streamed in (0..long.count).step_by(STREAMS) {
            let mut kept = 0;
            while V::REGISTERS >= 32 && kept + 4 <= short.count {
                tile::<V, 4>(&product, sides, [streamed, kept]);
                kept += 4;
            }
            while kept + 2 <= short.count {
                tile::<V, 2>(&product, sides, [streamed, kept]);
                kept += 2;
            }
            if kept < short.count {
                tile::<V, 1>(&product, sides, [streamed, kept]);
            }
        }
    }
}

#[inline(always)]
unsafe fn tile<V: Lanes, const KEPT: usize>(product: &Product, [long, short]: [Side; 2], [streamed, kept]: [usize; 2]) {
    let (mut streams, mut others) = ([long.first; STREAMS], [short.first; KEPT]);
    for s in 0..STREAMS {
        // Past the end, the last row is repeated and its sums dropped.
        streams[s] = long.first.add((streamed + s).min(long.count - 1) * long.stride);
    }
    for o in 0..KEPT {
        others[o] = short.first.add((kept + o) * short.stride);
    }
    let mut sums = [[V::splat(0.0); KEPT]; STREAMS];
    let mut step = 0;
    while step + V::WIDTH <= product.k {
        add_products(&mut sums, streams, others, step, V::WIDTH);
        step += V::WIDTH;
    }
    if step < product.k {
        add_products(&mut sums, streams, others, step, product.k - step);
    }
    for s in 0..STREAMS {
        for o in 0..KEPT {
            if streamed + s < long.count {
                let c = product.c(0, 0).add((streamed + s) * long.stride_in_c + (kept + o) * short.stride_in_c);
                *c = sums[s][o].sum() + if product.accumulates { *c } else { 0.0 };
            }
        }
    }
}

#[inline(always)]
unsafe fn add_products<V: Lanes, const KEPT: usize>(
    sums: &mut [[V; KEPT]; STREAMS],
    streams: [*const f32; STREAMS],
    others: [*const f32; KEPT],
    step: usize,
    count: usize,
) {
    let mut loaded = [V::splat(0.0); KEPT];
    for o in 0..KEPT {
        loaded[o] = V::load(others[o].add(step), count);
    }
    for s in 0..STREAMS {
        let streamed = V::load(streams[s].add(step), count);
        for o in 0..KEPT {
            sums[s][o] = sums[s][o].add_product(streamed, loaded[o]);
        }
    }
}
