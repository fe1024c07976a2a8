#include "reference_rows.cuh"

using Element = LABEL_DTYPE;

extern "C" __global__ void reference(const Element* logits, const int* targets, float* loss, Element* grad, long long,
                                     long long vocab) {
    const long long token = blockIdx.x, start = token * vocab;
    const auto logit = [&](long long at) { return (double)widen(logits[start + at]); };
    const double max = max_of(vocab, logit);
    const double log_sum = max + log(sum_of(vocab, [&](long long at) { return exp(logit(at) - max); }));
    const int target = targets[token];
    for (long long at = threadIdx.x; at < vocab; at += REFERENCE_THREADS) {
        grad[start + at] = narrow<Element>(exp(logit(at) - log_sum) - (at == target));
    }
    if (threadIdx.x == 0) loss[token] = log_sum - (target >= 0 && target < vocab ? logit(target) : log(0.0));
}
