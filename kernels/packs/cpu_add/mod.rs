//! `y = x + residual`

use super::executable::{Call, Entries};
use super::lanes::vectorised;
use super::operand::{Spare, runs};
use super::threads;

pub(super) const ENTRIES: Entries =
    &[("reference", reference), ("plain", |call| add(call, 1)), ("threaded", |call| add(call, threads::count()))];

fn add(call: Call<'_>, threads: usize) {
    let ([elements], ([x, residual], [y])) = (call.sizes(), call.buffers());
    threads::split(threads, elements, [(y, 1)], |part, [mut y]| {
        let [x_spare, residual_spare, y_spare] = &mut <[Spare; 3]>::default();
        for run in runs(part) {
            let (x, residual) = (x.read(run.clone(), x_spare), residual.read(run.clone(), residual_spare));
            y.write(run, y_spare, |y| {
                vectorised!(for ((y, x), residual) in y.iter_mut().zip(x).zip(residual) {
                    *y = x + residual;
                })
            });
        }
    });
}

fn reference(call: Call<'_>) {
    let ([elements], ([x, residual], [mut y])) = (call.sizes(), call.buffers());
    (0..elements).for_each(|at| y.set(at, x.get(at) + residual.get(at)));
}
