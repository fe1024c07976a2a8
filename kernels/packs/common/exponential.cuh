// Exponentials that flush subnormal results to zero. __expf and exp2f spend three more instructions to keep them.
#pragma once

constexpr float LOG2_E = 1.44269504f;

__device__ __forceinline__ float fast_exp2(float power) {
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(power));
    return result;
}

__device__ __forceinline__ float fast_exp(float power) { return fast_exp2(power * LOG2_E); }
