// A block stages tiles of A and B in shared memory, and each of its 16 x 16 threads keeps a patch of C in registers.
constexpr int SIDE = 16;
constexpr int THREADS = SIDE * SIDE;
constexpr int PATCH_M = PARAM_BLOCK_M / SIDE;
constexpr int PATCH_N = PARAM_BLOCK_N / SIDE;
static_assert(PARAM_BLOCK_M % SIDE == 0 && PARAM_BLOCK_N % SIDE == 0, "threads must cover the tile evenly");

extern "C" __global__ void __launch_bounds__(THREADS)
    tiled(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c, long long m, long long n,
          long long k, long long batch) {
    // A is transposed on the way in. The extra column spreads those writes over the banks.
    __shared__ float a_tile[PARAM_BLOCK_K][PARAM_BLOCK_M + 1];
    __shared__ float b_tile[PARAM_BLOCK_K][PARAM_BLOCK_N];

    const unsigned tiles_m = (m + PARAM_BLOCK_M - 1) / PARAM_BLOCK_M, tiles_n = (n + PARAM_BLOCK_N - 1) / PARAM_BLOCK_N;
    const long long first_column = (long long)(blockIdx.x % tiles_n) * PARAM_BLOCK_N;
    const long long first_row = (long long)(blockIdx.x / tiles_n % tiles_m) * PARAM_BLOCK_M;
    const long long matrix = blockIdx.x / tiles_n / tiles_m;
    a += matrix * m * k;
    b += matrix * k * n;
    c += matrix * m * n;
    const int x = threadIdx.x % SIDE, y = threadIdx.x / SIDE;

    float sums[PATCH_M][PATCH_N] = {};
    for (long long first_step = 0; first_step < k; first_step += PARAM_BLOCK_K) {
        for (int at = threadIdx.x; at < PARAM_BLOCK_M * PARAM_BLOCK_K; at += THREADS) {
            const long long row = first_row + at / PARAM_BLOCK_K, step = first_step + at % PARAM_BLOCK_K;
            a_tile[at % PARAM_BLOCK_K][at / PARAM_BLOCK_K] = row < m && step < k ? a[row * k + step] : 0.0f;
        }
        for (int at = threadIdx.x; at < PARAM_BLOCK_K * PARAM_BLOCK_N; at += THREADS) {
            const long long step = first_step + at / PARAM_BLOCK_N, column = first_column + at % PARAM_BLOCK_N;
            b_tile[at / PARAM_BLOCK_N][at % PARAM_BLOCK_N] = step < k && column < n ? b[step * n + column] : 0.0f;
        }
        __syncthreads();
#pragma unroll 8
        for (int step = 0; step < PARAM_BLOCK_K; ++step) {
#pragma unroll
            for (int i = 0; i < PATCH_M; ++i) {
#pragma unroll
                for (int j = 0; j < PATCH_N; ++j) sums[i][j] += a_tile[step][y + i * SIDE] * b_tile[step][x + j * SIDE];
            }
        }
        __syncthreads();
    }

#pragma unroll
    for (int i = 0; i < PATCH_M; ++i) {
#pragma unroll
        for (int j = 0; j < PATCH_N; ++j) {
            const long long row = first_row + y + i * SIDE, column = first_column + x + j * SIDE;
            if (row < m && column < n) c[row * n + column] = sums[i][j];
        }
    }
}
