// For any number of rows. A block decodes one slice of 128 lines into shared memory, once for all its rows, and each of
// its 16 x 16 threads keeps a patch of C in registers.
#include "slices.cuh"

constexpr int SIDE = 16;
constexpr int THREADS = SIDE * SIDE;
constexpr int PATCH_M = PARAM_BLOCK_M / SIDE;
constexpr int QUAD = 4;
constexpr int QUADS_N = PARAM_BLOCK_N / QUAD / SIDE;
static_assert(2 * PARAM_BLOCK_N == THREADS && PARAM_BLOCK_M <= PARAM_BLOCK_N, "a thread stages one run of each");

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    tiled(const Element* __restrict__ a, const unsigned char* __restrict__ b, Element* __restrict__ c, long long m,
          long long n, long long k) {
    __shared__ Packed<float, PATCH_M> a_tile[SLICE][SIDE];
    __shared__ Packed<float, QUAD> b_tile[SLICE][PARAM_BLOCK_N / QUAD];

    const unsigned tiles_m = (m + PARAM_BLOCK_M - 1) / PARAM_BLOCK_M, tiles_n = (n + PARAM_BLOCK_N - 1) / PARAM_BLOCK_N;
    const long long first_row = (long long)(blockIdx.x % tiles_m) * PARAM_BLOCK_M;
    const long long first_column = (long long)(blockIdx.x / tiles_m % tiles_n) * PARAM_BLOCK_N;
    const long long matrix = blockIdx.x / tiles_m / tiles_n, slices = k / SLICE;
    const int x = threadIdx.x % SIDE, y = threadIdx.x / SIDE;

    // Lines past the end of an operand repeat its last; their sums are never stored.
    const int line = threadIdx.x % PARAM_BLOCK_N, half = threadIdx.x / PARAM_BLOCK_N;
    a += (matrix * m + min(first_row + line, m - 1)) * k;
    b += (matrix * n + min(first_column + line, n - 1)) * Format::bytes_in(slices);

    float sums[PATCH_M][QUADS_N * QUAD] = {};
    Format weights(b, 0);
    for (long long slice = 0; slice < slices; ++slice) {
        if (line < PARAM_BLOCK_M) {
            float factors[RUN];
            load_factors(factors, a + Format::position(slice, half));
#pragma unroll
            for (int i = 0; i < RUN; ++i) a_tile[half * RUN + i][line / PATCH_M].at[line % PATCH_M] = factors[i];
        }
        // A constant `half` keeps the slice in registers.
        const Run run = half == 0 ? weights.run(slice, 0) : weights.run(slice, 1);
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
            b_tile[half * RUN + i][line / QUAD].at[line % QUAD] = run.scale * run.levels[i] - run.offset;
        }
        __syncthreads();
        if (slice + 1 < slices) weights = Format(b, slice + 1);
#pragma unroll 8
        for (int step = 0; step < SLICE; ++step) {
            const auto left = a_tile[step][y];
#pragma unroll
            for (int quad = 0; quad < QUADS_N; ++quad) {
                const auto right = b_tile[step][x + quad * SIDE];
#pragma unroll
                for (int i = 0; i < PATCH_M; ++i) {
#pragma unroll
                    for (int j = 0; j < QUAD; ++j) sums[i][quad * QUAD + j] += left.at[i] * right.at[j];
                }
            }
        }
        __syncthreads();
    }

#pragma unroll
    for (int i = 0; i < PATCH_M; ++i) {
#pragma unroll
        for (int j = 0; j < QUADS_N * QUAD; ++j) {
            const long long row = first_row + y * PATCH_M + i;
            const long long column = first_column + (x + j / QUAD * SIDE) * QUAD + j % QUAD;
            if (row < m && column < n) c[(matrix * m + row) * n + column] = narrow<Element>(sums[i][j]);
        }
    }
}
