extern "C" __global__ void plain(const float* x, float* y, long long n) {
    long long at = blockIdx.x * 256ll + threadIdx.x;
    if (at < n) y[at] = 2 * x[at];
}

// The reference is compiled without parameters.
#ifdef PARAM_EACH
extern "C" __global__ void unrolled(const float* x, float* y, long long n) {
    long long at = blockIdx.x * 256ll * PARAM_EACH + threadIdx.x;
    for (int done = 0; done < PARAM_EACH && at < n; ++done, at += 256) y[at] = 2 * x[at];
}
#endif
