//! The softmax of each row.

use super::executable::{Call, Entries};
use super::operand::Spare;
use super::{threads, vectors};

pub(super) const ENTRIES: Entries = &[
    ("reference", reference),
    ("plain", |call| softmax(call, 1)),
    ("threaded", |call| softmax(call, threads::count())),
];

fn softmax(call: Call<'_>, threads: usize) {
    let ([rows, cols], ([x], [y])) = (call.sizes(), call.buffers());
    threads::split(threads, rows, [(y, cols)], |rows, [mut y]| {
        let [x_spare, y_spare] = &mut <[Spare; 2]>::default();
        for row in rows.map(|row| row * cols..(row + 1) * cols) {
            let x = x.read(row.clone(), x_spare);
            y.write(row, y_spare, |y| _ = vectors::softmax(x, 1.0, y));
        }
    });
}

fn reference(call: Call<'_>) {
    let ([rows, cols], ([x], [mut y])) = (call.sizes(), call.buffers());
    for row in 0..rows {
        let x = x.row(row, cols);
        let largest = x.iter().copied().fold(f64::MIN, f64::max);
        let sum: f64 = x.iter().map(|x| (x - largest).exp()).sum();
        x.iter().enumerate().for_each(|(at, x)| y.set(row * cols + at, (x - largest).exp() / sum));
    }
}
