// Which queries a block takes: up to QUERIES tokens in a row, of one head.
#pragma once

#include "numbers.cuh"

using Element = LABEL_DTYPE;
using Cached = LABEL_KV_DTYPE;

template <int QUERIES> struct QueryTile {
    int first, count;
    // In elements: where the first query is, where key 0 is, and how far apart tokens are.
    long long q_start, kv_start, q_stride, kv_stride;

    // The last tiles have the most keys, so they start first and short ones fill the tail. Heads change fastest, so
    // those of a group run together and share K and V in L2.
    __device__ __forceinline__ QueryTile(int context, int heads, int kv_heads, int head_dim)
        : q_stride((long long)heads * head_dim), kv_stride((long long)kv_heads * head_dim) {
        const unsigned tiles = (context - 1) / QUERIES + 1, along = blockIdx.x / heads;
        const long long head = blockIdx.x % heads, sequence = along / tiles;
        first = (tiles - 1 - along % tiles) * QUERIES;
        count = min(QUERIES, context - first);
        q_start = (sequence * context + first) * q_stride + head * head_dim;
        kv_start = sequence * context * kv_stride + (int)head / (heads / kv_heads) * (long long)head_dim;
    }
};
