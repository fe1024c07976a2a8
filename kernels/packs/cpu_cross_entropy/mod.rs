//! Each token's loss, and its gradient by the logits. A target outside the vocabulary has an infinite loss.

use super::executable::{Call, Entries};
use super::operand::Spare;
use super::{threads, vectors};

pub(super) const ENTRIES: Entries = &[
    ("reference", reference),
    ("plain", |call| cross_entropy(call, 1)),
    ("threaded", |call| cross_entropy(call, threads::count())),
];

fn cross_entropy(call: Call<'_>, threads: usize) {
    let ([tokens, vocab], ([logits, targets], [loss, grad])) = (call.sizes(), call.buffers());
    let targets: &[i32] = bytemuck::cast_slice(targets.bytes);
    threads::split(threads, tokens, [(loss, 1), (grad, vocab)], |tokens, [mut loss, mut grad]| {
        let [logits_spare, grad_spare] = &mut <[Spare; 2]>::default();
        for token in tokens {
            let row = token * vocab..(token + 1) * vocab;
            let logits = logits.read(row.clone(), logits_spare);
            let target = usize::try_from(targets[token]).ok().filter(|target| *target < vocab);
            grad.write(row, grad_spare, |grad| {
                let vectors::Normaliser { largest, sum } = vectors::softmax(logits, 1.0, grad);
                loss.narrow(token, &[target.map_or(f32::INFINITY, |target| largest - logits[target] + sum.ln())]);
                if let Some(target) = target {
                    grad[target] -= 1.0;
                }
            });
        }
    });
}

fn reference(call: Call<'_>) {
    let ([tokens, vocab], ([logits, targets], [mut loss, mut grad])) = (call.sizes(), call.buffers());
    for token in 0..tokens {
        let logits = logits.row(token, vocab);
        let largest = logits.iter().copied().fold(f64::MIN, f64::max);
        let log_sum = largest + logits.iter().map(|logit| (logit - largest).exp()).sum::<f64>().ln();
        loss.set(token, f64::INFINITY);
        for (at, logit) in logits.iter().enumerate() {
            let is_target = at as f64 == targets.get(token);
            grad.set(token * vocab + at, (logit - log_sum).exp() - f64::from(is_target));
            if is_target {
                loss.set(token, log_sum - logit);
            }
        }
    }
}
