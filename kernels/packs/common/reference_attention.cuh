// Attention of one query by one block, as the textbook has it: find the largest score, then take a weighted mean.
#pragma once

#include "reference_rows.cuh"

// Successive keys, and values, are `stride` elements apart.
template <class Element, class Cached>
__device__ void attend(const Element* q, const Cached* k, const Cached* v, Element* out, int keys, long long stride,
                       int head_dim) {
    // Columns that a thread sums at once. Wider heads take several rounds.
    constexpr int COLUMNS = 4;
    __shared__ double weights[REFERENCE_THREADS];
    const int rank = threadIdx.x;
    const double scale = 1 / sqrt((double)head_dim);
    const auto score = [&](long long key) {
        double dot = 0;
        for (int at = 0; at < head_dim; ++at) dot += (double)widen(q[at]) * widen(k[key * stride + at]);
        return dot * scale;
    };
    const double max = max_of(keys, score);
    for (int round = 0; round < head_dim; round += COLUMNS * REFERENCE_THREADS) {
        double total = 0, sums[COLUMNS] = {};
        for (int first = 0; first < keys; first += REFERENCE_THREADS) {
            if (first + rank < keys) weights[rank] = exp(score(first + rank) - max);
            __syncthreads();
            for (int key = first; key < keys && key < first + REFERENCE_THREADS; ++key) {
                total += weights[key - first];
                for (int each = 0; each < COLUMNS; ++each) {
                    const int column = round + each * REFERENCE_THREADS + rank;
                    if (column < head_dim) sums[each] += weights[key - first] * widen(v[key * stride + column]);
                }
            }
            __syncthreads();
        }
        for (int each = 0; each < COLUMNS; ++each) {
            const int column = round + each * REFERENCE_THREADS + rank;
            if (column < head_dim) out[column] = narrow<Element>(sums[each] / total);
        }
    }
}
