// Runs each CUDA thread as a fibre, which keeps the CPU until it reaches a barrier or a shuffle.
// A thread thus gets as far ahead of the others as CUDA allows, and a missing barrier gives a wrong answer every time.
#include <setjmp.h>
#include <signal.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "device.h"

namespace stand_in {
namespace {

constexpr unsigned WARP = 32, MAX_THREADS = 1024;
constexpr size_t STACK_BYTES = 64 << 10;

enum class State { READY, AT_BARRIER, AT_SHUFFLE, DONE };

struct Thread {
    ucontext_t context;
    State state;
    dim3 index;
    unsigned mask, source;
    unsigned long long offered, received;
};

Thread all_threads[MAX_THREADS];
alignas(16) char stacks[MAX_THREADS][STACK_BYTES];
Thread* current;
ucontext_t scheduler;
sigjmp_buf escape;
const Launch* running;
Machine machine;

void wait_in(State state) {
    current->state = state;
    swapcontext(&current->context, &scheduler);
}

unsigned long long exchange(unsigned mask, unsigned long long bits, unsigned source) {
    current->mask = mask, current->offered = bits, current->source = source;
    wait_in(State::AT_SHUFFLE);
    return current->received;
}

void thread_main() {
    running->entry(&machine, running->params);
    current->state = State::DONE;
}

// Completes each shuffle whose live lanes have all arrived. Reading a lane that takes no part gives poison.
bool finish_shuffles(std::span<Thread> warp) {
    bool finished = false;
    for (const Thread& first : warp) {
        if (first.state != State::AT_SHUFFLE) continue;
        unsigned live = 0, arrived = 0;
        for (unsigned lane = 0; lane < warp.size(); ++lane) {
            live |= unsigned{warp[lane].state != State::DONE} << lane;
            arrived |= unsigned{warp[lane].state == State::AT_SHUFFLE && warp[lane].mask == first.mask} << lane;
        }
        if ((first.mask & live) != arrived) continue;
        for (unsigned lane = 0; lane < warp.size(); ++lane) {
            if (!(arrived >> lane & 1)) continue;
            const unsigned source = warp[lane].source % WARP;
            warp[lane].received = arrived >> source & 1 ? warp[source].offered : ~0ull;
            warp[lane].state = State::READY;
        }
        finished = true;
    }
    return finished;
}

Result run_block(std::span<Thread> threads) {
    const dim3 size = machine.block_size;
    for (unsigned at = 0; at < threads.size(); ++at) {
        Thread& thread = threads[at];
        thread.state = State::READY;
        thread.index = {at % size.x, at / size.x % size.y, at / size.x / size.y};
        getcontext(&thread.context);
        thread.context.uc_stack = {.ss_sp = stacks[at], .ss_flags = 0, .ss_size = STACK_BYTES};
        thread.context.uc_link = &scheduler;
        makecontext(&thread.context, thread_main, 0);
    }
    const auto any_is = [&](State state) { return std::ranges::count(threads, state, &Thread::state) > 0; };
    while (true) {
        for (size_t first = 0; first < threads.size(); first += WARP) {
            const auto warp = threads.subspan(first, std::min<size_t>(WARP, threads.size() - first));
            do {
                for (Thread& thread : warp) {
                    if (thread.state != State::READY) continue;
                    current = &thread, machine.thread = thread.index;
                    swapcontext(&scheduler, &thread.context);
                }
            } while (finish_shuffles(warp));
        }
        if (any_is(State::AT_SHUFFLE)) return LAUNCH_FAILED;  // its partners are at a barrier, and will never come
        if (!any_is(State::AT_BARRIER)) return SUCCESS;
        for (Thread& thread : threads) {
            if (thread.state == State::AT_BARRIER) thread.state = State::READY;
        }
    }
}

Result run_blocks(const Launch& launch) {
    const std::span threads(all_threads, launch.block.x * launch.block.y * launch.block.z);
    const dim3 grid = launch.grid;
    for (size_t at = 0; at < size_t{grid.x} * grid.y * grid.z; ++at) {
        machine.block = {unsigned(at % grid.x), unsigned(at / grid.x % grid.y), unsigned(at / grid.x / grid.y)};
        std::ranges::fill(launch.static_shared, POISON);
        std::fill_n(static_cast<char*>(machine.dynamic_shared), launch.dynamic_shared_bytes, POISON);
        if (const Result result = run_block(threads)) return result;
    }
    return margins_are_intact() ? SUCCESS : ILLEGAL_ADDRESS;
}

Result run_catching_faults(const Launch& launch) {
    switch (sigsetjmp(escape, 1)) {
        case SUCCESS: return run_blocks(launch);
        case ILLEGAL_ADDRESS: return ILLEGAL_ADDRESS;
        default: return LAUNCH_FAILED;
    }
}

}  // namespace

Result run_grid(const Launch& launch) {
    char* dynamic_shared = launch.dynamic_shared_bytes ? allocate(launch.dynamic_shared_bytes) : nullptr;
    running = &launch;
    machine = {{}, {}, launch.block, launch.grid, dynamic_shared,
               [] { wait_in(State::AT_BARRIER); }, exchange, [] { siglongjmp(escape, LAUNCH_FAILED); }};
    struct sigaction on_fault = {}, before;
    on_fault.sa_handler = [](int) { siglongjmp(escape, ILLEGAL_ADDRESS); };
    sigaction(SIGSEGV, &on_fault, &before);
    const Result result = run_catching_faults(launch);
    sigaction(SIGSEGV, &before, nullptr);
    release(dynamic_shared);
    return result;
}

}  // namespace stand_in
