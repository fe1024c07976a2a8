#include "softmax_rows.cuh"

using Element = LABEL_DTYPE;

extern "C" __global__ void __launch_bounds__(1024)
    held(const Element* __restrict__ x, Element* __restrict__ y, long long rows, long long cols) {
    const long long start = Team::row() * cols;
    softmax_held<PARAM_CHUNKS>(x + start, y + start, Team::row() < rows ? cols : 0, NoTarget{});
}
