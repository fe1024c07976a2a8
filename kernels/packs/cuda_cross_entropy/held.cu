#include "target.cuh"

extern "C" __global__ void __launch_bounds__(1024)
    held(const Element* __restrict__ logits, const int* __restrict__ targets, float* __restrict__ loss,
         Element* __restrict__ grad, long long tokens, long long vocab) {
    const bool has_row = Team::row() < tokens;
    const long long token = has_row ? Team::row() : 0;
    softmax_held<PARAM_CHUNKS>(logits + token * vocab, grad + token * vocab, has_row ? vocab : 0,
                               Target(logits, targets, loss, token, vocab));
}
