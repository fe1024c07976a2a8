// What a compiled kernel and the stand-in driver know of each other.
#pragma once

struct dim3 {
    unsigned x, y, z;
};

namespace stand_in {

enum class Format { F16, BF16, TF32 };

// One lane's registers in an `mma.sync`. The result replaces `c`.
struct Fragments {
    unsigned a[4], b[2], c[4];
};

// The driver's side of a running kernel. One CUDA thread runs at a time, and `thread` says which.
struct Machine {
    dim3 thread, block, block_size, grid_size;
    void* dynamic_shared;
    // Gives how many threads came with a true `vote`.
    unsigned (*sync_block)(bool vote);
    // Waits for the lanes in `mask`, and gives the bits that lane `source` offered.
    unsigned long long (*shuffle)(unsigned mask, unsigned long long bits, unsigned source);
    unsigned (*ballot)(unsigned mask, bool vote);
    void (*trap)();
    unsigned (*shared_address)(const void* pointer);
    void (*mma)(Format format, Fragments* own);
    void (*load_matrices)(unsigned count, bool transposed, unsigned row_address, unsigned* registers);
    void (*copy_async)(unsigned to, const char* from, unsigned bytes, unsigned source_bytes);
    void (*commit_copies)();
    void (*wait_for_copies)(unsigned groups_left);
    const float* f16_values;
    unsigned short (*round_to_f16)(float value);
};

// What a cubin's metadata would say of a kernel.
struct Kernel {
    void (*entry)(Machine*, void** params);
    unsigned max_threads, parameters;
    const unsigned* parameter_bytes;
};

// A stand-in "cubin" is this header, then a shared library.
struct ImageHeader {
    static constexpr unsigned long long MAGIC = 0x6e692d646e617473;
    unsigned long long magic, bytes;
};

}  // namespace stand_in
