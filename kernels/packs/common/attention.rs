//! Attention on the CPU, as two products around a softmax. Decode and prefill differ in how they group queries.

use crate::cpu::blocked::BLOCKED;
use crate::cpu::dots::GEMV;
use crate::cpu::executable::Call;
use crate::cpu::matrix::{Matrix, Target};
use crate::cpu::operand::{Input, Output, Spare};
use crate::cpu::product::{Multiplier, Workspace};
use crate::cpu::vectors;

/// Keys are short, so many are converted at once.
const SCORES: Multiplier = Multiplier { tile: [256, 32], ..GEMV };

/// Queries that use the same head of K and V.
pub(super) struct Block<'a> {
    pub q: Matrix<'a>,
    pub k: Matrix<'a>,
    pub v: Matrix<'a>,
    pub out: Target<'a>,
    pub queries: usize,
    pub head_dim: usize,
    /// How many keys the last query sees.
    pub keys: usize,
    /// Whether each query before it sees one fewer.
    pub is_causal: bool,
}

#[derive(Default)]
pub(super) struct Room {
    products: Workspace,
    scores: Spare,
    weights: Spare,
}

impl Block<'_> {
    pub fn attend(self, room: &mut Room) {
        let Self { queries, head_dim, keys, .. } = self;
        let (scores, weights) = (room.scores.take(queries * keys), room.weights.take(queries * keys));
        let target = Target { values: Output::of_floats(scores), start: 0, stride: keys };
        SCORES.multiply(self.q, self.k.transposed(), target, [queries, keys, head_dim], &mut room.products);
        for (query, (scores, weights)) in scores.chunks_exact(keys).zip(weights.chunks_exact_mut(keys)).enumerate() {
            let seen = if self.is_causal { keys + query + 1 - queries } else { keys };
            vectors::softmax(&scores[..seen], (head_dim as f32).sqrt().recip(), &mut weights[..seen]);
            weights[seen..].fill(0.0);
        }
        let weights = Matrix::new(Input::of_floats(weights), 0, keys);
        BLOCKED.multiply(weights, self.v, self.out, [queries, head_dim, keys], &mut room.products);
    }
}

/// With `is_prefill`, a sequence has a query for each position. Without, it has only that of the last.
pub(super) fn reference(call: Call<'_>, is_prefill: bool) {
    let ([batch, context, heads, kv_heads, head_dim], ([q, k, v], [mut out])) = (call.sizes(), call.buffers());
    let queries = if is_prefill { context } else { 1 };
    for (sequence, head) in (0..batch).flat_map(|sequence| (0..heads).map(move |head| (sequence, head))) {
        let kv_row = |position| (sequence * context + position) * kv_heads + head / (heads / kv_heads);
        let [k, v] = [k, v].map(|all| (0..context).map(|at| all.row(kv_row(at), head_dim)).collect::<Vec<_>>());
        for query in 0..queries {
            let row = (sequence * queries + query) * heads + head;
            let q = q.row(row, head_dim);
            let score = |key: &Vec<f64>| q.iter().zip(key).map(|(q, k)| q * k).sum::<f64>() / (head_dim as f64).sqrt();
            let scores: Vec<f64> = k[..=context - queries + query].iter().map(score).collect();
            let largest = scores.iter().copied().fold(f64::MIN, f64::max);
            let (mut total, mut sums) = (0.0, vec![0.0; head_dim]);
            for (score, values) in scores.iter().zip(&v) {
                let weight = (score - largest).exp();
                total += weight;
                sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += weight * value);
            }
            sums.iter().enumerate().for_each(|(at, sum)| out.set(row * head_dim + at, sum / total));
        }
    }
}
