// A block stages tiles of A and B in shared memory, and each of its 16 x 16 threads keeps a patch of C in registers.
// It takes any product on any GPU.
#include "product.cuh"

constexpr int SIDE = 16;
constexpr int THREADS = SIDE * SIDE;
constexpr int PATCH_M = PARAM_BLOCK_M / SIDE;
constexpr int PATCH_N = PARAM_BLOCK_N / SIDE;
static_assert(PARAM_BLOCK_M % SIDE == 0 && PARAM_BLOCK_N % SIDE == 0, "threads must cover the tile evenly");

// A k-major operand is transposed on the way in. The extra column spreads those writes over the banks.
template <int LINES, bool K_MAJOR> struct Tile {
    float at[PARAM_BLOCK_K][LINES + K_MAJOR];

    template <class Stored>
    __device__ __forceinline__ void fill(const Stored* from, long long first_step, int lines_inside, long long lines,
                                         long long k) {
        for (int index = threadIdx.x; index < LINES * PARAM_BLOCK_K; index += THREADS) {
            const int line = K_MAJOR ? index / PARAM_BLOCK_K : index % LINES;
            const int step = K_MAJOR ? index % PARAM_BLOCK_K : index / LINES;
            const bool inside = line < lines_inside && first_step + step < k;
            at[step][line] = inside ? widen(from[offset_of<K_MAJOR>(line, first_step + step, lines, k)]) : 0.0f;
        }
    }
};

extern "C" __global__ void __launch_bounds__(THREADS)
    tiled(const Element* __restrict__ a, const Weight* __restrict__ b, Element* __restrict__ c, long long m,
          long long n, long long k, long long batch) {
    __shared__ Tile<PARAM_BLOCK_M, A_K_MAJOR> a_tile;
    __shared__ Tile<PARAM_BLOCK_N, B_K_MAJOR> b_tile;

    const Share<PARAM_BLOCK_M, PARAM_BLOCK_N, PARAM_BLOCK_K> share(m, n, k, batch);
    a += share.start_of_a(m, k);
    b += share.start_of_b(n, k);
    const int x = threadIdx.x % SIDE, y = threadIdx.x / SIDE;

    float sums[PATCH_M][PATCH_N] = {};
    for (long long first_step = 0; first_step < k; first_step += PARAM_BLOCK_K) {
        a_tile.fill(a, first_step, share.rows, m, k);
        b_tile.fill(b, first_step, share.columns, n, k);
        __syncthreads();
#pragma unroll 8
        for (int step = 0; step < PARAM_BLOCK_K; ++step) {
#pragma unroll
            for (int i = 0; i < PATCH_M; ++i) {
#pragma unroll
                for (int j = 0; j < PATCH_N; ++j) {
                    sums[i][j] += a_tile.at[step][y + i * SIDE] * b_tile.at[step][x + j * SIDE];
                }
            }
        }
        __syncthreads();
    }

#pragma unroll
    for (int i = 0; i < PATCH_M; ++i) {
#pragma unroll
        for (int j = 0; j < PATCH_N; ++j) {
            const int row = y + i * SIDE, column = x + j * SIDE;
            if (row >= share.rows || column >= share.columns) continue;
            c[share.output + row * n + column] = narrow<Element>(sums[i][j]);
        }
    }
}
