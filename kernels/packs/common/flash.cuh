// A warp's part of flash attention on tensor cores. Lanes are (g, t), as in tensor_cores.cuh.
#pragma once

#include "chunks.cuh"
#include "exponential.cuh"
#include "teams.cuh"
#include "tensor_cores.cuh"

// Queries, keys or values in shared memory. The padding puts the eight rows of an `ldmatrix` in different banks.
template <class Element, int ROWS, int HEAD_DIM> struct alignas(16) SharedRows {
    static constexpr int COUNT = PER_CHUNK<Element>, CHUNKS_PER_ROW = HEAD_DIM / COUNT;
    Element at[ROWS][HEAD_DIM + COUNT];

    // Starts the copies. Rows from `rows` on become 0: a NaN left there would survive a weight of 0.
    template <int THREADS> __device__ __forceinline__ void fetch(const Element* from, long long stride, int rows) {
        constexpr int STEP = THREADS / CHUNKS_PER_ROW;
        const int first = threadIdx.x / CHUNKS_PER_ROW, column = threadIdx.x % CHUNKS_PER_ROW * COUNT;
        const Element* mine = from + first * stride + column;
        if (rows >= ROWS) {
#pragma unroll
            for (int step = 0; step < ROWS; step += STEP, mine += STEP * stride) {
                copy_async(&at[first + step][column], mine);
            }
            return;
        }
#pragma unroll 1
        for (int row = first; row < ROWS; row += STEP, mine += STEP * stride) {
            copy_async(&at[row][column], row < rows ? mine : from, row < rows);
        }
    }
};

// The running attention of BANDS x 16 queries, which takes KEYS keys at a time. Each pair of `max` and `total` is for
// rows g and g + 8 of a band.
template <class Element, int HEAD_DIM, int BANDS, int KEYS> struct FlashWarp {
    using Queries = SharedRows<Element, BANDS * 16, HEAD_DIM>;
    using Keys = SharedRows<Element, KEYS, HEAD_DIM>;
    using Scores = float[BANDS][KEYS / 8][4];

    float sums[BANDS][HEAD_DIM / 8][4] = {};
    // In powers of 2.
    float max[BANDS][2];
    // Of this lane's keys alone: see `row_total`.
    float total[BANDS][2] = {};

    __device__ __forceinline__ FlashWarp() {
#pragma unroll
        for (int band = 0; band < BANDS; ++band) max[band][0] = max[band][1] = LOWEST;
    }

    static __device__ __forceinline__ int row(int band, int half) { return band * 16 + half * 8 + lane() / 4; }
    // The first of this lane's two columns, or keys, in the group of eight numbered `group`.
    static __device__ __forceinline__ int column(int group) { return group * 8 + lane() % 4 * 2; }

    static __device__ __forceinline__ void add_scores(Scores& scores, const Queries& queries, const Keys& keys) {
#pragma unroll
        for (int depth = 0; depth < HEAD_DIM; depth += 16) {
            unsigned of_queries[BANDS][4];
#pragma unroll
            for (int band = 0; band < BANDS; ++band) {
                load_matrices(of_queries[band], &queries.at[band * 16 + lane() % 16][depth + lane() / 16 * 8]);
            }
#pragma unroll
            for (int group = 0; group < KEYS / 8; group += 2) {
                unsigned of_keys[4];
                load_matrices(of_keys, &keys.at[group * 8 + lane() / 16 * 8 + lane() % 8][depth + (lane() & 8)]);
#pragma unroll
                for (int band = 0; band < BANDS; ++band) {
                    mma<Element>(scores[band][group], of_queries[band], of_keys[0], of_keys[1]);
                    mma<Element>(scores[band][group + 1], of_queries[band], of_keys[2], of_keys[3]);
                }
            }
        }
    }

    // Hides each key that comes after last_key(row).
    template <class LastKey> static __device__ __forceinline__ void mask(Scores& scores, LastKey last_key) {
#pragma unroll
        for (int band = 0; band < BANDS; ++band) {
#pragma unroll
            for (int at = 0; at < KEYS / 2; ++at) {
                const bool is_hidden = column(at / 4) + at % 2 > last_key(row(band, at / 2 % 2));
                if (is_hidden) scores[band][at / 4][at % 4] = minus_infinity();
            }
        }
    }

    // Turns the scores into weights, and adds the values by them.
    __device__ __forceinline__ void add_values(Scores& scores, const Keys& values) {
#pragma unroll
        for (int at = 0; at < BANDS * 2; ++at) weigh(scores, at / 2, at % 2);
#pragma unroll
        for (int key = 0; key < KEYS; key += 16) {
            // Two neighbouring results of one product are laid out as the left operand of the next.
            unsigned weights[BANDS][4];
#pragma unroll
            for (int at = 0; at < BANDS * 4; ++at) {
                const float* two = &scores[at / 4][key / 8 + at / 2 % 2][at % 2 * 2];
                weights[at / 4][at % 4] = narrow_pair<Element>(two[0], two[1]);
            }
#pragma unroll
            for (int group = 0; group < HEAD_DIM / 8; group += 2) {
                unsigned of_values[4];
                load_matrices_transposed(of_values, &values.at[key + lane() % 16][group * 8 + lane() / 16 * 8]);
#pragma unroll
                for (int band = 0; band < BANDS; ++band) {
                    mma<Element>(sums[band][group], weights[band], of_values[0], of_values[1]);
                    mma<Element>(sums[band][group + 1], weights[band], of_values[2], of_values[3]);
                }
            }
        }
    }

    __device__ __forceinline__ float row_total(int band, int half) const {
        return across_lanes<Sum, 4>(total[band][half]);
    }

private:
    static __device__ __forceinline__ int lane() { return threadIdx.x % WARP; }

    // The scale goes into the exponent, so a weight costs one multiply-add and one exponential.
    __device__ __forceinline__ void weigh(Scores& scores, int band, int half) {
        static_assert(HEAD_DIM == 64 || HEAD_DIM == 128, "SCALE has the roots of these two");
        constexpr float SCALE = LOG2_E / (HEAD_DIM == 64 ? 8 : 11.3137085f);
        const auto score = [&](int at) -> float& { return scores[band][at / 2][half * 2 + at % 2]; };
        float largest = score(0);
#pragma unroll
        for (int at = 1; at < KEYS / 4; ++at) largest = fmaxf(largest, score(at));
        const float raised = fmaxf(max[band][half], across_lanes<Max, 4>(largest) * SCALE);
        const float decay = fast_exp2(max[band][half] - raised);
        max[band][half] = raised;
        total[band][half] *= decay;
#pragma unroll
        for (int at = 0; at < KEYS / 4; ++at) {
            score(at) = fast_exp2(fmaf(score(at), SCALE, -raised));
            total[band][half] += score(at);
        }
#pragma unroll
        for (int at = 0; at < HEAD_DIM / 4; ++at) sums[band][at / 2][half * 2 + at % 2] *= decay;
    }
};
