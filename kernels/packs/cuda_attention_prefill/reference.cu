#include "reference_attention.cuh"

using Element = LABEL_DTYPE;
using Cached = LABEL_KV_DTYPE;

extern "C" __global__ void reference(const Element* q, const Cached* k, const Cached* v, Element* out, int context,
                                     int heads, int kv_heads, int head_dim) {
    const long long query = blockIdx.x, token = query / heads, kv_head = query % heads / (heads / kv_heads);
    const long long stride = (long long)kv_heads * head_dim;
    const long long start = token / context * context * stride + kv_head * head_dim;
    attend(q + query * head_dim, k + start, v + start, out + query * head_dim, token % context + 1, stride, head_dim);
}
