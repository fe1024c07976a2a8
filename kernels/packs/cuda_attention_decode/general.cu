// Any head_dim: a warp scores its keys for one head, and then sums the values.
#include "exponential.cuh"
#include "split.cuh"

extern "C" __global__ void __launch_bounds__(WARP)
    general(const Element* __restrict__ q, const Cached* __restrict__ k, const Cached* __restrict__ v,
            float* __restrict__ partials, int context, int heads, int kv_heads, int head_dim) {
    __shared__ float weights[KEYS];
    const Split<1> split(partials, context, heads, kv_heads, head_dim);
    const int lane = threadIdx.x;
    const float scale = rsqrtf(head_dim);
    q += split.q_start, k += split.kv_start, v += split.kv_start;

    float max = LOWEST;
    for (int key = 0; key < split.key_count; ++key) {
        float dot = 0;
        for (int at = lane; at < head_dim; at += WARP) dot += widen(q[at]) * widen(k[key * split.kv_stride + at]);
        const float score = across_lanes<Sum>(dot) * scale;
        max = fmaxf(max, score);
        if (key % WARP == lane) weights[key] = score;
    }
    float total = 0;
    for (int key = lane; key < split.key_count; key += WARP) total += weights[key] = fast_exp(weights[key] - max);
    total = across_lanes<Sum>(total);
    __syncwarp();

    for (int at = lane; at < head_dim; at += WARP) {
        float sum = 0;
#pragma unroll 8
        for (int key = 0; key < split.key_count; ++key) sum += weights[key] * widen(v[key * split.kv_stride + at]);
        split.sums(0)[at] = sum;
    }
    if (lane == 0) split.report(0, max, total);
}
