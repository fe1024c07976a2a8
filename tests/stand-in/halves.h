// Conversions of the 16-bit floats, by way of the host compiler's own.
#pragma once

#include <bit>

namespace stand_in {

inline float from_f16(unsigned short bits) { return std::bit_cast<_Float16>(bits); }
inline unsigned short to_f16(float value) { return std::bit_cast<unsigned short>(static_cast<_Float16>(value)); }
inline float from_bf16(unsigned short bits) { return std::bit_cast<float>(unsigned{bits} << 16); }

inline unsigned short to_bf16(float value) {
    const auto bits = std::bit_cast<unsigned>(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// Tensor cores ignore the low 13 bits of a TF32 operand.
inline float from_tf32(unsigned bits) { return std::bit_cast<float>(bits & ~0x1fffu); }

}  // namespace stand_in
