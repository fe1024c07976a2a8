//! Arithmetic on rows of f32 that CPU packs share.

use crate::cpu::lanes::vectorised;

/// Separate partial results, which fill two of the widest vectors, since the compiler may not reorder one sum.
const PARTIALS: usize = 32;

/// e^x within 2 ulp, without branches or calls, so that loops over it vectorise. Never subnormal.
#[inline(always)]
pub(super) fn exp(x: f32) -> f32 {
    /// Adding this rounds to a whole number, and leaves that in the low bits.
    const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
    /// ln 2 in two parts. The first has so few bits that its multiples are exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, (std::f64::consts::LN_2 - 355.0 / 512.0) as f32];
    let shifted = x * std::f32::consts::LOG2_E + ROUNDER;
    let doublings = shifted - ROUNDER;
    let rest = x - doublings * LN_2[0] - doublings * LN_2[1];
    let mut series = 1.0 / 5040.0;
    for factorial in [720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
        series = series * rest + 1.0 / factorial;
    }
    let power = f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    let bounded = if x > 88.0 { f32::INFINITY } else { series * power };
    if x < -87.0 { 0.0 } else { bounded }
}

/// Folds `values` by `add`, then the partial results by `merge`.
#[inline(always)]
fn reduce(values: &[f32], start: f32, add: impl Fn(f32, f32) -> f32, merge: impl Fn(f32, f32) -> f32) -> f32 {
    let (chunks, rest) = values.as_chunks::<PARTIALS>();
    let mut partials = [start; PARTIALS];
    for chunk in chunks {
        for lane in 0..PARTIALS {
            partials[lane] = add(partials[lane], chunk[lane]);
        }
    }
    for (partial, value) in partials.iter_mut().zip(rest) {
        *partial = add(*partial, *value);
    }
    for width in [16, 8, 4, 2, 1] {
        for lane in 0..width {
            partials[lane] = merge(partials[lane], partials[lane + width]);
        }
    }
    partials[0]
}

pub(super) fn sum_of_squares(values: &[f32]) -> f32 {
    vectorised!(reduce(values, 0.0, |sum, value| sum + value * value, |a, b| a + b))
}

/// What a softmax divided by: the sum of `e^(x - largest)`.
pub(super) struct Normaliser {
    pub largest: f32,
    pub sum: f32,
}

/// The softmax of `scale × x`, for a positive `scale`.
pub(super) fn softmax(x: &[f32], scale: f32, y: &mut [f32]) -> Normaliser {
    vectorised!({
        let larger = |a: f32, b: f32| if b > a { b } else { a };
        let largest = reduce(x, f32::NEG_INFINITY, larger, larger);
        for (y, x) in y.iter_mut().zip(x) {
            *y = exp((x - largest) * scale);
        }
        let sum = reduce(y, 0.0, |a, b| a + b, |a, b| a + b);
        let share = sum.recip();
        for y in y.iter_mut() {
            *y *= share;
        }
        Normaliser { largest, sum }
    })
}
