// One thread for each element of C.
#include "product.cuh"

extern "C" __global__ void naive(const Element* __restrict__ a, const Weight* __restrict__ b, Element* __restrict__ c,
                                 long long m, long long n, long long k, long long batch) {
    const long long element = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    const long long matrix = element / (m * n), row = element / n % m, column = element % n;
    if (matrix >= batch) return;
    a += matrix * m * k;
    b += matrix * n * k;
    float sum = 0;
    for (long long step = 0; step < k; ++step) {
        sum += widen(a[offset_of<A_K_MAJOR>(row, step, m, k)]) * widen(b[offset_of<B_K_MAJOR>(column, step, n, k)]);
    }
    c[element] = narrow<Element>(sum);
}
