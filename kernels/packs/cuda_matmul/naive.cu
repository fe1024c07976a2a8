// One thread for each element of C.
extern "C" __global__ void naive(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c,
                                 long long m, long long n, long long k, long long batch) {
    const long long element = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    const long long matrix = element / (m * n), row = element / n % m, column = element % n;
    if (matrix >= batch) return;
    float sum = 0;
    for (long long step = 0; step < k; ++step) {
        sum += a[(matrix * m + row) * k + step] * b[(matrix * k + step) * n + column];
    }
    c[element] = sum;
}
