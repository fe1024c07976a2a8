// Flash attention without tensor cores, for any head_dim and types. A block takes 64 queries and PARAM_COLUMNS columns
// of their output; wider heads are shared among blocks, which each compute the scores. A thread has 4 x 4 scores.
#include "chunks.cuh"
#include "online_softmax.cuh"
#include "query_tile.cuh"

constexpr int THREADS = 256, TILE = 64, PATCH = 4, LANES = TILE / PATCH, SLICES = PARAM_COLUMNS / TILE;

// The padding spreads a column of 16-byte reads over the banks.
struct alignas(16) Tile {
    float at[TILE][TILE + PATCH];

    // What lies beyond `rows` or `columns` becomes 0.
    template <class Stored>
    __device__ __forceinline__ void fill(const Stored* from, long long stride, int rows, int columns) {
        constexpr int STEP = THREADS / TILE;
        const int first = threadIdx.x / TILE, column = threadIdx.x % TILE;
        from += first * stride + column;
#pragma unroll 8
        for (int step = 0; step < TILE; step += STEP, from += STEP * stride) {
            at[first + step][column] = first + step < rows && column < columns ? widen(*from) : 0;
        }
    }

    __device__ __forceinline__ Chunk<float> four(int row, int column) const { return load<PATCH>(&at[row][column]); }
};

// A thread's rows are top to top + 3, and its keys are lane, lane + 16, and so on.
__device__ __forceinline__ void add_scores(float (&scores)[PATCH][PATCH], const Tile& queries, const Tile& keys,
                                           int top, int lane, int depth) {
    for (int column = 0; column < depth; column += PATCH) {
#pragma unroll
        for (int key = 0; key < PATCH; ++key) {
            const auto of_key = keys.four(lane + key * LANES, column);
#pragma unroll
            for (int row = 0; row < PATCH; ++row) {
                const auto of_query = queries.four(top + row, column);
#pragma unroll
                for (int at = 0; at < PATCH; ++at) scores[row][key] += of_query[at] * of_key[at];
            }
        }
    }
}

// A thread's columns are 4 * lane to 4 * lane + 3.
__device__ __forceinline__ void add_values(float (&sums)[PATCH][PATCH], const Tile& weights, const Tile& values,
                                           int top, int lane) {
#pragma unroll 2
    for (int first = 0; first < TILE; first += PATCH) {
#pragma unroll
        for (int key = 0; key < PATCH; ++key) {
            const auto value = values.four(first + key, lane * PATCH);
#pragma unroll
            for (int row = 0; row < PATCH; ++row) {
                const float weight = weights.four(top + row, first)[key];
#pragma unroll
                for (int at = 0; at < PATCH; ++at) sums[row][at] += weight * value[at];
            }
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    tiled(const Element* __restrict__ q, const Cached* __restrict__ k, const Cached* __restrict__ v,
          Element* __restrict__ out, int context, int heads, int kv_heads, int head_dim) {
    // The left tile holds queries and then weights. The right one holds keys and then values.
    __shared__ Tile left, right;
    const QueryTile<TILE> tile(context, heads, kv_heads, head_dim);
    const int lane = threadIdx.x % LANES, top = threadIdx.x / LANES * PATCH, first_column = blockIdx.y * PARAM_COLUMNS;
    const float scale = rsqrtf(head_dim);
    q += tile.q_start, out += tile.q_start, k += tile.kv_start, v += tile.kv_start;

    float sums[SLICES][PATCH][PATCH] = {}, total[PATCH] = {}, max[PATCH] = {LOWEST, LOWEST, LOWEST, LOWEST};
    for (int first_key = 0; first_key <= tile.first; first_key += TILE) {
        const long long kv_at = first_key * tile.kv_stride;
        float scores[PATCH][PATCH] = {};
        for (int column = 0; column < head_dim; column += TILE) {
            left.fill(q + column, tile.q_stride, tile.count, head_dim - column);
            right.fill(k + kv_at + column, tile.kv_stride, context - first_key, head_dim - column);
            __syncthreads();
            add_scores(scores, left, right, top, lane, min(TILE, head_dim - column));
            __syncthreads();
        }
#pragma unroll
        for (int row = 0; row < PATCH; ++row) {
#pragma unroll
            for (int key = 0; key < PATCH; ++key) {
                const bool is_visible = first_key + lane + key * LANES <= tile.first + top + row;
                scores[row][key] = is_visible ? scores[row][key] * scale : minus_infinity();
            }
            const float decay = raise_and_weigh<LANES>(scores[row], max[row], total[row]);
#pragma unroll
            for (int key = 0; key < PATCH; ++key) left.at[top + row][lane + key * LANES] = scores[row][key];
#pragma unroll
            for (int at = 0; at < SLICES * PATCH; ++at) sums[at / PATCH][row][at % PATCH] *= decay;
        }
#pragma unroll
        for (int slice = 0; slice < SLICES; ++slice) {
            const int column = first_column + slice * TILE;
            right.fill(v + kv_at + column, tile.kv_stride, context - first_key, head_dim - column);
            __syncthreads();
            add_values(sums[slice], left, right, top, lane);
            __syncthreads();
        }
    }

#pragma unroll
    for (int row = 0; row < PATCH; ++row) {
        const float share = 1 / across_lanes<Sum, LANES>(total[row]);
#pragma unroll
        for (int at = 0; at < SLICES * PATCH; ++at) {
            const int column = first_column + at / PATCH * TILE + lane * PATCH + at % PATCH;
            if (top + row >= tile.count || column >= head_dim) continue;
            out[(top + row) * tile.q_stride + column] = narrow<Element>(sums[at / PATCH][row][at % PATCH] * share);
        }
    }
}
