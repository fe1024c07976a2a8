#include "elementwise.cuh"

using Element = LABEL_DTYPE;

__device__ __forceinline__ float plus(float x, float residual) { return x + residual; }

extern "C" __global__ void __launch_bounds__(THREADS)
    add(const Element* x, const Element* residual, Element* y, long long elements) {
    map_elements<PER_CHUNK<Element>, PARAM_CHUNKS>(elements, Binary<Element, plus>{x, residual, y});
}
