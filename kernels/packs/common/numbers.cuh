// The element types, named as dtype labels are. cuda_fp16.h would need the toolkit's headers on every node.
#pragma once

using f32 = float;

struct f16 {
    unsigned short bits;
};

struct bf16 {
    unsigned short bits;
};

__device__ __forceinline__ float widen(f32 value) { return value; }

__device__ __forceinline__ float widen(f16 value) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
    return wide;
}

__device__ __forceinline__ float widen(bf16 value) { return __uint_as_float((unsigned)value.bits << 16); }

// Rounds to the nearest value, and ties to even.
template <class Element> __device__ __forceinline__ Element narrow(float value);

template <> __device__ __forceinline__ f32 narrow<f32>(float value) { return value; }

template <> __device__ __forceinline__ f16 narrow<f16>(float value) {
    f16 rounded;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(rounded.bits) : "f"(value));
    return rounded;
}

template <> __device__ __forceinline__ bf16 narrow<bf16>(float value) {
#if __CUDA_ARCH__ >= 800
    bf16 rounded;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(rounded.bits) : "f"(value));
    return rounded;
#else
    const unsigned bits = __float_as_uint(value);
    return {(unsigned short)(value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
#endif
}

// Neighbouring elements that one instruction loads or stores: 16 bytes of them, unless `COUNT` says fewer.
template <class Element, int COUNT = 16 / sizeof(Element)> struct alignas(COUNT * sizeof(Element)) Packed {
    static constexpr int count = COUNT;
    Element at[COUNT];
};
