// Loads compiled kernels, and checks and queues their launches.
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <vector>

#include "driver.h"

namespace stand_in {
namespace {

constexpr unsigned SHARED_BYTES = 48 << 10;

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

}  // namespace

struct Function {
    std::string name;
    const Kernel* kernel;
    void* (*touch_shared)();
    unsigned dynamic_shared_limit;
};

extern "C" {

Result cuModuleLoadData(void** module, const ImageHeader* image) {
    if (state()) return state();
    if (image->magic != ImageHeader::MAGIC) return INVALID_IMAGE;
    // Kernels are linked with nothing, to build quickly.
    dlopen("libm.so.6", RTLD_NOW | RTLD_GLOBAL);
    // The file stays open, because the loader would take a reused path for the same library.
    const int file = memfd_create("kernel", MFD_CLOEXEC);
    if (write(file, image + 1, image->bytes) != static_cast<ssize_t>(image->bytes)) return OUT_OF_MEMORY;
    *module = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW | RTLD_LOCAL);
    return *module ? SUCCESS : INVALID_IMAGE;
}

Result cuModuleUnload(void*) { return drain_all(true); }

Result cuModuleGetFunction(Function** function, void* module, const char* name) {
    const auto* kernel = static_cast<Kernel*>(dlsym(module, (std::string("stand_in_kernel_") + name).c_str()));
    // Without `extern "C"` the plain name is absent, as it is from a real cubin.
    if (!kernel || !dlsym(module, name)) return NOT_FOUND;
    const auto touch_shared = reinterpret_cast<void* (*)()>(dlsym(module, "stand_in_touch_shared"));
    // Asking again gives the same function, with its attributes.
    static std::map<const Kernel*, Function> functions;
    *function = &functions.try_emplace(kernel, Function{name, kernel, touch_shared, SHARED_BYTES}).first->second;
    return state();
}

Result cuFuncSetAttribute(Function* function, int attribute, unsigned value) {
    constexpr int MAX_DYNAMIC_SHARED_BYTES = 8;
    if (attribute != MAX_DYNAMIC_SHARED_BYTES || value > SHARED_BYTES_OPT_IN) return INVALID_VALUE;
    return function->dynamic_shared_limit = value, state();
}

Result cuLaunchKernel(Function* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned x, unsigned y,
                      unsigned z, unsigned shared_bytes, Stream* stream, void** params, void**) {
    const Kernel* kernel = function->kernel;
    const auto within = [](size_t size, size_t limit) { return size >= 1 && size <= limit; };
    const bool is_valid = within(grid_x, 0x7fffffff) && within(grid_y, 65535) && within(grid_z, 65535) &&
                          within(size_t{x} * y * z, kernel->max_threads) && z <= 64 &&
                          shared_bytes <= function->dynamic_shared_limit;
    // The caller may reuse its arguments as soon as this returns. A pack's are at most eight bytes each.
    std::vector<unsigned long long> values(kernel->parameters);
    for (size_t at = 0; at < values.size(); ++at) {
        if (kernel->parameter_bytes[at] > sizeof values[at]) return INVALID_VALUE;
        memcpy(&values[at], params[at], kernel->parameter_bytes[at]);
    }
    return enqueue(stream, is_valid, [=]() mutable {
        std::vector<void*> pointers;
        for (auto& value : values) pointers.push_back(&value);
        if (std::ranges::count(listed("STAND_IN_SKIP", ""), function->name)) return SUCCESS;
        note("kernel " + function->name);
        const auto shared = thread_local_storage_around(function->touch_shared());
        return run_grid({kernel, shared, {grid_x, grid_y, grid_z}, {x, y, z}, shared_bytes, pointers.data()});
    });
}
}

}  // namespace stand_in
