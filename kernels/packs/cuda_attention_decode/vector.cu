// A team of lanes takes a key, with eight columns to a lane, and uses each read of K and V for PARAM_HEADS heads.
// Each team keeps a softmax of its own, so teams meet only at the end.
#include "online_softmax.cuh"
#include "split.cuh"

constexpr int HEADS = PARAM_HEADS, COUNT = 8;
// Keys that a team has in flight: 4 KiB for the warp, with their values.
constexpr int BATCH = 8 / sizeof(Cached);

template <int LANES>
__device__ __forceinline__ void attend(const Element* q, const Cached* k, const Cached* v, const Split<HEADS>& split) {
    constexpr int TEAMS = WARP / LANES, STEP = BATCH * TEAMS;
    const int team = threadIdx.x / LANES, column = threadIdx.x % LANES * COUNT;
    // Spare lanes, heads and keys repeat a real one and count for nothing, so that no load needs a branch.
    const bool has_columns = column < split.head_dim;
    const int read_column = has_columns ? column : 0;
    const float scale = has_columns ? rsqrtf(split.head_dim) : 0;

    float query[HEADS][COUNT], sums[HEADS][COUNT] = {}, max[HEADS], total[HEADS] = {};
#pragma unroll
    for (int head = 0; head < HEADS; ++head) {
        const auto chunk = load<COUNT>(q + min(head, split.head_count - 1) * split.head_dim + read_column);
#pragma unroll
        for (int at = 0; at < COUNT; ++at) query[head][at] = chunk[at] * scale;
        max[head] = LOWEST;
    }

    // The next keys are asked for as soon as these are scored, and likewise the values, so loads are always in flight.
    Chunk<Cached, COUNT> keys[BATCH], values[BATCH];
    const auto fetch = [&](Chunk<Cached, COUNT>* to, const Cached* from, int first) {
#pragma unroll
        for (int turn = 0; turn < BATCH; ++turn) {
            const int key = min(first + turn * TEAMS + team, split.key_count - 1);
            to[turn] = load<COUNT>(from + key * split.kv_stride + read_column);
        }
    };
    fetch(keys, k, 0);
    fetch(values, v, 0);
    for (int first = 0; first < split.key_count; first += STEP) {
        float weights[HEADS][BATCH];
#pragma unroll
        for (int turn = 0; turn < BATCH; ++turn) {
#pragma unroll
            for (int head = 0; head < HEADS; ++head) {
                float dot = 0;
#pragma unroll
                for (int at = 0; at < COUNT; ++at) dot += query[head][at] * keys[turn][at];
                dot = across_lanes<Sum, LANES>(dot);
                weights[head][turn] = first + turn * TEAMS + team < split.key_count ? dot : minus_infinity();
            }
        }
        if (first + STEP < split.key_count) fetch(keys, k, first + STEP);
#pragma unroll
        for (int head = 0; head < HEADS; ++head) {
            const float decay = raise_and_weigh(weights[head], max[head], total[head]);
#pragma unroll
            for (int at = 0; at < COUNT; ++at) sums[head][at] *= decay;
        }
#pragma unroll
        for (int turn = 0; turn < BATCH; ++turn) {
#pragma unroll
            for (int head = 0; head < HEADS; ++head) {
#pragma unroll
                for (int at = 0; at < COUNT; ++at) sums[head][at] += weights[head][turn] * values[turn][at];
            }
        }
        if (first + STEP < split.key_count) fetch(values, v, first + STEP);
    }

#pragma unroll
    for (int head = 0; head < HEADS; ++head) {
        const float overall = across_lanes<Max, TEAMS, LANES>(max[head]), decay = fast_exp(max[head] - overall);
        const bool writes = team == 0 && has_columns && head < split.head_count;
#pragma unroll
        for (int at = 0; at < COUNT; ++at) {
            const float sum = across_lanes<Sum, TEAMS, LANES>(sums[head][at] * decay);
            if (writes) split.sums(head)[column + at] = sum;
        }
        const float weight = across_lanes<Sum, TEAMS, LANES>(total[head] * decay);
        if (writes && column == 0) split.report(head, overall, weight);
    }
}

extern "C" __global__ void __launch_bounds__(WARP)
    vector(const Element* __restrict__ q, const Cached* __restrict__ k, const Cached* __restrict__ v,
           float* __restrict__ partials, int context, int heads, int kv_heads, int head_dim) {
    const Split<HEADS> split(partials, context, heads, kv_heads, head_dim);
    q += split.q_start, k += split.kv_start, v += split.kv_start;
    if (head_dim <= 8 * COUNT) {
        attend<8>(q, k, v, split);
    } else if (head_dim <= 16 * COUNT) {
        attend<16>(q, k, v, split);
    } else {
        attend<32>(q, k, v, split);
    }
}
