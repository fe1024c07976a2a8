//! One AdamW update, in place.

use super::executable::{Call, Entries};
use super::lanes::vectorised;
use super::operand::{Spare, runs};
use super::threads;

pub(super) const ENTRIES: Entries =
    &[("reference", reference), ("plain", |call| adamw(call, 1)), ("threaded", |call| adamw(call, threads::count()))];

fn adamw(call: Call<'_>, threads: usize) {
    let [lr, beta1, beta2, epsilon, weight_decay, correction1, correction2] = call.scalars();
    let (m_scale, v_scale) = (correction1.recip(), correction2.recip());
    let ([elements], ([grad], outputs)) = (call.sizes(), call.buffers());
    threads::split(threads, elements, outputs.map(|output| (output, 1)), |part, [mut param, mut m, mut v]| {
        let [grad_spare, param_spare] = &mut <[Spare; 2]>::default();
        for run in runs(part) {
            let (grad, m, v) = (grad.read(run.clone(), grad_spare), m.floats(run.clone()), v.floats(run.clone()));
            param.update(run, param_spare, |param| {
                vectorised!(for ((param, grad), (m, v)) in param.iter_mut().zip(grad).zip(m.iter_mut().zip(v)) {
                    *m = beta1 * *m + (1.0 - beta1) * grad;
                    *v = beta2 * *v + (1.0 - beta2) * grad * grad;
                    *param -= lr * (*m * m_scale / ((*v * v_scale).sqrt() + epsilon) + weight_decay * *param);
                })
            });
        }
    });
}

fn reference(call: Call<'_>) {
    let [lr, beta1, beta2, epsilon, weight_decay, correction1, correction2] = call.scalars().map(f64::from);
    let ([elements], ([grad], [mut param, mut m, mut v])) = (call.sizes(), call.buffers());
    for at in 0..elements {
        let mean = beta1 * m.get(at) + (1.0 - beta1) * grad.get(at);
        let square = beta2 * v.get(at) + (1.0 - beta2) * grad.get(at).powi(2);
        let (step, before) = (mean / correction1 / ((square / correction2).sqrt() + epsilon), param.get(at));
        param.set(at, before - lr * (step + weight_decay * before));
        m.set(at, mean);
        v.set(at, square);
    }
}
