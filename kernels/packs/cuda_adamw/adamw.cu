#include "elementwise.cuh"

using Element = LABEL_DTYPE;

struct Update {
    Element* param;
    const Element* grad;
    float *m, *v;
    float lr, beta1, beta2, epsilon, weight_decay, unbias1, unbias2;

    template <int COUNT> struct Held {
        Chunk<Element, COUNT> param, grad;
        Chunk<float, COUNT> m, v;
    };

    template <int COUNT> __device__ __forceinline__ Held<COUNT> read(long long at) const {
        return {load<COUNT>(param + at), load<COUNT>(grad + at), load<COUNT>(m + at), load<COUNT>(v + at)};
    }

    template <int COUNT> __device__ __forceinline__ void write(long long at, const Held<COUNT>& old) const {
        const auto mean = [&](int each) { return beta1 * old.m[each] + (1 - beta1) * old.grad[each]; };
        const auto square = [&](int each) {
            return beta2 * old.v[each] + (1 - beta2) * old.grad[each] * old.grad[each];
        };
        store<COUNT>(m + at, mean);
        store<COUNT>(v + at, square);
        store<COUNT>(param + at, [&](int each) {
            const float step = mean(each) * unbias1 / (sqrtf(square(each) * unbias2) + epsilon);
            return old.param[each] - lr * (step + weight_decay * old.param[each]);
        });
    }
};

extern "C" __global__ void __launch_bounds__(THREADS)
    adamw(Element* param, const Element* grad, float* m, float* v, long long elements, float lr, float beta1,
          float beta2, float epsilon, float weight_decay, float correction1, float correction2) {
    const Update update{param, grad, m, v, lr, beta1, beta2, epsilon, weight_decay, 1 / correction1, 1 / correction2};
    // The moments are most of the traffic, so they set the chunk: a warp's access to them then has no gaps.
    map_elements<PER_CHUNK<float>, PARAM_CHUNKS>(elements, update);
}
