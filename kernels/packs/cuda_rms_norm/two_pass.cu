// A block to a row of any length.
#include "long_rows.cuh"
#include "teams.cuh"

using Element = LABEL_DTYPE;

struct Squares {
    float sum;

    template <int COUNT> __device__ __forceinline__ void visit(long long, const Chunk<Element, COUNT>& values) {
#pragma unroll
        for (int at = 0; at < COUNT; ++at) sum += values[at] * values[at];
    }
};

struct Scaler {
    const Element* weight;
    Element* y;
    float scale;
    // The weights line up with the row's chunks only if the row starts on a 16-byte boundary.
    bool is_aligned;

    template <int COUNT> __device__ __forceinline__ void visit(long long column, const Chunk<Element, COUNT>& values) {
        const auto weights = is_aligned ? load<COUNT>(weight + column)
                                        : Chunk<Element, COUNT>::of([&](int at) { return widen(weight[column + at]); });
        store<COUNT>(y + column, [&](int at) { return values[at] * scale * weights[at]; });
    }
};

extern "C" __global__ void __launch_bounds__(1024)
    two_pass(const Element* __restrict__ x, const Element* __restrict__ weight, Element* __restrict__ y,
             long long hidden, float epsilon, int room) {
    extern __shared__ __align__(16) unsigned char kept[];
    const long long start = blockIdx.x * hidden;
    const LongRow<Element> row(x + start, hidden, reinterpret_cast<Chunk<Element>*>(kept), room);
    const float squares = BlockTeam::reduce<Sum>(row.first_pass(Squares{0}).sum);
    row.second_pass(Scaler{weight, y + start, rsqrtf(squares / hidden + epsilon), row.head == 0});
}
