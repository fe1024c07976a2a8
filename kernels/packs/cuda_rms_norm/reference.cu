#include "reference_rows.cuh"

using Element = LABEL_DTYPE;

extern "C" __global__ void reference(const Element* x, const Element* weight, Element* y, long long, long long hidden,
                                     float epsilon) {
    const long long start = blockIdx.x * hidden;
    const auto value = [&](long long at) { return (double)widen(x[start + at]); };
    const double root = sqrt(sum_of(hidden, [&](long long at) { return value(at) * value(at); }) / hidden + epsilon);
    for (long long at = threadIdx.x; at < hidden; at += REFERENCE_THREADS) {
        y[start + at] = narrow<Element>(value(at) * widen(weight[at]) / root);
    }
}
