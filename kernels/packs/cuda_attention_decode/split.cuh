// Flash decoding: a block of one warp takes PARAM_KEYS keys of one KV head, and a second launch merges the splits.
// For each head and split, the scratch has head_dim weighted sums, then the largest score, then the sum of weights.
#pragma once

#include "chunks.cuh"
#include "teams.cuh"

using Element = LABEL_DTYPE;
using Cached = LABEL_KV_DTYPE;

constexpr int KEYS = PARAM_KEYS;

// This block's share, when a block takes up to HEADS heads of a group.
template <int HEADS> struct Split {
    int head_count, key_count, head_dim;
    // In elements: where its first head is in Q, where its first key is in K and V, and how far apart keys are.
    long long q_start, kv_start, kv_stride;
    float* first_partial;
    long long partial_stride;

    // Heads change fastest, so blocks that run together read neighbouring memory, or the same keys out of L2.
    __device__ __forceinline__ Split(float* partials, int context, int heads, int kv_heads, int head_dim)
        : head_dim(head_dim), kv_stride((long long)kv_heads * head_dim) {
        const unsigned group = heads / kv_heads, parts = (group + HEADS - 1) / HEADS, splits = (context - 1) / KEYS + 1;
        const unsigned part = blockIdx.x % parts, kv_head = blockIdx.x / parts % kv_heads;
        const unsigned along = blockIdx.x / parts / kv_heads, split = along % splits;
        const long long sequence = along / splits, query = sequence * heads + kv_head * group + part * HEADS;
        head_count = min(HEADS, (int)(group - part * HEADS));
        key_count = min(KEYS, (int)(context - split * KEYS));
        q_start = query * head_dim;
        kv_start = (sequence * context + split * KEYS) * kv_stride + (long long)kv_head * head_dim;
        partial_stride = (long long)splits * (head_dim + 2);
        first_partial = partials + (query * splits + split) * (head_dim + 2);
    }

    __device__ __forceinline__ float* sums(int head) const { return first_partial + head * partial_stride; }

    __device__ __forceinline__ void report(int head, float max, float total) const {
        sums(head)[head_dim] = max;
        sums(head)[head_dim + 1] = total;
    }
};
