// Flash attention on tensor cores. Each of four warps takes a quarter of the block's queries, and all share K and V:
// a tile of values arrives while the scores are computed, and the next tile of keys while the values are summed.
#include "flash.cuh"
#include "query_tile.cuh"

constexpr int HEAD_DIM = PARAM_HEAD_DIM, QUERIES = PARAM_QUERIES, KEYS = 64;
constexpr int WARPS = 4, THREADS = WARPS * WARP, PER_WARP = QUERIES / WARPS, BANDS = PER_WARP / 16;

using Flash = FlashWarp<Element, HEAD_DIM, BANDS, KEYS>;

// pack.toml has its size.
struct Shared {
    union {
        SharedRows<Element, QUERIES, HEAD_DIM> queries;
        Flash::Queries of_warp[WARPS];
    };
    Flash::Keys keys, values;
};

// The result goes through the warp's own rows of shared memory, to leave in 16-byte stores.
__device__ __forceinline__ void write_rows(const Flash& flash, Flash::Queries& staged, Element* out, long long stride,
                                           int rows) {
    constexpr int COUNT = PER_CHUNK<Element>, CHUNKS_PER_ROW = HEAD_DIM / COUNT;
#pragma unroll
    for (int at = 0; at < BANDS * 2; ++at) {
        const int band = at / 2, half = at % 2;
        const float share = 1 / flash.row_total(band, half);
#pragma unroll
        for (int group = 0; group < HEAD_DIM / 8; ++group) {
            store<2>(&staged.at[Flash::row(band, half)][Flash::column(group)],
                     [&](int each) { return flash.sums[band][group][half * 2 + each] * share; });
        }
    }
    __syncwarp();
    const int lane = threadIdx.x % WARP, column = lane % CHUNKS_PER_ROW * COUNT;
#pragma unroll
    for (int step = 0; step < PER_WARP; step += WARP / CHUNKS_PER_ROW) {
        const int row = step + lane / CHUNKS_PER_ROW;
        if (row >= rows) continue;
        *reinterpret_cast<Chunk<Element>*>(out + row * stride + column) = load<COUNT>(&staged.at[row][column]);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    tensor(const Element* __restrict__ q, const Element* __restrict__ k, const Element* __restrict__ v,
           Element* __restrict__ out, int context, int heads, int kv_heads, int) {
    extern __shared__ __align__(16) unsigned char memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    const QueryTile<QUERIES> tile(context, heads, kv_heads, HEAD_DIM);
    const int warp = threadIdx.x / WARP, top = warp * PER_WARP, end = tile.first + tile.count;
    k += tile.kv_start, v += tile.kv_start;

    shared.queries.fetch<THREADS>(q + tile.q_start, tile.q_stride, tile.count);
    shared.keys.fetch<THREADS>(k, tile.kv_stride, end);
    commit_copies();
    Flash flash;
    for (int first_key = 0; first_key < end; first_key += KEYS) {
        // Each barrier publishes one tile, and says that everyone has finished with the other.
        wait_for_copies<0>();
        __syncthreads();
        shared.values.fetch<THREADS>(v + first_key * tile.kv_stride, tile.kv_stride, end - first_key);
        commit_copies();
        Flash::Scores scores = {};
        Flash::add_scores(scores, shared.of_warp[warp], shared.keys);

        wait_for_copies<0>();
        __syncthreads();
        if (const int next = first_key + KEYS; next < end) {
            shared.keys.fetch<THREADS>(k + next * tile.kv_stride, tile.kv_stride, end - next);
            commit_copies();
        }
        const int diagonal = tile.first + top - first_key;
        if (diagonal < KEYS) Flash::mask(scores, [&](int row) { return diagonal + row; });
        flash.add_values(scores, shared.values);
    }
    write_rows(flash, shared.of_warp[warp], out + tile.q_start + top * tile.q_stride, tile.q_stride, tile.count - top);
}
