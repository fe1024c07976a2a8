// Three ways to take the softmax of rows. Cross-entropy uses them too, through the hooks of a `Target`:
//   target.subtracted(column)   the place in the chunk at `column` that loses 1, if there is one
//   target.report(max, sum)     called by one thread of each row
#pragma once

#include "exponential.cuh"
#include "long_rows.cuh"
#include "teams.cuh"

struct NoTarget {
    __device__ __forceinline__ int subtracted(long long) const { return -1; }
    __device__ __forceinline__ void report(float, float) const {}
};

// The largest value so far, and the sum of exp(value - max).
struct alignas(8) Normalizer {
    float max, sum;

    template <class Element, int COUNT>
    __device__ __forceinline__ void visit(long long, const Chunk<Element, COUNT>& values) {
        float raised = max;
#pragma unroll
        for (int at = 0; at < COUNT; ++at) raised = fmaxf(raised, values[at]);
        sum *= fast_exp(max - raised);
        max = raised;
#pragma unroll
        for (int at = 0; at < COUNT; ++at) sum += fast_exp(values[at] - max);
    }

    template <class Threads> __device__ __forceinline__ Normalizer across() const {
        const float overall = Threads::template reduce<Max>(max);
        return {overall, Threads::template reduce<Sum>(sum * fast_exp(max - overall))};
    }
};

// Writes each value's share of its row.
template <class Element, class Target> struct Shares {
    Element* y;
    // The column at which the visited part of the row starts.
    long long offset;
    float max, scale;
    Target target;

    template <int COUNT>
    __device__ __forceinline__ void visit(long long column, const Chunk<Element, COUNT>& values) const {
        const int hit = target.subtracted(offset + column);
        store<COUNT>(y + offset + column,
                     [&](int at) { return fmaf(fast_exp(values[at] - max), scale, at == hit ? -1.0f : 0.0f); });
    }
};

// One read: the row waits in registers. `cols` is a whole number of chunks, or 0 for a team with no row.
template <int CHUNKS, class Element, class Target>
__device__ __forceinline__ void softmax_held(const Element* x, Element* y, int cols, Target target) {
    constexpr int COUNT = PER_CHUNK<Element>;
    const int first = Team::rank() * COUNT, stride = Team::size() * COUNT;
    Chunk<Element> held[CHUNKS];
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; ++chunk) {
        if (first + chunk * stride < cols) held[chunk] = load<COUNT>(x + first + chunk * stride);
    }
    Normalizer mine{LOWEST, 0};
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; ++chunk) {
        if (first + chunk * stride < cols) mine.visit(first + chunk * stride, held[chunk]);
    }
    const Normalizer row = mine.across<Team>();
    const Shares<Element, Target> shares{y, 0, row.max, 1 / row.sum, target};
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; ++chunk) {
        if (first + chunk * stride < cols) shares.visit(first + chunk * stride, held[chunk]);
    }
    if (first == 0 && cols > 0) target.report(row.max, row.sum);
}

template <class Element> __device__ __forceinline__ Normalizer measure(const LongRow<Element>& row) {
    return row.first_pass(Normalizer{LOWEST, 0}).template across<BlockTeam>();
}

// `offset` is the column at which `part` starts.
template <class Element, class Target>
__device__ __forceinline__ void normalize(const LongRow<Element>& part, long long offset, Element* y, Normalizer row,
                                          Target target) {
    part.second_pass(Shares<Element, Target>{y, offset, row.max, 1 / row.sum, target});
    if (offset == 0 && threadIdx.x == 0) target.report(row.max, row.sum);
}

// A block to a row of any length.
template <class Element, class Target>
__device__ __forceinline__ void softmax_online(const LongRow<Element>& row, Element* y, Target target) {
    normalize(row, 0, y, measure(row), target);
}

// Several blocks to a row, in two launches: for when there are too few rows to fill the GPU.
template <class Element> struct Segment {
    static constexpr int COLUMNS = 4096;

    unsigned per_row;
    long long row, offset, length;

    __device__ __forceinline__ explicit Segment(long long cols) : per_row((cols + COLUMNS - 1) / COLUMNS) {
        row = blockIdx.x / per_row;
        offset = (long long)(blockIdx.x % per_row) * COLUMNS;
        length = cols - offset < COLUMNS ? cols - offset : COLUMNS;
    }

    // Here and below, x and y are the start of this block's row.
    __device__ __forceinline__ void measure_into(Normalizer* partials, const Element* x) const {
        const Normalizer found = measure(LongRow<Element>(x + offset, length, nullptr, 0));
        if (threadIdx.x == 0) partials[blockIdx.x] = found;
    }

    template <class Target>
    __device__ __forceinline__ void finish(const Normalizer* partials, const Element* x, Element* y,
                                           Target target) const {
        Normalizer mine{LOWEST, 0};
        for (unsigned at = threadIdx.x; at < per_row; at += blockDim.x) {
            const Normalizer other = partials[row * per_row + at];
            const float max = fmaxf(mine.max, other.max);
            mine = {max, mine.sum * fast_exp(mine.max - max) + other.sum * fast_exp(other.max - max)};
        }
        normalize(LongRow<Element>(x + offset, length, nullptr, 0), offset, y, mine.across<BlockTeam>(), target);
    }
};
