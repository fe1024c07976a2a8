// Shares no indexing with the candidates. Short runs are summed in float and the runs in double: nearly as exact as
// double throughout, which most GPUs compute 32 or 64 times slower. A run passes through shared memory, since reading
// a transposed operand in place would take seconds on a large product.
#include "numbers.cuh"

constexpr int RUN = 16;

// A bit for each transposed operand.
enum Transposed { nn = 0, nt = 1, tn = 2, tt = 3 };

extern "C" __global__ void reference(const LABEL_DTYPE* a, const LABEL_WEIGHT_DTYPE* b, LABEL_DTYPE* c, long long m,
                                     long long n, long long k, long long batch) {
    __shared__ float a_run[RUN][RUN], b_run[RUN][RUN];
    const int x = threadIdx.x, y = threadIdx.y;
    const long long across = (n + RUN - 1) / RUN, down = (m + RUN - 1) / RUN;
    const long long column = blockIdx.x % across * RUN + x, row = blockIdx.x / across % down * RUN + y;
    const long long matrix = blockIdx.x / across / down;
    a += matrix * m * k;
    b += matrix * k * n;

    double total = 0;
    for (long long first = 0; first < k; first += RUN) {
        const long long a_at = LABEL_LAYOUT & tn ? (first + x) * m + row : row * k + first + x;
        const long long b_at = LABEL_LAYOUT & nt ? column * k + first + y : (first + y) * n + column;
        a_run[y][x] = row < m && first + x < k ? widen(a[a_at]) : 0.0f;
        b_run[y][x] = column < n && first + y < k ? widen(b[b_at]) : 0.0f;
        __syncthreads();
        float run = 0;
        for (int step = 0; step < RUN; ++step) run += a_run[y][step] * b_run[step][x];
        total += run;
        __syncthreads();
    }
    if (row < m && column < n) c[(matrix * m + row) * n + column] = narrow<LABEL_DTYPE>((float)total);
}
