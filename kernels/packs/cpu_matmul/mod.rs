//! Row-major f32 matrix products on the CPU. These files sit in the pack so that its revision covers them.

mod blocked;
mod product;
mod reference;
mod streaming;
#[cfg(test)]
#[path = "../../src/cpu/matmul_tests.rs"]
mod tests;

use super::lanes::Simd;
use super::{Entries, Operands, threads};
use blocked::Blocked;
use product::Product;
use streaming::{Dot, Skinny, Vector};

pub(super) const ENTRIES: Entries = Entries {
    reference: ("matmul_projection", reference::projection),
    kernels: &[
        ("naive", |operands, c| alone(operands, c, naive)),
        ("vector", |operands, c| alone(operands, c, |product| Simd::best().run(Vector(product)))),
        ("dot", |operands, c| alone(operands, c, |product| Simd::best().run(Dot(product)))),
        ("skinny", |operands, c| alone(operands, c, |product| Simd::best().run(Skinny(product)))),
        ("skinny_threaded", |operands, c| threaded(operands, c, |product| Simd::best().run(Skinny(product)))),
        ("blocked", |operands, c| alone(operands, c, |product| Simd::best().run(Blocked(product)))),
        ("blocked_threaded", |operands, c| threaded(operands, c, |product| Simd::best().run(Blocked(product)))),
        ("gemm", |operands, c| alone(operands, c, gemm)),
        ("gemm_threaded", |operands, c| threaded(operands, c, gemm)),
    ],
};

fn alone(operands: Operands<'_>, c: &mut [f32], kernel: impl Fn(Product<'_>)) {
    Product::batch(operands, c).for_each(kernel);
}

fn threaded(operands: Operands<'_>, c: &mut [f32], kernel: impl Fn(Product<'_>) + Sync) {
    let products: Vec<_> = Product::batch(operands, c).collect();
    let parts_each = threads::count().div_ceil(products.len());
    let parts: Vec<_> = products.into_iter().flat_map(|product| product.split(parts_each)).collect();
    let used = threads::count().min(parts.len());
    // Parts cover different outputs, and each goes to one thread.
    threads::run(used, |thread| parts.iter().skip(thread).step_by(used).copied().for_each(&kernel));
}

fn naive(product: Product<'_>) {
    for row in 0..product.m {
        for column in 0..product.n {
            // SAFETY: every index is within the product's sizes.
            unsafe {
                let terms = (0..product.k).map(|step| *product.a(row, step) * *product.b(step, column));
                *product.c(row, column) = terms.sum();
            }
        }
    }
}

fn gemm(product: Product<'_>) {
    let Product { m, n, k, .. } = product;
    let (a, b, c, stride) = (product.a(0, 0), product.b(0, 0), product.c(0, 0), product.stride as isize);
    // SAFETY: the sizes and strides are the product's own. With beta = 0, C is not read.
    unsafe { matrixmultiply::sgemm(m, k, n, 1.0, a, k as isize, 1, b, stride, 1, 0.0, c, stride, 1) }
}
