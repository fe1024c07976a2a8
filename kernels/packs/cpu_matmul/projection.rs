//! Freivalds' check: for a random vector x, `C x` must equal `A (B x)`.
//!
//! It takes one pass over each matrix where a second product would take k, and every element of C counts. It serves f32
//! only: the roundings of a whole row of 16-bit results could hide one that is wrong.

use crate::cpu::answer::Judge;
use crate::cpu::executable::Call;
use crate::cpu::matmul::{Factors, dot};
use crate::tolerance;

pub(in crate::cpu) fn judge(call: Call<'_>) -> Option<Judge> {
    let (Factors { buffers: [a, b], is_transposed, sizes: [m, n, k, _] }, _) = Factors::of(call);
    // No weight is near zero, where it would hide its column.
    let mut random = fastrand::Rng::with_seed(n as u64);
    let x: Vec<f64> = (0..n).map(|_| (0.5 + random.f64()) * if random.bool() { 1.0 } else { -1.0 }).collect();
    let items = a.floats()?.chunks_exact(m * k).zip(b.floats()?.chunks_exact(k * n));
    let expected: Vec<f64> =
        items.flat_map(|(a, b)| apply(a, is_transposed[0], &apply(b, is_transposed[1], &x))).collect();
    // These kernels are strict, even on a problem that allows TF32.
    let (relative, typical) = (tolerance::relative(k as f64), tolerance::size_of_sum(k as f64 * n as f64));
    Some(Box::new(move |c| {
        let rows = c.floats().expect("C has the dtype of A").chunks_exact(n);
        rows.zip(&expected).enumerate().try_for_each(|(index, (row, expected))| {
            let found = dot(row, &x);
            if (found - expected).abs() <= relative * (expected.abs() + typical) {
                return Ok(());
            }
            Err(format!("row {index} of the output has the weighted sum {found}, but the reference has {expected}"))
        })
    }))
}

/// The product of a matrix and a vector.
fn apply(matrix: &[f32], is_transposed: bool, x: &[f64]) -> Vec<f64> {
    if !is_transposed {
        return matrix.chunks_exact(x.len()).map(|row| dot(row, x)).collect();
    }
    let mut sums = vec![0.0; matrix.len() / x.len()];
    for (column, x) in matrix.chunks_exact(sums.len()).zip(x) {
        sums.iter_mut().zip(column).for_each(|(sum, value)| *sum += f64::from(*value) * x);
    }
    sums
}
