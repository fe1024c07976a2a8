// The kernels that surround a candidate. Buffers stay on the device; each thread reports in its own slot.
#define EACH_INDEX(index, length) \
    for (long long index = slot(); index < (length); index += (long long)gridDim.x * blockDim.x)

__device__ long long slot() { return (long long)blockIdx.x * blockDim.x + threadIdx.x; }

// Uniform on [-1, 1), from the SplitMix64 hash of the position.
extern "C" __global__ void fill_random(float* values, long long length, long long seed) {
    EACH_INDEX(index, length) {
        unsigned long long bits = (index + (seed << 48) + 1) * 0x9e3779b97f4a7c15ull;
        bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ull;
        bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebull;
        values[index] = (float)(int)(bits >> 32) / 2147483648.0f;
    }
}

extern "C" __global__ void sum_squares(const float* values, long long length, double* slots) {
    double sum = 0;
    EACH_INDEX(index, length) sum += (double)values[index] * values[index];
    slots[slot()] = sum;
}

// Reports the first index at which the two differ, or -1. NaN differs from everything.
extern "C" __global__ void find_mismatch(const float* found, const float* expected, long long length, float relative,
                                         float typical, double* slots) {
    double first = -1;
    EACH_INDEX(index, length) {
        const bool agrees = fabsf(found[index] - expected[index]) <= relative * (fabsf(expected[index]) + typical);
        if (!agrees && first < 0) first = (double)index;
    }
    slots[slot()] = first;
}

// Holds the stream until the host opens the gate.
extern "C" __global__ void hold(const volatile unsigned* gate) {
    while (*gate == 0) {
    }
}
