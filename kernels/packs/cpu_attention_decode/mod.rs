//! The heads of a group attend together, so K and V are read once.

use super::attention::{self, Block, Room};
use super::executable::{Call, Entries};
use super::matrix::{Matrix, Target};
use super::threads;

pub(super) const ENTRIES: Entries = &[
    ("reference", |call| attention::reference(call, false)),
    ("plain", |call| decode(call, 1)),
    ("threaded", |call| decode(call, threads::count())),
];

fn decode(call: Call<'_>, threads: usize) {
    let ([batch, context, heads, kv_heads, head_dim], ([q, k, v], [out])) = (call.sizes(), call.buffers());
    let queries = heads / kv_heads;
    threads::split(threads, batch * kv_heads, [(out, queries * head_dim)], |groups, [mut out]| {
        let mut room = Room::default();
        for group in groups {
            let kv_start = (group / kv_heads * context * kv_heads + group % kv_heads) * head_dim;
            let [k, v] = [k, v].map(|values| Matrix::new(values, kv_start, kv_heads * head_dim));
            let start = group * queries * head_dim;
            let q = Matrix::new(q, start, head_dim);
            let out = Target { values: out.split_off_front(start + queries * head_dim), start, stride: head_dim };
            Block { q, k, v, out, queries, head_dim, keys: context, is_causal: false }.attend(&mut room);
        }
    });
}
