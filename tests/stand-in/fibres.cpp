// Runs each CUDA thread as a fibre, which keeps the CPU until it reaches a barrier or a warp-wide instruction.
// A thread thus gets as far ahead of the others as CUDA allows, and a missing barrier gives a wrong answer every time.
#include "fibres.h"

#include <setjmp.h>
#include <signal.h>
#include <ucontext.h>

#include <algorithm>

namespace stand_in {
namespace {

// Not a power of two, or the tops of all stacks would compete for the same lines of the cache.
constexpr size_t STACK_BYTES = (64 << 10) + 576;

// How many blocks run at each end of a grid, in sparse mode.
constexpr size_t SPARSE_BLOCKS = 2;

enum class State { READY, AT_BARRIER, AT_COLLECTIVE, DONE };

// What `__builtin_setjmp` saves. `swapcontext` would make a system call at each switch.
using Context = void* [5];

struct Thread {
    Context context;
    bool has_started;
    State state;
    dim3 index;
    unsigned mask;
    Collective collective;
    void* operands;
};

Thread all_threads[MAX_THREADS];
alignas(64) char stacks[MAX_THREADS][STACK_BYTES];
Thread* current;
Context scheduler;
sigjmp_buf escape;
Result fault_met;
const Launch* running;
Machine machine;
unsigned votes_cast, votes_counted;

[[gnu::noipa]] void jump(Context to) { __builtin_longjmp(to, 1); }

[[gnu::noipa]] void switch_context(Context from, Context to) {
    if (!__builtin_setjmp(from)) jump(to);
}

void wait_in(State state) {
    current->state = state;
    switch_context(current->context, scheduler);
}

unsigned sync_block(bool vote) {
    votes_cast += vote;
    wait_in(State::AT_BARRIER);
    return votes_counted;
}

// A fibre outlives its block, to serve the next.
void thread_main() {
    while (true) {
        running->kernel->entry(&machine, running->params);
        forget_copies();
        wait_in(State::DONE);
    }
}

[[gnu::noipa]] void start(Thread& thread) {
    static ucontext_t first;
    thread.has_started = true;
    getcontext(&first);
    first.uc_stack = {.ss_sp = stacks[&thread - all_threads], .ss_flags = 0, .ss_size = STACK_BYTES};
    makecontext(&first, thread_main, 0);
    if (!__builtin_setjmp(scheduler)) setcontext(&first);
}

// Completes each warp-wide instruction whose live lanes have all arrived.
bool finish_collectives(std::span<Thread> warp) {
    bool finished = false;
    for (const Thread& first : warp) {
        if (first.state != State::AT_COLLECTIVE) continue;
        void* lanes[WARP] = {};
        unsigned live = 0, arrived = 0;
        for (unsigned lane = 0; lane < warp.size(); ++lane) {
            const Thread& other = warp[lane];
            live |= unsigned{other.state != State::DONE} << lane;
            if (other.state == first.state && other.mask == first.mask && other.collective == first.collective) {
                arrived |= 1u << lane, lanes[lane] = other.operands;
            }
        }
        if ((first.mask & live) != arrived) continue;
        first.collective(lanes);
        for (unsigned lane = 0; lane < warp.size(); ++lane) {
            if (lanes[lane]) warp[lane].state = State::READY;
        }
        finished = true;
    }
    return finished;
}

void run_block(std::span<Thread> threads) {
    for (Thread& thread : threads) thread.state = State::READY;
    const auto any_is = [&](State state) { return std::ranges::find(threads, state, &Thread::state) != threads.end(); };
    while (true) {
        for (size_t first = 0; first < threads.size(); first += WARP) {
            const auto warp = threads.subspan(first, std::min<size_t>(WARP, threads.size() - first));
            do {
                for (Thread& thread : warp) {
                    if (thread.state != State::READY) continue;
                    current = &thread, machine.thread = thread.index;
                    thread.has_started ? switch_context(scheduler, thread.context) : start(thread);
                }
            } while (finish_collectives(warp));
        }
        if (any_is(State::AT_COLLECTIVE)) fault(LAUNCH_FAILED);  // its partners are elsewhere, and will never come
        if (!any_is(State::AT_BARRIER)) return;
        votes_counted = votes_cast, votes_cast = 0;
        for (Thread& thread : threads) {
            if (thread.state == State::AT_BARRIER) thread.state = State::READY;
        }
    }
}

void run_blocks(const Launch& launch) {
    const dim3 grid = launch.grid, size = launch.block;
    const std::span threads(all_threads, size.x * size.y * size.z);
    for (unsigned at = 0; at < threads.size(); ++at) {
        threads[at].index = {at % size.x, at / size.x % size.y, at / size.x / size.y};
    }
    const size_t blocks = size_t{grid.x} * grid.y * grid.z, at_each_end = is_sparse() ? SPARSE_BLOCKS : blocks;
    for (size_t at = 0; at < blocks; ++at) {
        if (at == at_each_end) at = std::max(at, blocks - at_each_end);
        machine.block = {unsigned(at % grid.x), unsigned(at / grid.x % grid.y), unsigned(at / grid.x / grid.y)};
        std::ranges::fill(launch.static_shared, POISON);
        std::fill_n(static_cast<char*>(machine.dynamic_shared), launch.dynamic_shared_bytes, POISON);
        run_block(threads);
    }
}

// A fault sticks to the process, so the fibres that it leaves midway never run again.
Result run_catching_faults(const Launch& launch) {
    if (sigsetjmp(escape, 1)) return fault_met;
    run_blocks(launch);
    if (is_sparse()) note_reach();
    return margins_are_intact() ? SUCCESS : ILLEGAL_ADDRESS;
}

}  // namespace

void fault(Result result) { fault_met = result, siglongjmp(escape, 1); }

unsigned thread_rank() { return current - all_threads; }

void meet(unsigned mask, Collective collective, void* own) {
    current->mask = mask, current->collective = collective, current->operands = own;
    wait_in(State::AT_COLLECTIVE);
}

Result run_grid(const Launch& launch) {
    char* dynamic_shared = launch.dynamic_shared_bytes ? allocate(launch.dynamic_shared_bytes) : nullptr;
    running = &launch;
    machine.block_size = launch.block, machine.grid_size = launch.grid;
    machine.sync_block = sync_block, machine.trap = [] { fault(LAUNCH_FAILED); };
    add_warp_instructions(machine);
    add_shared_memory(machine, launch.static_shared, {dynamic_shared, launch.dynamic_shared_bytes});
    // The alignment sanitiser traps with SIGILL on x86-64, and SIGTRAP on AArch64.
    constexpr int SIGNALS[] = {SIGSEGV, SIGFPE, SIGILL, SIGTRAP};
    struct sigaction on_fault = {}, before[std::size(SIGNALS)];
    on_fault.sa_handler = [](int signal) {
        fault(signal == SIGSEGV ? ILLEGAL_ADDRESS : signal == SIGFPE ? LAUNCH_FAILED : MISALIGNED_ADDRESS);
    };
    for (size_t at = 0; at < std::size(SIGNALS); ++at) sigaction(SIGNALS[at], &on_fault, &before[at]);
    const Result result = run_catching_faults(launch);
    for (size_t at = 0; at < std::size(SIGNALS); ++at) sigaction(SIGNALS[at], &before[at], nullptr);
    release(dynamic_shared);
    return result;
}

}  // namespace stand_in
