// The loop of an elementwise kernel, for any length. Each thread takes CHUNKS chunks of COUNT elements.
#pragma once

#include "chunks.cuh"

constexpr int THREADS = 256;

// Calls op.write(at, op.read<N>(at)) across the elements, where N is COUNT, or 1 at a ragged end. A thread reads all
// its chunks before it writes any, so that its loads are in flight together.
template <int COUNT, int CHUNKS, class Op> __device__ __forceinline__ void map_elements(long long elements, Op op) {
    constexpr int STRIDE = THREADS * COUNT;
    const long long first = (long long)blockIdx.x * (STRIDE * CHUNKS) + threadIdx.x * COUNT;
    const long long whole = elements & -COUNT;
    decltype(op.template read<COUNT>(0)) held[CHUNKS];
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; ++chunk) {
        if (first + chunk * STRIDE < whole) held[chunk] = op.template read<COUNT>(first + chunk * STRIDE);
    }
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; ++chunk) {
        if (first + chunk * STRIDE < whole) op.write(first + chunk * STRIDE, held[chunk]);
    }
    const long long lone = whole + threadIdx.x;
    if (blockIdx.x == 0 && lone < elements) op.write(lone, op.template read<1>(lone));
}

// The op y = combine(a, b).
template <class Element, float combine(float, float)> struct Binary {
    const Element *a, *b;
    Element* y;

    template <int COUNT> struct Held {
        Chunk<Element, COUNT> a, b;
    };

    template <int COUNT> __device__ __forceinline__ Held<COUNT> read(long long at) const {
        return {load<COUNT>(a + at), load<COUNT>(b + at)};
    }

    template <int COUNT> __device__ __forceinline__ void write(long long at, const Held<COUNT>& held) const {
        store<COUNT>(y + at, [&](int each) { return combine(held.a[each], held.b[each]); });
    }
};
