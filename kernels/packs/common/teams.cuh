// The threads that share a row, and reductions across them. Every thread of the block must join a reduction.
#pragma once

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffff;

// Where a maximum starts. It is finite, so that a masked value minus the maximum is -inf and never NaN.
constexpr float LOWEST = -3.402823466e38f;

__device__ __forceinline__ float minus_infinity() { return __uint_as_float(0xff800000); }

struct Sum {
    static constexpr float identity = 0;
    static __device__ __forceinline__ float of(float a, float b) { return a + b; }
};

struct Max {
    static constexpr float identity = LOWEST;
    static __device__ __forceinline__ float of(float a, float b) { return fmaxf(a, b); }
};

// Reduces across LANES lanes that are STRIDE apart, and gives each of them the result.
template <class Op, int LANES = WARP, int STRIDE = 1> __device__ __forceinline__ float across_lanes(float value) {
#pragma unroll
    for (int flip = LANES / 2; flip > 0; flip /= 2) {
        value = Op::of(value, __shfl_xor_sync(ALL_LANES, value, flip * STRIDE));
    }
    return value;
}

// LANES lanes to a row, and several rows to a block. The last block may have teams with no row.
template <int LANES> struct WarpTeam {
    static __device__ __forceinline__ int size() { return LANES; }
    static __device__ __forceinline__ int rank() { return threadIdx.x % LANES; }

    static __device__ __forceinline__ long long row() {
        return (long long)blockIdx.x * (blockDim.x / LANES) + threadIdx.x / LANES;
    }

    template <class Op> static __device__ __forceinline__ float reduce(float value) {
        return across_lanes<Op, LANES>(value);
    }
};

// A block of whole warps to a row.
struct BlockTeam {
    static __device__ __forceinline__ int size() { return blockDim.x; }
    static __device__ __forceinline__ int rank() { return threadIdx.x; }
    static __device__ __forceinline__ long long row() { return blockIdx.x; }

    // Each Op has slots of its own and no barrier follows, so a kernel may use each Op once.
    template <class Op> static __device__ __forceinline__ float reduce(float value) {
        __shared__ float of_warp[WARP];
        const unsigned lane = threadIdx.x % WARP;
        value = across_lanes<Op>(value);
        if (lane == 0) of_warp[threadIdx.x / WARP] = value;
        __syncthreads();
        return across_lanes<Op>(lane < blockDim.x / WARP ? of_warp[lane] : +Op::identity);
    }
};

// A kernel with the parameter `lanes` gives each row to part of a warp.
#ifdef PARAM_LANES
using Team = WarpTeam<PARAM_LANES>;
#else
using Team = BlockTeam;
#endif
