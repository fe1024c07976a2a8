#include "softmax_rows.cuh"

using Element = LABEL_DTYPE;

extern "C" __global__ void __launch_bounds__(1024)
    online(const Element* __restrict__ x, Element* __restrict__ y, long long cols, int room) {
    extern __shared__ __align__(16) unsigned char kept[];
    const long long start = blockIdx.x * cols;
    const LongRow<Element> row(x + start, cols, reinterpret_cast<Chunk<Element>*>(kept), room);
    softmax_online(row, y + start, NoTarget{});
}
