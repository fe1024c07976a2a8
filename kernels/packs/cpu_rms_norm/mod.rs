//! `y = x × weight / sqrt(mean(x²) + epsilon)`, along each row.

use super::executable::{Call, Entries};
use super::lanes::vectorised;
use super::operand::Spare;
use super::{threads, vectors};

pub(super) const ENTRIES: Entries = &[
    ("reference", reference),
    ("plain", |call| rms_norm(call, 1)),
    ("threaded", |call| rms_norm(call, threads::count())),
];

fn rms_norm(call: Call<'_>, threads: usize) {
    let ([tokens, hidden], [epsilon], ([x, weight], [y])) = (call.sizes(), call.scalars(), call.buffers());
    threads::split(threads, tokens, [(y, hidden)], |tokens, [mut y]| {
        let [x_spare, weight_spare, y_spare] = &mut <[Spare; 3]>::default();
        let weight = weight.read(0..hidden, weight_spare);
        for row in tokens.map(|token| token * hidden..(token + 1) * hidden) {
            let x = x.read(row.clone(), x_spare);
            let scale = (vectors::sum_of_squares(x) / hidden as f32 + epsilon).sqrt().recip();
            y.write(row, y_spare, |y| {
                vectorised!(for ((y, x), weight) in y.iter_mut().zip(x).zip(weight) {
                    *y = x * scale * weight;
                })
            });
        }
    });
}

fn reference(call: Call<'_>) {
    let ([tokens, hidden], [epsilon], ([x, weight], [mut y])) = (call.sizes(), call.scalars(), call.buffers());
    for token in 0..tokens {
        let x = x.row(token, hidden);
        let root = (x.iter().map(|x| x * x).sum::<f64>() / hidden as f64 + f64::from(epsilon)).sqrt();
        x.iter().enumerate().for_each(|(at, x)| y.set(token * hidden + at, x * weight.get(at) / root));
    }
}
