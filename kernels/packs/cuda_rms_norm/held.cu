// One read: the row waits in registers while its squares are summed. `hidden` is a whole number of chunks.
#include "chunks.cuh"
#include "teams.cuh"

using Element = LABEL_DTYPE;

constexpr int COUNT = PER_CHUNK<Element>, CHUNKS = PARAM_CHUNKS;

extern "C" __global__ void __launch_bounds__(1024)
    held(const Element* __restrict__ x, const Element* __restrict__ weight, Element* __restrict__ y, long long tokens,
         long long hidden, float epsilon) {
    const int first = Team::rank() * COUNT, stride = Team::size() * COUNT;
    const int columns = Team::row() < tokens ? hidden : 0;
    const long long start = Team::row() * hidden;

    // The weights are asked for before the reduction, which hides their latency.
    Chunk<Element> values[CHUNKS], weights[CHUNKS];
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; ++chunk) {
        const int column = first + chunk * stride;
        if (column < columns) values[chunk] = load<COUNT>(x + start + column);
        if (column < columns) weights[chunk] = load<COUNT>(weight + column);
    }
    float squares = 0;
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; ++chunk) {
        if (first + chunk * stride >= columns) continue;
#pragma unroll
        for (int at = 0; at < COUNT; ++at) squares += values[chunk][at] * values[chunk][at];
    }
    const float scale = rsqrtf(Team::reduce<Sum>(squares) / hidden + epsilon);
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; ++chunk) {
        const int column = first + chunk * stride;
        if (column >= columns) continue;
        store<COUNT>(y + start + column, [&](int at) { return values[chunk][at] * scale * weights[chunk][at]; });
    }
}
