// The driver's calls that allocate, fill and copy.
#include <cstring>

#include "driver.h"

namespace stand_in {
extern "C" {

Result cuStreamSynchronize(Stream* stream);

Result cuMemAlloc_v2(char** address, size_t bytes) {
    if (const Result refusal = refuse_if_capturing()) return refusal;
    if (bytes == 0) return INVALID_VALUE;
    return (*address = allocate(bytes)) ? SUCCESS : OUT_OF_MEMORY;
}

Result cuMemFree_v2(char* address) {
    if (const Result refusal = drain_all(true)) return refusal;
    return release(address) ? SUCCESS : INVALID_VALUE;
}

Result cuMemGetInfo_v2(size_t* free, size_t* total) { return *free = free_bytes(), *total = total_bytes(), state(); }
Result cuMemHostAlloc(char** address, size_t bytes, unsigned) { return cuMemAlloc_v2(address, bytes); }
Result cuMemHostGetDevicePointer_v2(char** device, char* host, unsigned) { return *device = host, state(); }

Result cuMemsetD8Async(char* address, unsigned char byte, size_t bytes, Stream* stream) {
    return enqueue(stream, is_allocated(address, bytes), [=] {
        note("memset " + std::to_string(bytes));
        return is_sparse() ? SUCCESS : (memset(address, byte, bytes), SUCCESS);
    });
}

Result cuMemcpyDtoDAsync_v2(char* to, const char* from, size_t bytes, Stream* stream) {
    return enqueue(stream, is_allocated(to, bytes) && is_allocated(from, bytes), [=] {
        note("copy " + std::to_string(bytes));
        return memcpy(to, from, bytes), SUCCESS;
    });
}

// Pageable memory is staged before the call returns.
Result cuMemcpyHtoDAsync_v2(char* to, const char* from, size_t bytes, Stream* stream) {
    return enqueue(stream, is_allocated(to, bytes), [=, staged = std::string(from, bytes)] {
        return memcpy(to, staged.data(), bytes), SUCCESS;
    });
}

// A copy to pageable memory waits for its stream.
Result cuMemcpyDtoHAsync_v2(char* to, const char* from, size_t bytes, Stream* stream) {
    if (const Result result = cuStreamSynchronize(stream)) return result;
    return is_allocated(from, bytes) ? memcpy(to, from, bytes), SUCCESS : INVALID_VALUE;
}

// Like the real calls, these two do not wait for a non-blocking stream.
Result cuMemcpyDtoH_v2(char* to, const char* from, size_t bytes) {
    if (const Result result = drain_all(false)) return result;
    return cuMemcpyDtoHAsync_v2(to, from, bytes, nullptr);
}

Result cuMemcpyHtoD_v2(char* to, const char* from, size_t bytes) {
    if (const Result result = drain_all(false)) return result;
    return is_allocated(to, bytes) ? memcpy(to, from, bytes), SUCCESS : INVALID_VALUE;
}
}
}  // namespace stand_in
