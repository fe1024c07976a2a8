#include "numbers.cuh"

using Element = LABEL_DTYPE;

extern "C" __global__ void reference(const Element* gate, const Element* up, Element* y, long long elements) {
    const long long at = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (at >= elements) return;
    const double value = widen(gate[at]);
    y[at] = narrow<Element>(value / (1 + exp(-value)) * widen(up[at]));
}
