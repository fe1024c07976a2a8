// What turns the softmax of a row into a token's loss and gradient.
#pragma once

#include "softmax_rows.cuh"

using Element = LABEL_DTYPE;

struct Target {
    const Element* logits;
    float* loss;
    long long vocab;
    int column;

    __device__ __forceinline__ Target(const Element* logits, const int* targets, float* losses, long long token,
                                      long long vocab)
        : logits(logits + token * vocab), loss(losses + token), vocab(vocab), column(targets[token]) {}

    // 32 bits are enough, because a target is an i32.
    __device__ __forceinline__ int subtracted(long long first) const { return (unsigned)column - (unsigned)first; }

    // A target outside the vocabulary is never followed: its loss is infinite.
    __device__ __forceinline__ void report(float max, float sum) const {
        const float logit = column >= 0 && column < vocab ? widen(logits[column]) : minus_infinity();
        *loss = max - logit + logf(sum);
    }
};
