// What a compiled kernel and the stand-in driver know of each other.
#pragma once

struct dim3 {
    unsigned x, y, z;
};

namespace stand_in {

// The driver's side of a running kernel. One CUDA thread runs at a time, and `thread` says which.
struct Machine {
    dim3 thread, block, block_size, grid_size;
    void* dynamic_shared;
    void (*sync_block)();
    // Waits for the lanes in `mask`, and gives the bits that lane `source` offered.
    unsigned long long (*exchange)(unsigned mask, unsigned long long bits, unsigned source);
    void (*trap)();
};

using Entry = void (*)(Machine*, void** params);

// A stand-in "cubin" is this header, then a shared library.
struct ImageHeader {
    static constexpr unsigned long long MAGIC = 0x6e692d646e617473;
    unsigned long long magic, bytes;
};

}  // namespace stand_in
