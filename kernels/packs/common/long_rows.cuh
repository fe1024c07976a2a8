// Two passes of a block over a row of any length and alignment.
#pragma once

#include "chunks.cuh"

// A row is lone elements up to a 16-byte boundary, then whole chunks, then lone elements again. The first pass leaves
// the first `room` chunks in shared memory. The second goes backwards, to find the others while they are still in L2.
// Both give a chunk to the same thread, so they need no barrier between them.
template <class Element> struct LongRow {
    static constexpr int COUNT = PER_CHUNK<Element>;
    // Loads in flight for each thread. With 1,024 threads, that covers memory latency even if an SM holds one block.
    static constexpr int BATCH = 4;

    const Element* start;
    Chunk<Element>* kept;
    int room, head, tail;
    long long chunks;

    __device__ __forceinline__ LongRow(const Element* start, long long length, Chunk<Element>* kept, int room)
        : start(start), kept(kept), room(room) {
        const int to_boundary = -(unsigned long long)start % CHUNK_BYTES / sizeof(Element);
        head = length < to_boundary ? length : to_boundary;
        chunks = (length - head) / COUNT;
        tail = (length - head) % COUNT;
    }

    // Both passes call visitor.visit(column, chunk), where the chunk may be a lone element. NVRTC would take a generic
    // lambda for host code.
    template <class Visitor> __device__ __forceinline__ Visitor first_pass(Visitor visitor) const {
        for (long long first = threadIdx.x; first < chunks; first += BATCH * blockDim.x) {
            visit_batch(first, [&](long long at) { return fetch(at); }, [&](long long at, Chunk<Element> chunk) {
                if (at < room) kept[at] = chunk;
                visitor.visit(head + at * COUNT, chunk);
            });
        }
        visit_ends(visitor);
        return visitor;
    }

    template <class Visitor> __device__ __forceinline__ void second_pass(Visitor visitor) const {
        const int step = BATCH * blockDim.x;
        for (long long first = chunks / step * step + threadIdx.x; first >= 0; first -= step) {
            visit_batch(first, [&](long long at) { return at < room ? Chunk<Element>(kept[at]) : fetch(at); },
                        [&](long long at, Chunk<Element> chunk) { visitor.visit(head + at * COUNT, chunk); });
        }
        visit_ends(visitor);
    }

private:
    __device__ __forceinline__ Chunk<Element> fetch(long long at) const {
        return load<COUNT>(start + head + at * COUNT);
    }

    template <class Read, class Visit>
    __device__ __forceinline__ void visit_batch(long long first, Read read, Visit visit) const {
        Chunk<Element> held[BATCH];
#pragma unroll
        for (int turn = 0; turn < BATCH; ++turn) {
            if (first + turn * blockDim.x < chunks) held[turn] = read(first + turn * blockDim.x);
        }
#pragma unroll
        for (int turn = 0; turn < BATCH; ++turn) {
            if (first + turn * blockDim.x < chunks) visit(first + turn * blockDim.x, held[turn]);
        }
    }

    template <class Visitor> __device__ __forceinline__ void visit_ends(Visitor& visitor) const {
        const int rank = threadIdx.x;
        const long long column = rank < head ? rank : chunks * COUNT + rank;
        if (rank < head + tail) visitor.visit(column, load<1>(start + column));
    }
};
