//! `y = silu(gate) × up`

use super::executable::{Call, Entries};
use super::lanes::vectorised;
use super::operand::{Spare, runs};
use super::{threads, vectors};

pub(super) const ENTRIES: Entries =
    &[("reference", reference), ("plain", |call| swiglu(call, 1)), ("threaded", |call| swiglu(call, threads::count()))];

fn swiglu(call: Call<'_>, threads: usize) {
    let ([elements], ([gate, up], [y])) = (call.sizes(), call.buffers());
    threads::split(threads, elements, [(y, 1)], |part, [mut y]| {
        let [gate_spare, up_spare, y_spare] = &mut <[Spare; 3]>::default();
        for run in runs(part) {
            let (gate, up) = (gate.read(run.clone(), gate_spare), up.read(run.clone(), up_spare));
            y.write(run, y_spare, |y| {
                vectorised!(for ((y, gate), up) in y.iter_mut().zip(gate).zip(up) {
                    *y = gate / (1.0 + vectors::exp(-gate)) * up;
                })
            });
        }
    });
}

fn reference(call: Call<'_>) {
    let ([elements], ([gate, up], [mut y])) = (call.sizes(), call.buffers());
    (0..elements).for_each(|at| y.set(at, gate.get(at) / (1.0 + (-gate.get(at)).exp()) * up.get(at)));
}
