//! Products with GGUF weights on the CPU. Weights are decoded a tile at a time, into the cache and never into memory.

use super::blocked::BLOCKED;
use super::dots::GEMV;
use super::executable::Entries;
use super::matmul::{reference, run};
use super::product::Multiplier;
use super::threads;

pub(super) const ENTRIES: Entries = &[
    ("reference", reference),
    ("gemv", |call| run(call, GEMV, 1)),
    ("gemv_threaded", |call| run(call, GEMV, threads::count())),
    ("blocked", |call| run(call, WHOLE_BLOCKS, 1)),
    ("blocked_threaded", |call| run(call, WHOLE_BLOCKS, threads::count())),
];

/// As deep as the largest block.
const WHOLE_BLOCKS: Multiplier = Multiplier { tile: [256, 64], ..BLOCKED };
