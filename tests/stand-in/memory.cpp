// Each allocation ends at an inaccessible region, and has another before it, so that a stray access faults.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "device.h"

namespace stand_in {
namespace {

// Wide enough that an index off by many rows still lands in it. It takes address space only.
constexpr size_t GUARD_BYTES = size_t{64} << 20;
// What a float4 needs. Up to 12 bytes after an allocation are therefore margin, not guard.
constexpr size_t ALIGNMENT = 16;
// Also a NaN, but not the one that a kernel would write after computing with poison.
constexpr unsigned char MARGIN[4] = {0x5a, 0xa5, 0xda, 0x7f};

struct Allocation {
    size_t bytes;
    std::span<char> pages;
};

std::map<char*, Allocation, std::less<>> allocations;
size_t used_bytes = 0;

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

template <class Visit> void each_margin_byte(char* start, const Allocation& allocation, Visit visit) {
    // A margin would count as a touch of its page.
    if (is_sparse()) return;
    const auto cover = [&](char* from, char* to) {
        for (; from < to; ++from) visit(*from, static_cast<char>(MARGIN[reinterpret_cast<size_t>(from) % 4]));
    };
    cover(allocation.pages.data(), start);
    cover(start + allocation.bytes, allocation.pages.data() + allocation.pages.size());
}

}  // namespace

char* allocate(size_t bytes) {
    if (bytes > total_bytes() - used_bytes) return nullptr;
    const size_t usable = round_up(bytes, getpagesize());
    void* region =
        mmap(nullptr, usable + 2 * GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (region == MAP_FAILED) return nullptr;
    char* pages = static_cast<char*>(region) + GUARD_BYTES;
    if (mprotect(pages, usable, PROT_READ | PROT_WRITE) != 0) return nullptr;
    char* start = pages + usable - round_up(bytes, ALIGNMENT);
    if (is_sparse()) madvise(pages, usable, MADV_NOHUGEPAGE);
    else std::memset(start, POISON, bytes);
    each_margin_byte(start, allocations[start] = {bytes, {pages, usable}}, [](char& byte, char mark) { byte = mark; });
    used_bytes += bytes;
    return start;
}

size_t total_bytes() { return setting("STAND_IN_MEMORY_BYTES", 1L << (is_sparse() ? 40 : 30)); }
size_t free_bytes() { return total_bytes() - used_bytes; }

bool release(char* address) {
    const auto node = allocations.extract(address);
    if (!node) return false;
    used_bytes -= node.mapped().bytes;
    return munmap(node.mapped().pages.data() - GUARD_BYTES, node.mapped().pages.size() + 2 * GUARD_BYTES) == 0;
}

bool is_allocated(const char* address, size_t bytes) {
    return std::ranges::any_of(allocations, [&](const auto& entry) {
        return address >= entry.first && address + bytes <= entry.first + entry.second.bytes;
    });
}

void note_reach() {
    constexpr size_t LARGE_BYTES = size_t{1} << 31;
    const size_t page = getpagesize();
    for (const auto& [start, allocation] : allocations) {
        if (allocation.bytes < LARGE_BYTES) continue;
        const std::span<char> pages = allocation.pages;
        static std::vector<unsigned char> touched;
        touched.resize(pages.size() / page);
        mincore(pages.data(), pages.size(), touched.data());
        const auto* last = static_cast<unsigned char*>(memrchr(touched.data(), 1, touched.size()));
        if (last) note("reach " + std::to_string(double(last - touched.data()) / touched.size()));
        madvise(pages.data(), pages.size(), MADV_DONTNEED);
    }
}

bool margins_are_intact() {
    bool intact = true;
    for (const auto& [start, allocation] : allocations) {
        each_margin_byte(start, allocation, [&](char byte, char mark) { intact &= byte == mark; });
    }
    return intact;
}

}  // namespace stand_in
