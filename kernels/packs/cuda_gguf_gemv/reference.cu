// Decodes one weight at a time, from the formats' definitions, and shares nothing with the candidates. Short runs are
// summed in float and the runs in double. A run passes through shared memory, so that 16 rows share its decoding.
#include "numbers.cuh"

constexpr int RUN = 16;

struct q4_0 {
    static constexpr int WEIGHTS = 32;
    f16 d;
    unsigned char nibbles[16];

    __device__ float weight(int i) const { return widen(d) * ((nibbles[i % 16] >> i / 16 * 4 & 15) - 8); }
};

struct q8_0 {
    static constexpr int WEIGHTS = 32;
    f16 d;
    signed char quants[32];

    __device__ float weight(int i) const { return widen(d) * quants[i]; }
};

struct GroupScales {
    f16 d, dmin;
    unsigned char packed[12];

    __device__ float apply(int group, int quant) const {
        const int scale = group < 4 ? packed[group] & 63 : (packed[group + 4] & 15) | packed[group - 4] >> 6 << 4;
        const int minimum = group < 4 ? packed[group + 4] & 63 : packed[group + 4] >> 4 | packed[group] >> 6 << 4;
        return widen(d) * scale * quant - widen(dmin) * minimum;
    }
};

struct q4_k {
    static constexpr int WEIGHTS = 256;
    GroupScales scales;
    unsigned char nibbles[4][32];

    __device__ float weight(int i) const {
        return scales.apply(i / 32, nibbles[i / 64][i % 32] >> i / 32 % 2 * 4 & 15);
    }
};

struct q5_k {
    static constexpr int WEIGHTS = 256;
    GroupScales scales;
    unsigned char fifth_bits[32], nibbles[4][32];

    __device__ float weight(int i) const {
        const int low = nibbles[i / 64][i % 32] >> i / 32 % 2 * 4 & 15, high = fifth_bits[i % 32] >> i / 32 & 1;
        return scales.apply(i / 32, low + 16 * high);
    }
};

struct q6_k {
    static constexpr int WEIGHTS = 256;
    unsigned char nibbles[2][64], upper_bits[2][32];
    signed char scales[16];
    f16 d;

    __device__ float weight(int i) const {
        const int low = nibbles[i / 128][i % 64] >> i / 64 % 2 * 4 & 15;
        const int high = upper_bits[i / 128][i % 32] >> i / 32 % 4 * 2 & 3;
        return widen(d) * scales[i / 16] * (low + 16 * high - 32);
    }
};

static_assert(sizeof(q4_0) == 18 && sizeof(q8_0) == 34, "GGUF's sizes");
static_assert(sizeof(q4_k) == 144 && sizeof(q5_k) == 176 && sizeof(q6_k) == 210, "GGUF's sizes");

using Block = LABEL_WEIGHT_DTYPE;

extern "C" __global__ void reference(const LABEL_DTYPE* a, const Block* b, LABEL_DTYPE* c, long long m, long long n,
                                     long long k) {
    __shared__ float a_run[RUN][RUN], b_run[RUN][RUN + 1];
    const int x = threadIdx.x, y = threadIdx.y;
    const long long across = (n + RUN - 1) / RUN, down = (m + RUN - 1) / RUN;
    const long long first_column = blockIdx.x % across * RUN, row = blockIdx.x / across % down * RUN + y;
    const long long matrix = blockIdx.x / across / down;

    double total = 0;
    for (long long first = 0; first < k; first += RUN) {
        const long long at = (matrix * n + first_column + y) * k + first + x;
        a_run[y][x] = row < m ? widen(a[(matrix * m + row) * k + first + x]) : 0.0f;
        b_run[y][x] = first_column + y < n ? b[at / Block::WEIGHTS].weight(at % Block::WEIGHTS) : 0.0f;
        __syncthreads();
        float run = 0;
        for (int step = 0; step < RUN; ++step) run += a_run[y][step] * b_run[x][step];
        total += run;
        __syncthreads();
    }
    const long long column = first_column + x;
    if (row < m && column < n) c[(matrix * m + row) * n + column] = narrow<LABEL_DTYPE>((float)total);
}
