// Up to 16 heads of a group are the rows of a tensor-core product, so a large group costs no more than a small one.
#include "flash.cuh"
#include "split.cuh"

constexpr int HEAD_DIM = PARAM_HEAD_DIM, HEADS = 16, TILE = 16;
// Two tiles of keys and values are in flight while a third is used.
constexpr int STAGES = 3;

using Flash = FlashWarp<Element, HEAD_DIM, 1, TILE>;

extern "C" __global__ void __launch_bounds__(WARP)
    tensor(const Element* __restrict__ q, const Element* __restrict__ k, const Element* __restrict__ v,
           float* __restrict__ partials, int context, int heads, int kv_heads, int) {
    __shared__ Flash::Queries queries;
    __shared__ Flash::Keys keys[STAGES], values[STAGES];
    const Split<HEADS> split(partials, context, heads, kv_heads, HEAD_DIM);
    // Past the end it commits an empty group, so that the count of pending groups stays the same.
    const auto fetch = [&](unsigned tile) {
        const long long at = split.kv_start + tile * TILE * split.kv_stride;
        if (const int left = split.key_count - (int)tile * TILE; left > 0) {
            keys[tile % STAGES].fetch<WARP>(k + at, split.kv_stride, left);
            values[tile % STAGES].fetch<WARP>(v + at, split.kv_stride, left);
        }
        commit_copies();
    };

    queries.fetch<WARP>(q + split.q_start, HEAD_DIM, split.head_count);
    for (int tile = 0; tile < STAGES - 1; ++tile) fetch(tile);
    Flash flash;
    for (int tile = 0, left = split.key_count; left > 0; ++tile, left -= TILE) {
        wait_for_copies<STAGES - 2>();
        __syncwarp();
        fetch(tile + STAGES - 1);
        Flash::Scores scores = {};
        Flash::add_scores(scores, queries, keys[tile % STAGES]);
        if (left < TILE) Flash::mask(scores, [&](int) { return left - 1; });
        flash.add_values(scores, values[tile % STAGES]);
    }

#pragma unroll
    for (int half = 0; half < 2; ++half) {
        const int head = Flash::row(0, half);
        const float total = flash.row_total(0, half);
        if (head < split.head_count) {
#pragma unroll
            for (int group = 0; group < HEAD_DIM / 8; ++group) {
                store<2>(split.sums(head) + Flash::column(group),
                         [&](int each) { return flash.sums[0][group][half * 2 + each]; });
            }
            if (Flash::column(0) == 0) split.report(head, flash.max[0][half] / LOG2_E, total);
        }
    }
}
