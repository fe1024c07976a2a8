// For few rows against B stored [n, k], as a linear layer's weight is. A block takes the dot products of a few rows of
// A with a few lines of B, 16 bytes a thread at a time.
#include "product.cuh"

constexpr int THREADS = PARAM_WARPS * WARP;
// Each load of A, which L1 serves, is used for this many lines of B.
constexpr int COLUMNS = 4;
constexpr int WIDTH = 16 / (sizeof(Element) > sizeof(Weight) ? sizeof(Element) : sizeof(Weight));
// With COLUMNS, this keeps eight loads of B in flight in each thread.
constexpr int IN_FLIGHT = 2;
static_assert(A_K_MAJOR && B_K_MAJOR && PARAM_ROWS * COLUMNS <= THREADS, "a thread writes each dot product");

using Part = Share<PARAM_ROWS, COLUMNS, WIDTH>;

// Lines past the end of an operand repeat its last, which is cheaper than a branch.
template <int COUNT>
__device__ __forceinline__ void add_steps(float (&sums)[PARAM_ROWS][COLUMNS], const Element* a, const Weight* b,
                                          const Part& share, long long k) {
    Packed<Weight, WIDTH> weights[COUNT][COLUMNS];
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
#pragma unroll
        for (int column = 0; column < COLUMNS; ++column) {
            weights[i][column] = ((const Packed<Weight, WIDTH>*)(b + min(column, share.columns - 1) * k))[i * THREADS];
        }
    }
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
#pragma unroll
        for (int row = 0; row < PARAM_ROWS; ++row) {
            const auto factors = ((const Packed<Element, WIDTH>*)(a + min(row, share.rows - 1) * k))[i * THREADS];
#pragma unroll
            for (int j = 0; j < WIDTH; ++j) {
#pragma unroll
                for (int column = 0; column < COLUMNS; ++column) {
                    sums[row][column] += widen(factors.at[j]) * widen(weights[i][column].at[j]);
                }
            }
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    gemv_dot(const Element* __restrict__ a, const Weight* __restrict__ b, Element* __restrict__ c, long long m,
             long long n, long long k, long long batch) {
    __shared__ float partial[PARAM_WARPS][PARAM_ROWS][COLUMNS];

    const Part share(m, n, k, batch);
    a += share.start_of_a(m, k);
    b += share.start_of_b(n, k);

    float sums[PARAM_ROWS][COLUMNS] = {};
    long long step = threadIdx.x * WIDTH;
#pragma unroll 1
    for (; step + (IN_FLIGHT - 1) * THREADS * WIDTH < k; step += IN_FLIGHT * THREADS * WIDTH) {
        add_steps<IN_FLIGHT>(sums, a + step, b + step, share, k);
    }
#pragma unroll 1
    for (; step < k; step += THREADS * WIDTH) add_steps<1>(sums, a + step, b + step, share, k);

#pragma unroll
    for (int row = 0; row < PARAM_ROWS; ++row) {
#pragma unroll
        for (int column = 0; column < COLUMNS; ++column) {
            float sum = sums[row][column];
#pragma unroll
            for (int offset = WARP / 2; offset > 0; offset /= 2) sum += __shfl_down_sync(ALL_LANES, sum, offset);
            if (threadIdx.x % WARP == 0) partial[threadIdx.x / WARP][row][column] = sum;
        }
    }
    __syncthreads();

    const int row = threadIdx.x / COLUMNS, column = threadIdx.x % COLUMNS;
    if (row < share.rows && column < share.columns) {
        float total = 0;
        for (int warp = 0; warp < PARAM_WARPS; ++warp) total += partial[warp][row][column];
        c[share.output + row * n + column] = narrow<Element>(total);
    }
}
