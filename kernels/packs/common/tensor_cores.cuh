// The instructions that feed and drive tensor cores. They need compute capability 8.0.
//
// In the layouts below, a lane is (g, t) = (lane / 4, lane % 4). All 32 lanes must reach `ldmatrix` and `mma` together.
#pragma once
#include "numbers.cuh"

__device__ __forceinline__ unsigned shared_address(const void* pointer) {
    return (unsigned)__cvta_generic_to_shared(pointer);
}

// Starts to copy 16 aligned bytes to shared memory, past L1. Unless `inside`, it reads nothing and writes zeros.
__device__ __forceinline__ void copy_async(void* shared, const void* global, bool inside = true) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(shared_address(shared)), "l"(global), "r"(inside ? 16 : 0)
                 : "memory");
}

// Closes a group: the copies that this thread has started since the last one.
__device__ __forceinline__ void commit_copies() { asm volatile("cp.async.commit_group;" : : : "memory"); }

// Waits for all but this thread's newest PENDING groups. Other threads see the bytes only after a barrier.
template <int PENDING> __device__ __forceinline__ void wait_for_copies() {
    asm volatile("cp.async.wait_group %0;" : : "n"(PENDING) : "memory");
}

// Loads four 8 x 8 matrices of 16-bit elements. Lane 8i + r points at row r of matrix i: 16 aligned bytes of shared
// memory. `to[i]` gets columns 2t and 2t + 1 of row g.
__device__ __forceinline__ void load_matrices(unsigned (&to)[4], const void* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
}

// Likewise, but `to[i]` gets rows 2t and 2t + 1 of column g.
__device__ __forceinline__ void load_matrices_transposed(unsigned (&to)[4], const void* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
}

// Two 16-bit elements in one register of an operand.
template <class Element> __device__ __forceinline__ unsigned narrow_pair(float low, float high) {
    return narrow<Element>(low).bits | (unsigned)narrow<Element>(high).bits << 16;
}

// Tensor cores would truncate an f32 operand, and so bias every product toward zero.
__device__ __forceinline__ unsigned round_to_tf32(float value) {
    unsigned rounded;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(value));
    return rounded;
}

// C[16, 8] += A[16, K] B[K, 8]. K is 16 for f16 and bf16, and 8 for f32, which is multiplied as TF32.
//   c: (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1)
//   a: rows g, g + 8, g, g + 8; the first two in the lower half of K, the others in the upper
//   b: column g; the lower half of K, then the upper
// Within a half of K, a register holds steps 2t and 2t + 1, or for TF32 step t.
template <class Element>
__device__ __forceinline__ void mma(float (&c)[4], const unsigned (&a)[4], unsigned b_lower, unsigned b_upper);

template <>
__device__ __forceinline__ void mma<f16>(float (&c)[4], const unsigned (&a)[4], unsigned b_lower, unsigned b_upper) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_lower), "r"(b_upper));
}

template <>
__device__ __forceinline__ void mma<bf16>(float (&c)[4], const unsigned (&a)[4], unsigned b_lower, unsigned b_upper) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_lower), "r"(b_upper));
}

template <>
__device__ __forceinline__ void mma<f32>(float (&c)[4], const unsigned (&a)[4], unsigned b_lower, unsigned b_upper) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_lower), "r"(b_upper));
}
