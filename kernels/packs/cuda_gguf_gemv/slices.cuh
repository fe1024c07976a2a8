// GGUF's block formats, cut into slices of 32 weights. A slice is two runs of 16 neighbouring weights, each with one
// scale; where a byte holds two weights, the runs are the low and the high nibbles of the same 16 bytes.
//
// A line is the weights of one column of C: whole blocks, along k. Every format has:
//   bytes_in(slices)        the size of a line
//   Format(line, slice)     the loads
//   run(slice, half)        the arithmetic
//   position(slice, half)   the step of k at which that run starts
#pragma once
#include "numbers.cuh"

constexpr int SLICE = 32;
constexpr int RUN = 16;

// Weight i is `scale * levels[i] - offset`.
struct Run {
    float levels[RUN], scale, offset;
};

struct alignas(16) Bytes {
    unsigned words[4];
};

using Address = const unsigned char*;

__device__ __forceinline__ unsigned short load_short(Address at) { return *(const unsigned short*)at; }

// Blocks of 18, 34 and 210 bytes are aligned only to 2. Any 16 bytes of them hold three aligned words and two halves,
// so this takes five loads, no branch, and nothing from outside.
__device__ __forceinline__ Bytes load_at_even_address(Address at) {
    const unsigned lead = (unsigned long long)at & 2;
    const unsigned* words = (const unsigned*)(at + lead);
    const unsigned first = words[0], second = words[1], third = words[2];
    const unsigned loose = load_short(lead ? at : at + 12), last = load_short(at + 14);
    // Bytes 0 to 3 are the first operand's, and 4 to 7 the second's.
    const unsigned straddle = lead ? 0x1076 : 0x3210;
    return {{__byte_perm(first, loose, lead ? 0x1054 : 0x3210), __byte_perm(second, first, straddle),
             __byte_perm(third, second, straddle), __byte_perm(lead ? third : loose, last, lead ? 0x5432 : 0x5410)}};
}

// Moves BITS bits of each byte from bit `from` to bit `to`, and clears the others.
template <int BITS> __device__ __forceinline__ unsigned field(unsigned word, int from, int to) {
    return (from > to ? word >> (from - to) : word << (to - from)) & 0x01010101u * (((1 << BITS) - 1) << to);
}

// The run whose weights are `step * q - zero`. Each q has BITS bits, just below the top bit of its byte.
//
// Converting an integer runs at an eighth of the speed of a multiply-add, too slow to keep up with memory. So q is
// spliced into the top of the mantissa of 2.0 instead, which gives the level 2 + q / 2^(BITS - 1).
template <int BITS> __device__ __forceinline__ Run splice(const Bytes& quants, float step, float zero) {
    constexpr unsigned TWO = 0x40000000;
    Run run;
#pragma unroll
    for (int i = 0; i < RUN; ++i) {
        run.levels[i] = __uint_as_float(__byte_perm(quants.words[i / 4], TWO, 0x7044 | i % 4 << 8));
    }
    run.scale = step * (1 << (BITS - 1));
    run.offset = 2 * run.scale + zero;
    return run;
}

// 32 weights in 18 bytes: d (f16), then 16 bytes of nibbles. A weight is d (q - 8).
struct q4_0 {
    f16 d;
    Bytes quants;

    static __device__ __forceinline__ long long bytes_in(long long slices) { return slices * 18; }

    q4_0() = default;
    __device__ __forceinline__ q4_0(Address line, long long slice)
        : d{load_short(line + slice * 18)}, quants(load_at_even_address(line + slice * 18 + 2)) {}

    static __device__ __forceinline__ long long position(long long slice, int half) {
        return slice * SLICE + half * RUN;
    }

    __device__ __forceinline__ Run run(unsigned, int half) const {
        Bytes bits;
#pragma unroll
        for (int i = 0; i < 4; ++i) bits.words[i] = field<4>(quants.words[i], 4 * half, 3);
        return splice<4>(bits, widen(d), 8 * widen(d));
    }
};

// 32 weights in 34 bytes: d (f16), then 32 signed bytes. A weight is d q.
struct q8_0 {
    f16 d;
    Bytes quants[2];

    static __device__ __forceinline__ long long bytes_in(long long slices) { return slices * 34; }

    q8_0() = default;
    __device__ __forceinline__ q8_0(Address line, long long slice)
        : d{load_short(line + slice * 34)},
          quants{load_at_even_address(line + slice * 34 + 2), load_at_even_address(line + slice * 34 + 18)} {}

    static __device__ __forceinline__ long long position(long long slice, int half) {
        return slice * SLICE + half * RUN;
    }

    __device__ __forceinline__ Run run(unsigned, int half) const {
        // Eight bits do not fit below the exponent's byte. They go to the bottom of the mantissa of 2^23 instead,
        // which is too large to carry through a sum.
        constexpr unsigned TWO_TO_THE_23 = 0x4b000000;
        Run run;
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
            const unsigned plus_128 = quants[half].words[i / 4] ^ 0x80808080u;
            run.levels[i] = __uint_as_float(__byte_perm(plus_128, TWO_TO_THE_23, 0x7440 | i % 4)) - ((1 << 23) + 128);
        }
        run.scale = widen(d);
        run.offset = 0;
        return run;
    }
};

// 256 weights in 144 or 176 bytes: d and dmin (f16), 12 bytes that pack a 6-bit scale and minimum for each 32 weights,
// for Q5_K 32 bytes of fifth bits, then 128 bytes of nibbles. A weight is d scale q - dmin minimum.
template <int BITS> struct KQuant {
    static constexpr int BLOCK_BYTES = BITS == 4 ? 144 : 176;
    Bytes head, fifth_bits, quants;

    static __device__ __forceinline__ long long bytes_in(long long slices) { return slices / 8 * BLOCK_BYTES; }

    KQuant() = default;
    __device__ __forceinline__ KQuant(Address line, long long slice) {
        const Bytes* block = (const Bytes*)(line + (slice >> 3) * BLOCK_BYTES);
        head = block[0];
        if (BITS == 5) fifth_bits = block[1 + (slice & 1)];
        quants = block[(BLOCK_BYTES - 128) / 16 + (slice & 7)];
    }

    static __device__ __forceinline__ long long position(long long slice, int half) {
        return (slice >> 1) * 64 + half * 32 + (slice & 1) * RUN;
    }

    __device__ __forceinline__ Run run(unsigned slice, int half) const {
        const unsigned group = (slice & 6) | half;
        Bytes bits;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            bits.words[i] = field<4>(quants.words[i], 4 * half, 7 - BITS);
            if (BITS == 5) bits.words[i] |= field<1>(fifth_bits.words[i] >> (slice & 6), half, 6);
        }
        const f16 d = {(unsigned short)head.words[0]}, dmin = {(unsigned short)(head.words[0] >> 16)};
        return splice<BITS>(bits, widen(d) * six_bits(1, group), widen(dmin) * six_bits(2, group));
    }

    // Word 1 has the scales of groups 0 to 3, and word 2 their minimums. Those of groups 4 to 7 take a nibble from
    // word 3, and the two bits that are left in each byte of the same word.
    __device__ __forceinline__ float six_bits(int word, unsigned group) const {
        const unsigned early = field<6>(head.words[word], 0, 0);
        const unsigned late = field<4>(head.words[3], 4 * (word - 1), 0) | field<2>(head.words[word], 6, 4);
        return __byte_perm(group & 4 ? late : early, 0, 0x4440 | group % 4);
    }
};

using q4_k = KQuant<4>;
using q5_k = KQuant<5>;

// 256 weights in 210 bytes: 128 bytes of nibbles, 64 of upper bit pairs, a signed byte of scale for each 16 weights,
// then d (f16). A weight is d scale (q - 32).
struct q6_k {
    Bytes nibbles, upper_bits;
    signed char scales[2];
    f16 d;

    static __device__ __forceinline__ long long bytes_in(long long slices) { return slices / 8 * 210; }

    q6_k() = default;
    __device__ __forceinline__ q6_k(Address line, long long slice) {
        const Address block = line + (slice >> 3) * 210;
        const int in_block = slice & 7;
        nibbles = load_at_even_address(block + in_block * 16);
        upper_bits = load_at_even_address(block + 128 + in_block / 4 * 32 + in_block % 2 * 16);
#pragma unroll
        for (int half = 0; half < 2; ++half) scales[half] = block[192 + position(in_block, half) / RUN];
        d = {load_short(block + 208)};
    }

    static __device__ __forceinline__ long long position(long long slice, int half) {
        return (slice >> 2) * 128 + half * 64 + (slice & 3) * RUN;
    }

    __device__ __forceinline__ Run run(unsigned slice, int half) const {
        Bytes bits;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const unsigned upper = field<2>(upper_bits.words[i] >> (slice & 2), 4 * half, 5);
            bits.words[i] = field<4>(nibbles.words[i], 4 * half, 1) | upper;
        }
        const float step = widen(d) * scales[half];
        return splice<6>(bits, step, 32 * step);
    }
};

using Element = LABEL_DTYPE;
using Format = LABEL_WEIGHT_DTYPE;

// The 16 elements of A that meet a run. Rows of A are whole slices, so they are aligned.
__device__ __forceinline__ void load_factors(float (&factors)[RUN], const Element* from) {
    constexpr int COUNT = Packed<Element>::count;
#pragma unroll
    for (int first = 0; first < RUN; first += COUNT) {
        const auto packed = *(const Packed<Element>*)(from + first);
#pragma unroll
        for (int i = 0; i < COUNT; ++i) factors[first + i] = widen(packed.at[i]);
    }
}
