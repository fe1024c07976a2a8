//! Neighbouring queries of a head attend together, to the keys up to the last of them.

use super::attention::{self, Block, Room};
use super::executable::{Call, Entries};
use super::matrix::{Matrix, Target};
use super::threads;

pub(super) const ENTRIES: Entries = &[
    ("reference", |call| attention::reference(call, true)),
    ("plain", |call| prefill(call, 1)),
    ("threaded", |call| prefill(call, threads::count())),
];

/// A multiple of the tiles of both products. More would read K and V less often, but compute more masked scores.
const QUERIES: usize = 36;

fn prefill(call: Call<'_>, threads: usize) {
    let ([batch, context, heads, kv_heads, head_dim], ([q, k, v], [out])) = (call.sizes(), call.buffers());
    let blocks = context.div_ceil(QUERIES);
    threads::split(threads, batch * heads * blocks, [], |items, []| {
        let mut room = Room::default();
        for item in items {
            let (sequence, head, turn) = (item / blocks / heads, item / blocks % heads, item % blocks);
            // Late blocks see more keys. Taking them from both ends in turn gives threads equal work.
            let first = QUERIES * if turn % 2 == 0 { blocks - 1 - turn / 2 } else { turn / 2 };
            let keys = context.min(first + QUERIES);
            let kv_start = (sequence * context * kv_heads + head / (heads / kv_heads)) * head_dim;
            let [k, v] = [k, v].map(|values| Matrix::new(values, kv_start, kv_heads * head_dim));
            let (start, stride) = (((sequence * context + first) * heads + head) * head_dim, heads * head_dim);
            // SAFETY: items cover different queries or heads, and each goes to one thread.
            let (q, out) = (Matrix::new(q, start, stride), Target { values: unsafe { out.alias() }, start, stride });
            Block { q, k, v, out, queries: keys - first, head_dim, keys, is_causal: true }.attend(&mut room);
        }
    });
}
