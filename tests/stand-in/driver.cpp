// A stand-in for libcuda, for tests only. It is strict where a real driver is: limits on a launch, a current context,
// errors that stick, and work that is only queued until the stream is synchronised.
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "device.h"

using namespace stand_in;
using Clock = std::chrono::steady_clock;

namespace {

constexpr unsigned SHARED_BYTES = 48 << 10, SHARED_BYTES_OPT_IN = 99 << 10;

struct Module {
    void* library;
    std::span<char> shared;
};

struct Function {
    const Kernel* kernel;
    std::span<char> shared;
    unsigned dynamic_shared_limit;
};

using Event = std::optional<Clock::time_point>;

thread_local bool has_context = false;
Result sticky = SUCCESS;
std::vector<std::function<Result()>> queue;

Result state() { return has_context ? sticky : INVALID_CONTEXT; }

Result enqueue(bool is_valid, std::function<Result()> work) {
    if (state()) return state();
    if (is_valid) queue.push_back(std::move(work));
    return is_valid ? SUCCESS : INVALID_VALUE;
}

Result drain() {
    for (auto& work : std::vector(std::move(queue))) {
        if (!sticky) sticky = work();
    }
    return state();
}

std::span<char> thread_local_storage_around(void* address) {
    std::span<char> found(static_cast<char*>(address), size_t{0});
    dl_iterate_phdr([](dl_phdr_info* info, size_t, void* data) {
        auto& found = *static_cast<std::span<char>*>(data);
        char* start = static_cast<char*>(info->dlpi_tls_data);
        for (const auto& segment : std::span(info->dlpi_phdr, info->dlpi_phnum)) {
            if (segment.p_type == PT_TLS && start && found.data() >= start && found.data() < start + segment.p_memsz) {
                return found = {start, segment.p_memsz}, 1;
            }
        }
        return 0;
    }, &found);
    return found;
}

const char* name_of(Result result) {
    switch (result) {
#define NAME(code) case code: return "CUDA_ERROR_" #code;
        NAME(INVALID_VALUE) NAME(OUT_OF_MEMORY) NAME(NO_DEVICE) NAME(INVALID_IMAGE) NAME(INVALID_CONTEXT)
        NAME(NOT_FOUND) NAME(NOT_READY) NAME(ILLEGAL_ADDRESS) NAME(LAUNCH_FAILED) NAME(MISALIGNED_ADDRESS) NAME(ILLEGAL_INSTRUCTION)
        default: return "CUDA_SUCCESS";
    }
}

}  // namespace

extern "C" {

// The agent looks for this, and marks its samples as simulated.
int kernelfleet_stand_in = 1;

Result cuInit(unsigned) {
    const char* visible = getenv("CUDA_VISIBLE_DEVICES");
    return visible && *visible != '0' ? NO_DEVICE : SUCCESS;
}

Result cuDriverGetVersion(int* version) {
    const char* chosen = getenv("STAND_IN_CUDA_VERSION");
    return *version = chosen ? atoi(chosen) : 12000, SUCCESS;
}

Result cuGetErrorName(Result result, const char** name) { return *name = name_of(result), SUCCESS; }
Result cuGetErrorString(Result, const char** text) { return *text = "reported by the stand-in driver", SUCCESS; }

Result cuDeviceGet(int* device, int ordinal) { return *device = 0, ordinal == 0 ? SUCCESS : INVALID_VALUE; }
Result cuDeviceGetName(char* name, int bytes, int) { return strncpy(name, "Stand-in GPU", bytes), SUCCESS; }
Result cuDeviceTotalMem_v2(size_t* bytes, int) { return *bytes = MEMORY_BYTES, SUCCESS; }

Result cuDeviceGetUuid_v2(unsigned char* uuid, int) {
    for (int at = 0; at < 16; ++at) uuid[at] = 0x11 * at;
    return SUCCESS;
}

Result cuDeviceGetAttribute(int* value, int attribute, int) {
    enum { SM_COUNT = 16, L2_BYTES = 38, MAJOR = 75, MINOR = 76, SHARED_OPT_IN = 97 };
    switch (attribute) {
        case SM_COUNT: return *value = 1, SUCCESS;
        case L2_BYTES: return *value = 64 << 10, SUCCESS;
        case MAJOR: return *value = 8, SUCCESS;
        case MINOR: return *value = 0, SUCCESS;
        case SHARED_OPT_IN: return *value = SHARED_BYTES_OPT_IN, SUCCESS;
        default: return INVALID_VALUE;
    }
}

Result cuDevicePrimaryCtxRetain(void** context, int) { return *context = &sticky, SUCCESS; }
Result cuCtxSetCurrent(void* context) { return has_context = context == &sticky, SUCCESS; }
Result cuStreamCreate(void** stream, unsigned) { return *stream = &queue, state(); }
Result cuStreamSynchronize(void*) { return drain(); }

Result cuMemAlloc_v2(char** address, size_t bytes) {
    if (state()) return state();
    if (bytes == 0) return INVALID_VALUE;
    return (*address = allocate(bytes)) ? SUCCESS : OUT_OF_MEMORY;
}

Result cuMemFree_v2(char* address) { return drain() ? state() : release(address) ? SUCCESS : INVALID_VALUE; }
Result cuMemHostAlloc(char** address, size_t bytes, unsigned) { return cuMemAlloc_v2(address, bytes); }
Result cuMemHostGetDevicePointer_v2(char** device, char* host, unsigned) { return *device = host, state(); }

Result cuMemsetD8Async(char* address, unsigned char byte, size_t bytes, void*) {
    return enqueue(is_allocated(address, bytes), [=] { return memset(address, byte, bytes), SUCCESS; });
}

// Like the real call, this does not wait for a non-blocking stream.
Result cuMemcpyDtoH_v2(void* to, const char* from, size_t bytes) {
    return is_allocated(from, bytes) ? (memcpy(to, from, bytes), state()) : INVALID_VALUE;
}

Result cuMemcpyHtoD_v2(char* to, const void* from, size_t bytes) {
    return is_allocated(to, bytes) ? (memcpy(to, from, bytes), state()) : INVALID_VALUE;
}

Result cuEventCreate(Event** event, unsigned flags) {
    constexpr unsigned DISABLE_TIMING = 2;
    return *event = new Event, flags & DISABLE_TIMING ? INVALID_VALUE : state();
}

Result cuEventRecord(Event* event, void*) {
    event->reset();
    return enqueue(true, [=] { return *event = Clock::now(), SUCCESS; });
}

Result cuEventElapsedTime(float* milliseconds, Event* start, Event* end) {
    if (!*start || !*end) return NOT_READY;
    return *milliseconds = std::chrono::duration<float, std::milli>(**end - **start).count(), state();
}

Result cuModuleLoadData(Module** module, const ImageHeader* image) {
    if (state()) return state();
    if (image->magic != ImageHeader::MAGIC) return INVALID_IMAGE;
    // The file stays open, because the loader would take a reused path for the same library.
    const int file = memfd_create("kernel", MFD_CLOEXEC);
    if (write(file, image + 1, image->bytes) != static_cast<ssize_t>(image->bytes)) return OUT_OF_MEMORY;
    void* library = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (!library) return INVALID_IMAGE;
    const auto touch = reinterpret_cast<void* (*)()>(dlsym(library, "stand_in_touch_shared"));
    return *module = new Module{library, thread_local_storage_around(touch())}, SUCCESS;
}

Result cuModuleGetFunction(Function** function, Module* module, const char* name) {
    const auto find = [&](std::string prefix) { return dlsym(module->library, (prefix + name).c_str()); };
    // Without `extern "C"` the plain name is absent, as it is from a real cubin.
    if (!find("") || !find("stand_in_kernel_")) return NOT_FOUND;
    *function = new Function{static_cast<Kernel*>(find("stand_in_kernel_")), module->shared, SHARED_BYTES};
    return state();
}

Result cuFuncSetAttribute(Function* function, int attribute, unsigned value) {
    constexpr int MAX_DYNAMIC_SHARED_BYTES = 8;
    if (attribute != MAX_DYNAMIC_SHARED_BYTES || value > SHARED_BYTES_OPT_IN) return INVALID_VALUE;
    return function->dynamic_shared_limit = value, state();
}

Result cuLaunchKernel(Function* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned x, unsigned y,
                      unsigned z, unsigned shared_bytes, void*, void** params, void**) {
    const auto within = [](size_t size, size_t limit) { return size >= 1 && size <= limit; };
    const bool is_valid = within(grid_x, 0x7fffffff) && within(grid_y, 65535) && within(grid_z, 65535) &&
                          within(size_t{x} * y * z, function->kernel->max_threads) && z <= 64 && shared_bytes <= function->dynamic_shared_limit;
    // The caller may reuse its arguments as soon as this returns. The agent gives each one eight bytes.
    std::vector<unsigned long long> values(function->kernel->parameters);
    for (size_t at = 0; at < values.size(); ++at) memcpy(&values[at], params[at], function->kernel->parameter_bytes[at]);
    return enqueue(is_valid, [=]() mutable {
        std::vector<void*> pointers;
        for (auto& value : values) pointers.push_back(&value);
        const dim3 grid{grid_x, grid_y, grid_z}, block{x, y, z};
        return run_grid({function->kernel, function->shared, grid, block, shared_bytes, pointers.data()});
    });
}
}
