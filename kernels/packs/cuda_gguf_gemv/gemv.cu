// For few rows, where reading B is the whole cost. A block takes the dot products of a few rows of A with a few lines
// of B. Neighbouring threads take neighbouring slices, and a thread loads from every line before it decodes any.
#include "slices.cuh"

constexpr int WARP = 32;
constexpr int THREADS = PARAM_WARPS * WARP;
// Allows 128 registers, or 255 for more sums. Left alone, the compiler spills to fit in more threads.
constexpr int THREADS_PER_SM = PARAM_ROWS * PARAM_COLUMNS <= 4 ? 512 : 256;
static_assert(PARAM_ROWS * PARAM_COLUMNS <= THREADS, "a thread writes each dot product");

using Sums = float[PARAM_ROWS][PARAM_COLUMNS];

// Rows past the end of A repeat its last, which is cheaper than a branch.
__device__ __forceinline__ void add_runs(Sums& sums, const Format (&weights)[PARAM_COLUMNS], unsigned slice, int half,
                                         const Element* a, int rows, long long k) {
    float factors[PARAM_ROWS][RUN], totals[PARAM_ROWS] = {};
#pragma unroll
    for (int row = 0; row < PARAM_ROWS; ++row) {
        load_factors(factors[row], a + min(row, rows - 1) * k + Format::position(slice, half));
#pragma unroll
        for (int i = 0; i < RUN; ++i) totals[row] += factors[row][i];
    }
#pragma unroll
    for (int column = 0; column < PARAM_COLUMNS; ++column) {
        const Run run = weights[column].run(slice, half);
#pragma unroll
        for (int row = 0; row < PARAM_ROWS; ++row) {
            float dot = 0;
#pragma unroll
            for (int i = 0; i < RUN; ++i) dot += factors[row][i] * run.levels[i];
            sums[row][column] += run.scale * dot - run.offset * totals[row];
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, THREADS_PER_SM / THREADS)
    gemv(const Element* __restrict__ a, const unsigned char* __restrict__ b, Element* __restrict__ c, long long m,
         long long n, long long k) {
    __shared__ Sums partial[PARAM_WARPS];

    // Blocks that read the same lines of B are neighbours, so that they find them in L2.
    const unsigned groups = (m + PARAM_ROWS - 1) / PARAM_ROWS, strips = (n + PARAM_COLUMNS - 1) / PARAM_COLUMNS;
    const long long first_row = (long long)(blockIdx.x % groups) * PARAM_ROWS;
    const long long first_column = (long long)(blockIdx.x / groups % strips) * PARAM_COLUMNS;
    const long long matrix = blockIdx.x / groups / strips;
    const int rows = min(m - first_row, (long long)PARAM_ROWS);
    const int columns = min(n - first_column, (long long)PARAM_COLUMNS);
    const unsigned slices = k / SLICE;
    a += (matrix * m + first_row) * k;

    Address lines[PARAM_COLUMNS];
#pragma unroll
    for (int column = 0; column < PARAM_COLUMNS; ++column) {
        lines[column] = b + (matrix * n + first_column + min(column, columns - 1)) * Format::bytes_in(slices);
    }

    Sums sums = {};
#pragma unroll 1
    for (unsigned slice = threadIdx.x; slice < slices; slice += THREADS) {
        Format weights[PARAM_COLUMNS];
#pragma unroll
        for (int column = 0; column < PARAM_COLUMNS; ++column) weights[column] = Format(lines[column], slice);
        add_runs(sums, weights, slice, 0, a, rows, k);
        add_runs(sums, weights, slice, 1, a, rows, k);
    }

#pragma unroll
    for (int row = 0; row < PARAM_ROWS; ++row) {
#pragma unroll
        for (int column = 0; column < PARAM_COLUMNS; ++column) {
            float sum = sums[row][column];
#pragma unroll
            for (int offset = WARP / 2; offset > 0; offset /= 2) sum += __shfl_down_sync(0xffffffffu, sum, offset);
            if (threadIdx.x % WARP == 0) partial[threadIdx.x / WARP][row][column] = sum;
        }
    }
    __syncthreads();

    const int row = threadIdx.x / PARAM_COLUMNS, column = threadIdx.x % PARAM_COLUMNS;
    if (row < rows && column < columns) {
        float total = 0;
        for (int warp = 0; warp < PARAM_WARPS; ++warp) total += partial[warp][row][column];
        c[(matrix * m + first_row + row) * n + first_column + column] = narrow<Element>(total);
    }
}
