// A thread for each element of Q, and then of K.
#include "numbers.cuh"

using Element = LABEL_DTYPE;

__device__ Element rotated(const Element* x, const float* cos_sin, long long at, int heads, int head_dim) {
    const int half = head_dim / 2, column = at % head_dim;
    const float* angles = cos_sin + at / head_dim / heads * head_dim + column % half;
    const double partner = column < half ? -widen(x[at + half]) : widen(x[at - half]);
    return narrow<Element>((double)widen(x[at]) * angles[0] + partner * angles[half]);
}

extern "C" __global__ void reference(const Element* q, const Element* k, const float* cos_sin, Element* q_out,
                                     Element* k_out, long long tokens, int heads, int kv_heads, int head_dim) {
    const long long at = (long long)blockIdx.x * blockDim.x + threadIdx.x, in_k = at - tokens * heads * head_dim;
    if (in_k < 0) {
        q_out[at] = rotated(q, cos_sin, at, heads, head_dim);
    } else if (in_k < tokens * kv_heads * head_dim) {
        k_out[in_k] = rotated(k, cos_sin, in_k, kv_heads, head_dim);
    }
}
