// Reductions for references, which share no arithmetic with the candidates: f64, shared memory, and no shuffles.
#pragma once

#include "numbers.cuh"

constexpr int REFERENCE_THREADS = 64;

template <class Combine> __device__ double over_block(double mine, Combine combine) {
    __shared__ double values[REFERENCE_THREADS];
    values[threadIdx.x] = mine;
    __syncthreads();
    double all = values[0];
    for (int at = 1; at < REFERENCE_THREADS; ++at) all = combine(all, values[at]);
    __syncthreads();
    return all;
}

// The sum of term(at), for `at` below `count`.
template <class Term> __device__ double sum_of(long long count, Term term) {
    double sum = 0;
    for (long long at = threadIdx.x; at < count; at += REFERENCE_THREADS) sum += term(at);
    return over_block(sum, [](double a, double b) { return a + b; });
}

template <class Term> __device__ double max_of(long long count, Term term) {
    const auto larger = [](double a, double b) { return a > b ? a : b; };
    double max = -1e300;
    for (long long at = threadIdx.x; at < count; at += REFERENCE_THREADS) max = larger(max, term(at));
    return over_block(max, larger);
}
