// Enough of CUDA C++ for a host compiler to build a kernel. It includes no library header, to compile quickly.
#include "machine.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// Blocks run one after another. Thread-local storage is a region that the driver can find, and poison for each block.
#define __shared__ static __thread

#define threadIdx (stand_in::machine->thread)
#define blockIdx (stand_in::machine->block)
#define blockDim (stand_in::machine->block_size)
#define gridDim (stand_in::machine->grid_size)

using size_t = decltype(sizeof 0);
constexpr int warpSize = 32;

extern "C" {
float fabsf(float), sqrtf(float), expf(float), logf(float), sinf(float), cosf(float), tanhf(float);
float fminf(float, float), fmaxf(float, float), fmaf(float, float, float);
int printf(const char*, ...);
}

struct __align__(8) float2 {
    float x, y;
};
struct __align__(16) float4 {
    float x, y, z, w;
};

template <class T> T min(T a, T b) { return b < a ? b : a; }
template <class T> T max(T a, T b) { return a < b ? b : a; }

namespace stand_in {

static Machine* machine;

inline unsigned lane() { return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % warpSize; }

template <class T> T exchange(unsigned mask, T value, unsigned source) {
    unsigned long long bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    bits = machine->exchange(mask, bits, source);
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

template <class... Param> constexpr size_t count(void (*)(Param...)) { return sizeof...(Param); }

template <size_t... At> struct Positions {};

template <class... Param, size_t... At> void unpack(void (*kernel)(Param...), void** params, Positions<At...>) {
    kernel(*static_cast<Param*>(params[At])...);
}

template <class... Param> void call(void (*kernel)(Param...), Machine* running, void** params) {
    machine = running;
    unpack(kernel, params, Positions<__integer_pack(sizeof...(Param))...>{});
}

}  // namespace stand_in

// Makes the loader allocate this module's thread-local storage, and gives an address inside it.
extern "C" void* stand_in_touch_shared() {
    __shared__ char anchor;
    return &anchor;
}

inline void __syncthreads() { stand_in::machine->sync_block(); }
inline void __syncwarp(unsigned mask = ~0u) { stand_in::exchange(mask, 0, stand_in::lane()); }
inline void __trap() { stand_in::machine->trap(); }

template <class T> T __shfl_sync(unsigned mask, T value, unsigned source, unsigned width = warpSize) {
    return stand_in::exchange(mask, value, stand_in::lane() / width * width + source % width);
}

template <class T> T __shfl_down_sync(unsigned mask, T value, unsigned delta, unsigned width = warpSize) {
    const unsigned lane = stand_in::lane();
    return stand_in::exchange(mask, value, lane % width + delta < width ? lane + delta : lane);
}

template <class T> T __shfl_up_sync(unsigned mask, T value, unsigned delta, unsigned width = warpSize) {
    const unsigned lane = stand_in::lane();
    return stand_in::exchange(mask, value, lane % width >= delta ? lane - delta : lane);
}

template <class T> T __shfl_xor_sync(unsigned mask, T value, unsigned flip, unsigned width = warpSize) {
    const unsigned lane = stand_in::lane();
    return stand_in::exchange(mask, value, (lane ^ flip) / width > lane / width ? lane : lane ^ flip);
}

template <class T> T atomicAdd(T* address, T value) {
    const T old = *address;
    *address = old + value;
    return old;
}
