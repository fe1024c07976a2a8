//! Matrix products on the CPU. These files sit in the pack so that its revision covers them.

pub(super) mod projection;
pub(super) mod streaming;

use super::blocked::BLOCKED;
use super::dots::GEMV;
use super::executable::Entries;
use super::matmul::{reference, run};
use super::product::{Multiplier, Product, Wants};
use super::threads;
use streaming::{SKINNY, VECTOR};

pub(super) const ENTRIES: Entries = &[
    ("reference", reference),
    ("naive", |call| run(call, NAIVE, 1)),
    ("vector", |call| run(call, VECTOR, 1)),
    ("dot", |call| run(call, DOT, 1)),
    ("dot_threaded", |call| run(call, DOT, threads::count())),
    ("gemv", |call| run(call, GEMV, 1)),
    ("gemv_threaded", |call| run(call, GEMV, threads::count())),
    ("skinny", |call| run(call, SKINNY, 1)),
    ("skinny_threaded", |call| run(call, SKINNY, threads::count())),
    ("blocked", |call| run(call, BLOCKED, 1)),
    ("blocked_threaded", |call| run(call, BLOCKED, threads::count())),
    ("gemm", |call| run(call, GEMM, 1)),
    ("gemm_threaded", |call| run(call, GEMM, threads::count())),
];

/// For a B too narrow to fill a vector: all its columns are transposed at once.
const DOT: Multiplier = Multiplier { tile: [4096, 32], ..GEMV };
/// The crate packs 256 steps at a time itself.
pub(super) const GEMM: Multiplier = Multiplier { kernel: gemm, wants: Wants::Either, tile: [256, 512] };
const NAIVE: Multiplier = Multiplier { kernel: naive, ..GEMM };

/// From one step to the next, and from one column to the next.
fn strides_of_b(product: &Product) -> [usize; 2] {
    if product.is_b_transposed { [1, product.strides[1]] } else { [product.strides[1], 1] }
}

fn naive(product: &Product) {
    let [down, across] = strides_of_b(product);
    for row in 0..product.m {
        for column in 0..product.n {
            let (b, c) = (product.b(0, column * across), product.c(row, column));
            // SAFETY: every index is within the product's sizes.
            unsafe {
                let sum: f32 = (0..product.k).map(|step| *product.a(row, step) * *b.add(step * down)).sum();
                *c = sum + if product.accumulates { *c } else { 0.0 };
            }
        }
    }
}

fn gemm(product: &Product) {
    let Product { m, n, k, .. } = *product;
    let (a, b, c) = (product.a(0, 0), product.b(0, 0), product.c(0, 0));
    let [a_stride, _, c_stride] = product.strides.map(|stride| stride as isize);
    let [down, across] = strides_of_b(product).map(|stride| stride as isize);
    let beta = f32::from(product.accumulates);
    // SAFETY: the sizes and strides are the product's own. With beta = 0, C is not read.
    unsafe { matrixmultiply::sgemm(m, k, n, 1.0, a, a_stride, 1, b, down, across, beta, c, c_stride, 1) }
}
