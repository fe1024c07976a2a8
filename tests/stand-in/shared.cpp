// The shared-memory address space, and `cp.async`.
#include <cstring>
#include <vector>

#include "fibres.h"

namespace stand_in {
namespace {

// Where each region starts. They are far apart, so that an overrun of one does not land in the other.
constexpr unsigned STATIC_BASE = 1 << 20, DYNAMIC_BASE = 2 << 20;

struct Copy {
    char* to;
    unsigned bytes, group;
    char data[16];
};

struct Copies {
    std::vector<Copy> pending;
    unsigned committed_groups;
};

std::span<char> static_region, dynamic_region;
Copies copies_of[MAX_THREADS];

unsigned shared_address(const void* pointer) {
    const size_t offset = static_cast<const char*>(pointer) - static_region.data();
    if (offset <= static_region.size()) return STATIC_BASE + offset;
    const size_t dynamic_offset = static_cast<const char*>(pointer) - dynamic_region.data();
    return dynamic_offset < STATIC_BASE ? DYNAMIC_BASE + dynamic_offset : 0;
}

// A real copy may land at any moment up to its wait. So the old bytes go at once, and the new ones come last.
void copy_async(unsigned to, const char* from, unsigned bytes, unsigned source_bytes) {
    if ((bytes != 4 && bytes != 8 && bytes != 16) || source_bytes > bytes) fault(ILLEGAL_INSTRUCTION);
    if (reinterpret_cast<size_t>(from) % bytes) fault(MISALIGNED_ADDRESS);
    Copies& copies = copies_of[thread_rank()];
    Copy copy = {shared_pointer(to, bytes), bytes, copies.committed_groups, {}};
    std::memcpy(copy.data, from, source_bytes);
    std::memset(copy.to, POISON, bytes);
    copies.pending.push_back(copy);
}

void wait_for_copies(unsigned groups_left) {
    auto& [pending, committed_groups] = copies_of[thread_rank()];
    auto copy = pending.begin();
    for (; copy != pending.end() && copy->group + groups_left < committed_groups; ++copy) {
        std::memcpy(copy->to, copy->data, copy->bytes);
    }
    pending.erase(pending.begin(), copy);
}

}  // namespace

char* shared_pointer(unsigned address, unsigned bytes) {
    const auto region = address < DYNAMIC_BASE ? static_region : dynamic_region;
    const size_t offset = address - (address < DYNAMIC_BASE ? STATIC_BASE : DYNAMIC_BASE);
    if (offset + bytes > region.size()) fault(ILLEGAL_ADDRESS);
    if (address % bytes) fault(MISALIGNED_ADDRESS);
    return region.data() + offset;
}

void forget_copies() { copies_of[thread_rank()].pending.clear(); }

void add_shared_memory(Machine& machine, std::span<char> static_shared, std::span<char> dynamic_shared) {
    static_region = static_shared, dynamic_region = dynamic_shared;
    machine.dynamic_shared = dynamic_shared.data();
    machine.shared_address = shared_address;
    machine.copy_async = copy_async;
    machine.commit_copies = [] { ++copies_of[thread_rank()].committed_groups; };
    machine.wait_for_copies = wait_for_copies;
}

}  // namespace stand_in
