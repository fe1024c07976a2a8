//! Decodes GGUF's blocks of weights on the CPU: by the run for kernels, and by the weight for references.

use half::f16;

use crate::cpu::lanes::vectorised;
use crate::dtype::Dtype;

pub(super) fn widen(dtype: Dtype, bytes: &[u8], into: &mut [f32]) {
    macro_rules! each_block {
        ($decode:ident) => {
            vectorised!(for (weights, block) in into.as_chunks_mut().0.iter_mut().zip(bytes.as_chunks().0) {
                $decode(block, weights);
            })
        };
    }
    match dtype {
        Dtype::Q4_0 => each_block!(q4_0),
        Dtype::Q8_0 => each_block!(q8_0),
        Dtype::Q4K => each_block!(q4_k),
        Dtype::Q5K => each_block!(q5_k),
        Dtype::Q6K => each_block!(q6_k),
        other => unreachable!("{other:?} has no blocks"),
    }
}

#[inline(always)]
fn scale_at(block: &[u8], at: usize) -> f32 {
    f16::from_le_bytes([block[at], block[at + 1]]).to_f32_const()
}

/// Ends a turn of an outer loop. Without it, the compiler gathers across turns, and decodes several times more slowly.
#[inline(always)]
fn vectorise_only_within() {
    std::hint::black_box(());
}

#[inline(always)]
fn q4_0(block: &[u8; 18], weights: &mut [f32; 32]) {
    let scale = scale_at(block, 0);
    for at in 0..16 {
        let pair = i32::from(block[2 + at]);
        weights[at] = scale * ((pair & 15) - 8) as f32;
        weights[at + 16] = scale * ((pair >> 4) - 8) as f32;
    }
    vectorise_only_within();
}

#[inline(always)]
fn q8_0(block: &[u8; 34], weights: &mut [f32; 32]) {
    let scale = scale_at(block, 0);
    for at in 0..32 {
        weights[at] = scale * f32::from(block[2 + at] as i8);
    }
}

#[inline(always)]
fn q4_k(block: &[u8; 144], weights: &mut [f32; 256]) {
    groups_with_minimums(block, &block[16..], &[0; 32], weights);
}

#[inline(always)]
fn q5_k(block: &[u8; 176], weights: &mut [f32; 256]) {
    groups_with_minimums(block, &block[48..], &block[16..48], weights);
}

/// Eight groups of 32 weights. Each has a 6-bit scale and minimum, packed into 12 bytes after those of the block.
#[inline(always)]
fn groups_with_minimums(block: &[u8], nibbles: &[u8], fifth_bits: &[u8], weights: &mut [f32; 256]) {
    let word = |at: usize| u32::from_le_bytes([block[at], block[at + 1], block[at + 2], block[at + 3]]);
    let unpack = |first: u32, low_nibbles: u32| {
        let last = low_nibbles & 0x0f0f_0f0f | first >> 2 & 0x3030_3030;
        (u64::from(first & 0x3f3f_3f3f) | u64::from(last) << 32).to_le_bytes()
    };
    let (scales, minimums) = (unpack(word(4), word(12)), unpack(word(8), word(12) >> 4));
    let (scale_unit, minimum_unit) = (scale_at(block, 0), scale_at(block, 2));
    for (group, weights) in weights.as_chunks_mut::<32>().0.iter_mut().enumerate() {
        let (scale, minimum) = (scale_unit * f32::from(scales[group]), minimum_unit * f32::from(minimums[group]));
        let nibbles = &nibbles[group / 2 * 32..][..32];
        for at in 0..32 {
            let level = i32::from(nibbles[at]) >> (group % 2 * 4) & 15 | (i32::from(fifth_bits[at]) >> group & 1) << 4;
            weights[at] = scale * level as f32 - minimum;
        }
        vectorise_only_within();
    }
}

/// Sixteen groups of 16 weights, each with a signed 8-bit scale.
#[inline(always)]
fn q6_k(block: &[u8; 210], weights: &mut [f32; 256]) {
    let unit = scale_at(block, 208);
    for (pair, weights) in weights.as_chunks_mut::<32>().0.iter_mut().enumerate() {
        let (first, second) = (f32::from(block[192 + 2 * pair] as i8), f32::from(block[193 + 2 * pair] as i8));
        let (half, quarter) = (pair / 4, pair % 4);
        let (nibbles, tops) = (&block[half * 64 + quarter % 2 * 32..][..32], &block[128 + half * 32..][..32]);
        for at in 0..32 {
            let low = i32::from(nibbles[at]) >> (quarter / 2 * 4) & 15;
            let level = low | (i32::from(tops[at]) >> (quarter * 2) & 3) << 4;
            weights[at] = unit * if at < 16 { first } else { second } * (level - 32) as f32;
        }
        vectorise_only_within();
    }
}

/// The weight at a position, read field by field.
pub(super) fn weight(dtype: Dtype, bytes: &[u8], position: usize) -> f64 {
    let at = position % if matches!(dtype, Dtype::Q4_0 | Dtype::Q8_0) { 32 } else { 256 };
    let block = &bytes[dtype.bytes(position - at)..];
    let bits = |byte: usize, first: usize, count: usize| f64::from(block[byte] >> first & ((1 << count) - 1));
    let half = |byte: usize| f16::from_le_bytes([block[byte], block[byte + 1]]).to_f64_const();
    let signed = |byte: usize| f64::from(block[byte] as i8);
    match dtype {
        Dtype::Q4_0 => half(0) * (bits(2 + at % 16, at / 16 * 4, 4) - 8.0),
        Dtype::Q8_0 => half(0) * signed(2 + at),
        Dtype::Q4K | Dtype::Q5K => {
            let group = at / 32;
            let [scale, minimum] = match group {
                0..4 => [bits(4 + group, 0, 6), bits(8 + group, 0, 6)],
                _ => [0, 4].map(|shift| bits(8 + group, shift, 4) + 16.0 * bits(group + shift, 6, 2)),
            };
            let (nibbles, fifth) = if dtype == Dtype::Q5K { (48, bits(16 + at % 32, group, 1)) } else { (16, 0.0) };
            let level = bits(nibbles + at / 64 * 32 + at % 32, group % 2 * 4, 4) + 16.0 * fifth;
            half(0) * scale * level - half(2) * minimum
        }
        Dtype::Q6K => {
            let low = bits(at / 128 * 64 + at % 64, at % 128 / 64 * 4, 4);
            let high = bits(128 + at / 128 * 32 + at % 32, at % 128 / 32 * 2, 2);
            half(208) * signed(192 + at / 16) * (low + 16.0 * high - 32.0)
        }
        other => unreachable!("{other:?} has no blocks"),
    }
}
