// For few rows against B stored [k, n], where reading B is the whole cost. A block owns a strip of columns and deals k
// out among its threads, so that even one row of C keeps many loads in flight.
#include "product.cuh"

// LANES neighbouring threads span the strip. Each loads 16 bytes at a time, or one element where n allows no more.
#ifdef PARAM_LANES
constexpr int LANES = PARAM_LANES;
using Load = Packed<Weight>;
#else
constexpr int LANES = PARAM_COLUMNS;
using Load = Packed<Weight, 1>;
#endif
constexpr int STRIP = LANES * Load::count;
constexpr int SLICES = PARAM_THREADS / LANES;
constexpr int WARPS = PARAM_THREADS / WARP;
// Loads that a thread starts before it waits for the first.
constexpr int IN_FLIGHT = PARAM_ROWS == 1 ? 8 : 4;
static_assert(!B_K_MAJOR && WARP % LANES == 0, "a warp reads whole rows of the strip");

// Adds COUNT of this thread's steps. Rows past the end of A repeat its last, which is cheaper than a branch.
template <int COUNT>
__device__ __forceinline__ void add_steps(float (&sums)[PARAM_ROWS][Load::count], const Element* a, const Weight* b,
                                          long long step, int rows, long long m, long long n, long long k) {
    Load weights[COUNT];
#pragma unroll
    for (int i = 0; i < COUNT; ++i) weights[i] = *(const Load*)(b + (step + i * SLICES) * n);
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
#pragma unroll
        for (int row = 0; row < PARAM_ROWS; ++row) {
            const float factor = widen(a[offset_of<A_K_MAJOR>(min(row, rows - 1), step + i * SLICES, m, k)]);
#pragma unroll
            for (int j = 0; j < Load::count; ++j) sums[row][j] += factor * widen(weights[i].at[j]);
        }
    }
}

extern "C" __global__ void __launch_bounds__(PARAM_THREADS, 1)
    gemv(const Element* __restrict__ a, const Weight* __restrict__ b, Output* __restrict__ c, long long m, long long n,
         long long k, long long batch) {
    __shared__ float partial[WARPS][PARAM_ROWS][STRIP];

    const Share<PARAM_ROWS, STRIP, SLICES> share(m, n, k, batch);
    const int first_column = threadIdx.x % LANES * Load::count;
    a += share.start_of_a(m, k);
    b += share.start_of_b(n, k) + first_column;

    float sums[PARAM_ROWS][Load::count] = {};
    if (first_column < share.columns) {
        long long step = threadIdx.x / LANES;
#pragma unroll 1
        for (; step + (IN_FLIGHT - 1) * SLICES < share.steps; step += IN_FLIGHT * SLICES) {
            add_steps<IN_FLIGHT>(sums, a, b, step, share.rows, m, n, k);
        }
#pragma unroll 1
        for (; step < share.steps; step += SLICES) add_steps<1>(sums, a, b, step, share.rows, m, n, k);
    }

#pragma unroll
    for (int row = 0; row < PARAM_ROWS; ++row) {
#pragma unroll
        for (int j = 0; j < Load::count; ++j) {
            float sum = sums[row][j];
#pragma unroll
            for (int offset = WARP / 2; offset >= LANES; offset /= 2) sum += __shfl_down_sync(ALL_LANES, sum, offset);
            if (threadIdx.x % WARP < LANES) partial[threadIdx.x / WARP][row][first_column + j] = sum;
        }
    }
    __syncthreads();

    for (int index = threadIdx.x; index < share.rows * STRIP; index += PARAM_THREADS) {
        const int row = index / STRIP, column = index % STRIP;
        float total = 0;
        for (int warp = 0; warp < WARPS; ++warp) total += partial[warp][row][column];
        if (column < share.columns) c[share.output + row * n + column] = narrow<Output>(total);
    }
}
