#include "numbers.cuh"

using Element = LABEL_DTYPE;

extern "C" __global__ void reference(const Element* x, const Element* residual, Element* y, long long elements) {
    const long long at = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (at < elements) y[at] = narrow<Element>(widen(x[at]) + widen(residual[at]));
}
