#include "elementwise.cuh"
#include "exponential.cuh"

using Element = LABEL_DTYPE;

// A very negative gate makes the divisor infinite, and the result 0, as it should be.
__device__ __forceinline__ float gated(float gate, float up) { return __fdividef(gate, 1 + fast_exp(-gate)) * up; }

extern "C" __global__ void __launch_bounds__(THREADS)
    swiglu(const Element* gate, const Element* up, Element* y, long long elements) {
    map_elements<PER_CHUNK<Element>, PARAM_CHUNKS>(elements, Binary<Element, gated>{gate, up, y});
}
