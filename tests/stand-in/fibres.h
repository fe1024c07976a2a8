// What the instructions that a running thread calls need from the scheduler.
#pragma once

#include "device.h"

namespace stand_in {

constexpr unsigned WARP = 32, ALL_LANES = ~0u, MAX_THREADS = 1024;

// Does a warp-wide instruction's work. `lanes` holds what each lane brought, and null for one that takes no part.
using Collective = void (*)(void* const* lanes);

// Waits until every live lane in `mask` has come to the same `collective`, which then runs once.
void meet(unsigned mask, Collective collective, void* own);
[[noreturn]] void fault(Result result);
// The running thread's place in its block.
unsigned thread_rank();

// Fills in the instructions of warp.cpp, and of shared.cpp.
void add_warp_instructions(Machine& machine);
void add_shared_memory(Machine& machine, std::span<char> static_shared, std::span<char> dynamic_shared);

// Faults unless `bytes` at this shared-memory address exist and are aligned to their size.
char* shared_pointer(unsigned address, unsigned bytes);
void forget_copies();

}  // namespace stand_in
