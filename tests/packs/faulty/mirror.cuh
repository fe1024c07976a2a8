#define KERNEL_PARAMS const float *x, float *y, int rows, float scale
#define HERE (blockIdx.x * 64 + threadIdx.x)
#define OPPOSITE (blockIdx.x * 64 + 63 - threadIdx.x)
