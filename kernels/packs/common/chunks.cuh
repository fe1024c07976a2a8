// Moves neighbouring elements with one instruction, and leaves them packed in registers until they are used.
#pragma once

#include "numbers.cuh"

// The widest access that a thread can make.
constexpr int CHUNK_BYTES = 16;

template <class Element> constexpr int PER_CHUNK = CHUNK_BYTES / sizeof(Element);

// Whole words, since the compiler gives each member of a struct of 16-bit values a register of its own.
template <class Element, int COUNT = PER_CHUNK<Element>>
struct alignas(COUNT < PER_CHUNK<Element> ? COUNT * sizeof(Element) : CHUNK_BYTES) Chunk {
    unsigned words[COUNT * sizeof(Element) / 4];

    __device__ __forceinline__ float operator[](int at) const {
        if constexpr (sizeof(Element) == 4) {
            return __uint_as_float(words[at]);
        } else {
            return widen(Element{(unsigned short)(words[at / 2] >> at % 2 * 16)});
        }
    }

    // The chunk of value(0), value(1) and so on, rounded.
    template <class Value> static __device__ __forceinline__ Chunk of(Value value) {
        Chunk chunk;
#pragma unroll
        for (int at = 0; at < COUNT; at += 4 / sizeof(Element)) {
            if constexpr (sizeof(Element) == 4) {
                chunk.words[at] = __float_as_uint(value(at));
            } else {
                const unsigned low = narrow<Element>(value(at)).bits, high = narrow<Element>(value(at + 1)).bits;
                chunk.words[at / 2] = low | high << 16;
            }
        }
        return chunk;
    }
};

// A lone element, so that ragged ends share their code with the rest.
template <class Element> struct Chunk<Element, 1> {
    Element only;

    __device__ __forceinline__ float operator[](int) const { return widen(only); }

    template <class Value> static __device__ __forceinline__ Chunk of(Value value) {
        return {narrow<Element>(value(0))};
    }
};

// The address must be aligned as the chunk is.
template <int COUNT, class Element> __device__ __forceinline__ Chunk<Element, COUNT> load(const Element* from) {
    return *reinterpret_cast<const Chunk<Element, COUNT>*>(from);
}

// Stores value(0), value(1) and so on. A 16-byte chunk must go to global memory.
template <int COUNT, class Element, class Value> __device__ __forceinline__ void store(Element* to, Value value) {
    const auto chunk = Chunk<Element, COUNT>::of(value);
    if constexpr (sizeof chunk == CHUNK_BYTES) {
        // An ordinary store, but one that NVRTC cannot split in four, as it does an assignment in some loops.
        const uint4 words = make_uint4(chunk.words[0], chunk.words[1], chunk.words[2], chunk.words[3]);
        __stwb(reinterpret_cast<uint4*>(to), words);
    } else {
        *reinterpret_cast<Chunk<Element, COUNT>*>(to) = chunk;
    }
}
