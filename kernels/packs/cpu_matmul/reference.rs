//! Freivalds' check: for a random vector x, `C x` must equal `A (B x)`.
//!
//! It takes one pass over each matrix where a second product would take k, and every element of C counts.

use crate::cpu::{Judge, Operands};
use crate::tolerance;

pub(super) fn projection(operands: Operands<'_>, terms: f64) -> Judge {
    let (&[a, b], &[m, n, k, _]) = (operands.inputs, operands.sizes) else {
        unreachable!("pack.toml passes two inputs and four sizes")
    };
    // No weight is near zero, where it would hide its column.
    let mut random = fastrand::Rng::with_seed(n as u64);
    let x: Vec<f64> = (0..n).map(|_| (0.5 + random.f64()) * if random.bool() { 1.0 } else { -1.0 }).collect();
    let mut expected = Vec::new();
    for (a, b) in a.chunks_exact(m * k).zip(b.chunks_exact(k * n)) {
        let bx: Vec<f64> = b.chunks_exact(n).map(|row| dot(row, &x)).collect();
        expected.extend(a.chunks_exact(k).map(|row| dot(row, &bx)));
    }
    let typical = tolerance::size_of_sum(terms * n as f64);
    Box::new(move |c| {
        c.chunks_exact(n).zip(&expected).enumerate().try_for_each(|(index, (row, expected))| {
            let found = dot(row, &x);
            if (found - expected).abs() <= tolerance::relative(terms) * (expected.abs() + typical) {
                return Ok(());
            }
            Err(format!("row {index} of the output has the weighted sum {found}, but the reference has {expected}"))
        })
    })
}

fn dot(row: &[f32], x: &[f64]) -> f64 {
    /// Separate sums, which the compiler may keep in vectors.
    const SUMS: usize = 8;
    let ((row_chunks, row_rest), (x_chunks, x_rest)) = (row.as_chunks::<SUMS>(), x.as_chunks::<SUMS>());
    let mut sums = [0.0; SUMS];
    for (row, x) in row_chunks.iter().zip(x_chunks) {
        sums = std::array::from_fn(|lane| sums[lane] + f64::from(row[lane]) * x[lane]);
    }
    row_rest.iter().zip(x_rest).map(|(value, x)| f64::from(*value) * x).chain(sums).sum()
}
