#include "target.cuh"

extern "C" __global__ void __launch_bounds__(1024)
    online(const Element* __restrict__ logits, const int* __restrict__ targets, float* __restrict__ loss,
           Element* __restrict__ grad, long long vocab, int room) {
    extern __shared__ __align__(16) unsigned char kept[];
    const long long token = blockIdx.x;
    const LongRow<Element> row(logits + token * vocab, vocab, reinterpret_cast<Chunk<Element>*>(kept), room);
    softmax_online(row, grad + token * vocab, Target(logits, targets, loss, token, vocab));
}
