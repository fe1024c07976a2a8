#include "reference_rows.cuh"

using Element = LABEL_DTYPE;

extern "C" __global__ void reference(const Element* x, Element* y, long long, long long cols) {
    const long long start = blockIdx.x * cols;
    const auto value = [&](long long at) { return (double)widen(x[start + at]); };
    const double max = max_of(cols, value);
    const double sum = sum_of(cols, [&](long long at) { return exp(value(at) - max); });
    for (long long at = threadIdx.x; at < cols; at += REFERENCE_THREADS) {
        y[start + at] = narrow<Element>(exp(value(at) - max) / sum);
    }
}
