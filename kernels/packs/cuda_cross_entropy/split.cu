#include "target.cuh"

extern "C" __global__ void measure_segments(const Element* __restrict__ logits, Normalizer* partials, long long vocab) {
    const Segment<Element> segment(vocab);
    segment.measure_into(partials, logits + segment.row * vocab);
}

extern "C" __global__ void finish_segments(const Element* __restrict__ logits, const int* __restrict__ targets,
                                           float* __restrict__ loss, Element* __restrict__ grad, long long vocab,
                                           const Normalizer* partials) {
    const Segment<Element> segment(vocab);
    segment.finish(partials, logits + segment.row * vocab, grad + segment.row * vocab,
                   Target(logits, targets, loss, segment.row, vocab));
}
