// One step of a softmax whose scores arrive a few at a time.
#pragma once

#include "exponential.cuh"
#include "teams.cuh"

// Raises `max` to cover these scores and those of the other LANES lanes of the row, turns them into weights, and adds
// those to this lane's `total`. Returns the factor by which earlier weighted sums must decay.
template <int LANES = 1, int COUNT>
__device__ __forceinline__ float raise_and_weigh(float (&scores)[COUNT], float& max, float& total) {
    float raised = max;
#pragma unroll
    for (int at = 0; at < COUNT; ++at) raised = fmaxf(raised, scores[at]);
    raised = across_lanes<Max, LANES>(raised);
    const float decay = fast_exp(max - raised);
    max = raised;
    total *= decay;
#pragma unroll
    for (int at = 0; at < COUNT; ++at) total += scores[at] = fast_exp(scores[at] - raised);
    return decay;
}
