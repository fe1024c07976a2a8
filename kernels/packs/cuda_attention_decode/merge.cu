// Merges the splits that split.cuh describes. A block takes 128 columns of one head, and its warps share the splits.
#include "exponential.cuh"
#include "numbers.cuh"
#include "teams.cuh"

using Element = LABEL_DTYPE;

constexpr int MAX_WARPS = 16, PER_LANE = 4, COLUMNS = PER_LANE * WARP;
// Splits that a warp has in flight.
constexpr int BATCH = 4;

extern "C" __global__ void __launch_bounds__(MAX_WARPS * WARP)
    merge(const float* __restrict__ partials, Element* __restrict__ out, int splits, int head_dim) {
    __shared__ float warp_sums[MAX_WARPS][COLUMNS];
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, warps = blockDim.x / WARP;
    const unsigned slices = (head_dim + COLUMNS - 1) / COLUMNS;
    const long long query = blockIdx.x / slices;
    const int first_column = blockIdx.x % slices * COLUMNS;
    const auto partial = [&](int split) { return partials + (query * splits + split) * (head_dim + 2); };

    float max = LOWEST;
    for (int split = threadIdx.x; split < splits; split += blockDim.x) max = fmaxf(max, partial(split)[head_dim]);
    max = BlockTeam::reduce<Max>(max);

    float total = 0, sums[PER_LANE] = {};
    for (int first = warp * BATCH; first < splits; first += warps * BATCH) {
        // Splits and columns past the end repeat the last one, which keeps branches out from between the loads.
#pragma unroll
        for (int turn = 0; turn < BATCH; ++turn) {
            const float* from = partial(min(first + turn, splits - 1));
            const float weight = fast_exp(from[head_dim] - max) * (first + turn < splits);
            total += weight * from[head_dim + 1];
#pragma unroll
            for (int each = 0; each < PER_LANE; ++each) {
                sums[each] += weight * from[min(first_column + each * WARP + lane, head_dim - 1)];
            }
        }
    }
#pragma unroll
    for (int each = 0; each < PER_LANE; ++each) warp_sums[warp][each * WARP + lane] = sums[each];
    // The reduction's barrier publishes the sums too.
    total = BlockTeam::reduce<Sum>(lane == 0 ? total : 0);

    for (int column = threadIdx.x; column < COLUMNS && first_column + column < head_dim; column += blockDim.x) {
        float sum = 0;
        for (int other = 0; other < warps; ++other) sum += warp_sums[other][column];
        out[query * head_dim + first_column + column] = narrow<Element>(sum / total);
    }
}
