// A thread takes COUNT pairs of one token, in PARAM_HEADS heads, so it reads its cosines and sines once for them all.
// The heads of K are numbered after those of Q.
#include "chunks.cuh"

using Element = LABEL_DTYPE;

constexpr int THREADS = 128, HEADS = PARAM_HEADS;

template <int COUNT>
__device__ __forceinline__ void rotate(const Element* q, const Element* k, const float* cos_sin, Element* q_out,
                                       Element* k_out, long long tokens, int heads, int kv_heads, int head_dim) {
    const int half = head_dim / 2, all_heads = heads + kv_heads;
    const unsigned per_head = half / COUNT, per_token = per_head * ((all_heads + HEADS - 1) / HEADS);
    const unsigned long long thread = (unsigned long long)blockIdx.x * THREADS + threadIdx.x;
    const long long token = thread / per_token;
    if (token >= tokens) return;
    const unsigned within = thread - token * per_token;
    const int first_head = within / per_head * HEADS, column = within % per_head * COUNT;
    const auto place = [&](int head) {
        return (head < heads ? token * heads + head : token * kv_heads + (head - heads)) * head_dim + column;
    };

    const auto cosine = load<COUNT>(cos_sin + token * head_dim + column);
    const auto sine = load<COUNT>(cos_sin + token * head_dim + half + column);
    Chunk<Element, COUNT> low[HEADS], high[HEADS];
#pragma unroll
    for (int head = 0; head < HEADS; ++head) {
        if (first_head + head >= all_heads) continue;
        const Element* from = (first_head + head < heads ? q : k) + place(first_head + head);
        low[head] = load<COUNT>(from);
        high[head] = load<COUNT>(from + half);
    }
#pragma unroll
    for (int head = 0; head < HEADS; ++head) {
        if (first_head + head >= all_heads) continue;
        Element* to = (first_head + head < heads ? q_out : k_out) + place(first_head + head);
        store<COUNT>(to, [&](int at) { return low[head][at] * cosine[at] - high[head][at] * sine[at]; });
        store<COUNT>(to + half, [&](int at) { return high[head][at] * cosine[at] + low[head][at] * sine[at]; });
    }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    vector(const Element* q, const Element* k, const float* cos_sin, Element* q_out, Element* k_out, long long tokens,
           int heads, int kv_heads, int head_dim) {
    rotate<PER_CHUNK<Element>>(q, k, cos_sin, q_out, k_out, tokens, heads, kv_heads, head_dim);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    scalar(const Element* q, const Element* k, const float* cos_sin, Element* q_out, Element* k_out, long long tokens,
           int heads, int kv_heads, int head_dim) {
    rotate<1>(q, k, cos_sin, q_out, k_out, tokens, heads, kv_heads, head_dim);
}
