extern "C" __global__ void reference(const float* x, float* y, long long n) {
    const int at = blockIdx.x * 64 + threadIdx.x;
    y[at] = x[at] + x[at];
}

extern "C" __global__ void endless(const float* x, float* y, long long n) {
    const int at = blockIdx.x * 64 + threadIdx.x;
    // Inputs are below 1.
    while (n == 1 && *(const volatile float*)x < 2) {}
    y[at] = 2 * x[at];
}
