//! Rotary embedding of Q and K: element i of a head turns with element i + head_dim / 2.

use super::executable::{Call, Entries};
use super::lanes::vectorised;
use super::operand::Spare;
use super::threads;

pub(super) const ENTRIES: Entries =
    &[("reference", reference), ("plain", |call| rope(call, 1)), ("threaded", |call| rope(call, threads::count()))];

fn rope(call: Call<'_>, threads: usize) {
    let ([tokens, heads, kv_heads, head_dim], ([q, k, cos_sin], [q_out, k_out])) = (call.sizes(), call.buffers());
    let widths = [heads * head_dim, kv_heads * head_dim];
    threads::split(threads, tokens, [(q_out, widths[0]), (k_out, widths[1])], |tokens, mut outputs| {
        let [angles_spare, x_spare, out_spare] = &mut <[Spare; 3]>::default();
        for token in tokens {
            let angles = cos_sin.read(token * head_dim..(token + 1) * head_dim, angles_spare);
            for ((x, out), width) in [q, k].into_iter().zip(&mut outputs).zip(widths) {
                let row = token * width..(token + 1) * width;
                let x = x.read(row.clone(), x_spare);
                out.write(row, out_spare, |out| rotate(x, angles, out));
            }
        }
    });
}

fn rotate(heads: &[f32], angles: &[f32], out: &mut [f32]) {
    let half = angles.len() / 2;
    let (cos, sin) = angles.split_at(half);
    vectorised!(for (x, out) in heads.chunks_exact(2 * half).zip(out.chunks_exact_mut(2 * half)) {
        let ((low, high), (low_out, high_out)) = (x.split_at(half), out.split_at_mut(half));
        let pairs = low_out.iter_mut().zip(high_out).zip(low.iter().zip(high));
        for (((low_out, high_out), (low, high)), (cos, sin)) in pairs.zip(cos.iter().zip(sin)) {
            (*low_out, *high_out) = (low * cos - high * sin, high * cos + low * sin);
        }
    });
}

fn reference(call: Call<'_>) {
    let ([tokens, heads, kv_heads, head_dim], ([q, k, cos_sin], [q_out, k_out])) = (call.sizes(), call.buffers());
    let half = head_dim / 2;
    for (x, mut out, heads) in [(q, q_out, heads), (k, k_out, kv_heads)] {
        for at in 0..tokens * heads * head_dim {
            let angle = at / (heads * head_dim) * head_dim + at % half;
            let partner = if at % head_dim < half { -x.get(at + half) } else { x.get(at - half) };
            out.set(at, x.get(at) * cos_sin.get(angle) + partner * cos_sin.get(angle + half));
        }
    }
}
