// The fast kernel without tensor cores. While a block multiplies one pair of tiles in shared memory, the next pair is
// on its way into registers, so a step needs one barrier and waits for no load. Everything moves in quads: four
// neighbouring elements.
#include "product.cuh"

constexpr int QUAD = 4;
constexpr int THREADS_N = 16;
constexpr int THREADS_M = PARAM_BLOCK_M / QUAD < 16 ? PARAM_BLOCK_M / QUAD : 16;
constexpr int THREADS = THREADS_M * THREADS_N;
// A thread's patch of C is QUADS_M x QUADS_N squares, spread out so that neighbouring threads read neighbouring quads.
constexpr int QUADS_M = PARAM_BLOCK_M / QUAD / THREADS_M;
constexpr int QUADS_N = PARAM_BLOCK_N / QUAD / THREADS_N;
// Holds a thread to 128 registers, so that one block computes while another waits at its barrier.
constexpr int BLOCKS_PER_SM = 512 / THREADS;

using Floats = Packed<float, QUAD>;

// The extra quad puts steps that are four apart on opposite banks, for the writes that transpose a k-major operand.
template <int LINES> using Tile = Floats[PARAM_BLOCK_K][LINES / QUAD + 1];

// Carries one operand from global memory to shared memory, a tile at a time.
template <class Stored, int LINES, bool K_MAJOR> struct Carrier {
    static constexpr int QUADS = LINES * PARAM_BLOCK_K / QUAD / THREADS;
    static_assert(QUADS * QUAD * THREADS == LINES * PARAM_BLOCK_K, "threads must cover the tile evenly");

    // Where the tile's quads are. In a k-major operand two share a line, which makes a 32-byte sector of f32. Both
    // functions only move bits, so a thread's later quads are at fixed distances from its first.
    static __device__ __forceinline__ int line_of(unsigned index) {
        return K_MAJOR ? index / 2 % LINES : index % (LINES / QUAD) * QUAD;
    }

    static __device__ __forceinline__ int step_of(unsigned index) {
        return K_MAJOR ? (index / (2 * LINES) * 2 + index % 2) * QUAD : index / (LINES / QUAD);
    }

    // This thread's first quad of the next tile, and how much of the operand lies from there on.
    const Stored* from;
    unsigned stride;
    int lines_inside, steps_inside;
    Packed<Stored, QUAD> held[QUADS];

    __device__ __forceinline__ Carrier(const Stored* tile, unsigned stride, int lines, int steps)
        : from(tile + offset_of<K_MAJOR>(line_of(threadIdx.x), step_of(threadIdx.x), stride, stride)), stride(stride),
          lines_inside(lines - line_of(threadIdx.x)), steps_inside(steps - step_of(threadIdx.x)) {}

    // If ALIGNED, a quad is wholly inside the operand or wholly outside.
    template <bool ALIGNED> __device__ __forceinline__ void fetch() {
#pragma unroll
        for (int quad = 0; quad < QUADS; ++quad) {
            const int line = line_of(quad * THREADS), step = step_of(quad * THREADS);
            const Stored* first = from + offset_of<K_MAJOR>(line, step, stride, stride);
            held[quad] = {};
            if (ALIGNED && line < lines_inside && step < steps_inside) held[quad] = *(const Packed<Stored, QUAD>*)first;
#pragma unroll
            for (int i = 0; i < QUAD && !ALIGNED; ++i) {
                const bool inside = line + (K_MAJOR ? 0 : i) < lines_inside && step + (K_MAJOR ? i : 0) < steps_inside;
                if (inside) held[quad].at[i] = first[i];
            }
        }
        from += K_MAJOR ? PARAM_BLOCK_K : (long long)PARAM_BLOCK_K * stride;
        steps_inside -= PARAM_BLOCK_K;
    }

    __device__ __forceinline__ void deliver(Tile<LINES>& tile) const {
#pragma unroll
        for (int quad = 0; quad < QUADS; ++quad) {
            const int line = line_of(threadIdx.x) + line_of(quad * THREADS);
            const int step = step_of(threadIdx.x) + step_of(quad * THREADS);
            Floats wide;
#pragma unroll
            for (int i = 0; i < QUAD; ++i) {
                wide.at[i] = widen(held[quad].at[i]);
                if (K_MAJOR) ((float*)tile[step + i])[line] = wide.at[i];
            }
            if (!K_MAJOR) tile[step][line / QUAD] = wide;
        }
    }
};

using Left = Carrier<Element, PARAM_BLOCK_M, A_K_MAJOR>;
using Right = Carrier<Weight, PARAM_BLOCK_N, B_K_MAJOR>;

struct Tiles {
    Tile<PARAM_BLOCK_M> a;
    Tile<PARAM_BLOCK_N> b;
};

using Patch = float[QUADS_M * QUAD][QUADS_N * QUAD];

__device__ __forceinline__ void multiply(Patch& sums, const Tiles& tiles, int y, int x) {
#pragma unroll
    for (int step = 0; step < PARAM_BLOCK_K; ++step) {
        Floats left[QUADS_M], right[QUADS_N];
#pragma unroll
        for (int i = 0; i < QUADS_M; ++i) left[i] = tiles.a[step][y + i * THREADS_M];
#pragma unroll
        for (int j = 0; j < QUADS_N; ++j) right[j] = tiles.b[step][x + j * THREADS_N];
#pragma unroll
        for (int i = 0; i < QUADS_M * QUAD; ++i) {
#pragma unroll
            for (int j = 0; j < QUADS_N * QUAD; ++j) {
                sums[i][j] += left[i / QUAD].at[i % QUAD] * right[j / QUAD].at[j % QUAD];
            }
        }
    }
}

template <bool ALIGNED>
__device__ __forceinline__ void run(Patch& sums, Left& a, Right& b, Tiles (&buffers)[2], int steps, int y, int x) {
    a.fetch<ALIGNED>();
    b.fetch<ALIGNED>();
#pragma unroll 1
    for (int buffer = 0; steps > 0; steps -= PARAM_BLOCK_K, buffer ^= 1) {
        a.deliver(buffers[buffer].a);
        b.deliver(buffers[buffer].b);
        a.fetch<ALIGNED>();
        b.fetch<ALIGNED>();
        __syncthreads();
        multiply(sums, buffers[buffer], y, x);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    buffered(const Element* __restrict__ a, const Weight* __restrict__ b, Output* __restrict__ c, long long m,
             long long n, long long k, long long batch) {
    __shared__ Tiles buffers[2];

    const Share<PARAM_BLOCK_M, PARAM_BLOCK_N, PARAM_BLOCK_K> share(m, n, k, batch);
    Left left(a + share.start_of_a(m, k), A_K_MAJOR ? k : m, share.rows, share.steps);
    Right right(b + share.start_of_b(n, k), B_K_MAJOR ? k : n, share.columns, share.steps);
    // A warp is 4 x 8 threads, so each of its reads of a tile is at most one row of banks.
    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    const int y = warp / 2 * 4 + lane / 8, x = warp % 2 * 8 + lane % 8;

    Patch sums = {};
    if (left.stride % QUAD == 0 && right.stride % QUAD == 0) {
        run<true>(sums, left, right, buffers, share.steps, y, x);
    } else {
        run<false>(sums, left, right, buffers, share.steps, y, x);
    }

#pragma unroll
    for (int i = 0; i < QUADS_M * QUAD; ++i) {
#pragma unroll
        for (int j = 0; j < QUADS_N; ++j) {
            const int row = (y + i / QUAD * THREADS_M) * QUAD + i % QUAD, column = (x + j * THREADS_N) * QUAD;
            if (row >= share.rows || column >= share.columns) continue;
            Output* first = c + share.output + row * n + column;
            Packed<Output, QUAD> quad;
#pragma unroll
            for (int at = 0; at < QUAD; ++at) {
                quad.at[at] = narrow<Output>(sums[i][j * QUAD + at]);
                if (n % QUAD != 0 && column + at < share.columns) first[at] = quad.at[at];
            }
            if (n % QUAD == 0) *(Packed<Output, QUAD>*)first = quad;
        }
    }
}
