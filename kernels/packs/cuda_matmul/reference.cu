// Short runs are summed in float and the runs in double: nearly as exact as double throughout, which most GPUs
// compute 32 or 64 times slower.
constexpr int RUN = 32;

extern "C" __global__ void reference(const float* a, const float* b, float* c, long long m, long long n, long long k,
                                     long long batch) {
    const long long index = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= batch * m * n) return;
    const float* row = a + index / n * k;
    const float* column = b + index / (m * n) * k * n + index % n;
    double total = 0;
    for (long long first = 0; first < k; first += RUN) {
        float run = 0;
        for (long long step = first; step < first + RUN && step < k; ++step) run += row[step] * column[step * n];
        total += run;
    }
    c[index] = (float)total;
}
