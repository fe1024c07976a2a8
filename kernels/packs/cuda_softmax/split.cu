#include "softmax_rows.cuh"

using Element = LABEL_DTYPE;

extern "C" __global__ void measure_segments(const Element* __restrict__ x, Normalizer* partials, long long cols) {
    const Segment<Element> segment(cols);
    segment.measure_into(partials, x + segment.row * cols);
}

extern "C" __global__ void finish_segments(const Element* __restrict__ x, Element* __restrict__ y, long long cols,
                                           const Normalizer* partials) {
    const Segment<Element> segment(cols);
    segment.finish(partials, x + segment.row * cols, y + segment.row * cols, NoTarget{});
}
