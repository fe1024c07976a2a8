// For few rows, where reading B is the whole cost. A block owns a strip of columns and deals k out among its threads,
// so that even one row of C keeps many loads in flight.
constexpr int WARP = 32;
constexpr int SLICES = PARAM_THREADS / PARAM_COLUMNS;
constexpr int WARPS = PARAM_THREADS / WARP;
static_assert(WARP % PARAM_COLUMNS == 0 && PARAM_ROWS * PARAM_COLUMNS <= PARAM_THREADS, "a warp holds whole slices");

extern "C" __global__ void __launch_bounds__(PARAM_THREADS)
    gemv(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c, long long m, long long n,
         long long k, long long batch) {
    __shared__ float partial[WARPS][PARAM_ROWS][PARAM_COLUMNS];

    // Blocks that read the same strip of B are neighbours, so that they find it in L2.
    const unsigned groups = (m + PARAM_ROWS - 1) / PARAM_ROWS, strips = (n + PARAM_COLUMNS - 1) / PARAM_COLUMNS;
    const long long first_row = (long long)(blockIdx.x % groups) * PARAM_ROWS;
    const int lane = threadIdx.x % PARAM_COLUMNS, slice = threadIdx.x / PARAM_COLUMNS;
    const long long column = (long long)(blockIdx.x / groups % strips) * PARAM_COLUMNS + lane;
    const long long matrix = blockIdx.x / groups / strips;
    a += (matrix * m + first_row) * k;
    b += matrix * k * n;

    float sums[PARAM_ROWS] = {};
    if (column < n) {
#pragma unroll 4
        for (long long step = slice; step < k; step += SLICES) {
            const float weight = b[step * n + column];
#pragma unroll
            for (int row = 0; row < PARAM_ROWS; ++row) {
                if (first_row + row < m) sums[row] += a[row * k + step] * weight;
            }
        }
    }

#pragma unroll
    for (int row = 0; row < PARAM_ROWS; ++row) {
        for (int offset = WARP / 2; offset >= PARAM_COLUMNS; offset /= 2) {
            sums[row] += __shfl_down_sync(0xffffffffu, sums[row], offset);
        }
        if (threadIdx.x % WARP < PARAM_COLUMNS) partial[threadIdx.x / WARP][row][lane] = sums[row];
    }
    __syncthreads();

    if (slice < PARAM_ROWS && first_row + slice < m && column < n) {
        float total = 0;
        for (int warp = 0; warp < WARPS; ++warp) total += partial[warp][slice][lane];
        c[(matrix * m + first_row + slice) * n + column] = total;
    }
}
