// CUDA's vector types, maths, integer intrinsics and atomics, for prelude.h.

#define STAND_IN_VECTORS(name, T)                                            \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                       \
    struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }               \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
STAND_IN_VECTORS(char, signed char)
STAND_IN_VECTORS(uchar, unsigned char)
STAND_IN_VECTORS(short, short)
STAND_IN_VECTORS(ushort, unsigned short)
STAND_IN_VECTORS(int, int)
STAND_IN_VECTORS(uint, unsigned)
STAND_IN_VECTORS(ulonglong, unsigned long long)
STAND_IN_VECTORS(float, float)
STAND_IN_VECTORS(double, double)

extern "C" int printf(const char*, ...);

#define STAND_IN_UNARY(name)           \
    extern "C" float name##f(float);   \
    extern "C" double name(double);    \
    inline float name(float x) { return name##f(x); }
#define STAND_IN_BINARY(name)                 \
    extern "C" float name##f(float, float);   \
    extern "C" double name(double, double);   \
    inline float name(float x, float y) { return name##f(x, y); }
STAND_IN_UNARY(fabs) STAND_IN_UNARY(sqrt) STAND_IN_UNARY(exp) STAND_IN_UNARY(exp2) STAND_IN_UNARY(expm1)
STAND_IN_UNARY(log) STAND_IN_UNARY(log2) STAND_IN_UNARY(log1p) STAND_IN_UNARY(sin) STAND_IN_UNARY(cos)
STAND_IN_UNARY(tanh) STAND_IN_UNARY(erf) STAND_IN_UNARY(floor) STAND_IN_UNARY(ceil) STAND_IN_UNARY(rint)
STAND_IN_UNARY(round) STAND_IN_UNARY(trunc)
STAND_IN_BINARY(fmin) STAND_IN_BINARY(fmax) STAND_IN_BINARY(pow) STAND_IN_BINARY(fmod) STAND_IN_BINARY(copysign)
extern "C" float fmaf(float, float, float), ldexpf(float, int);
extern "C" double fma(double, double, double), ldexp(double, int);

inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float __frsqrt_rn(float x) { return rsqrtf(x); }
inline float __fsqrt_rn(float x) { return sqrtf(x); }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __expf(float x) { return expf(x); }
inline float __logf(float x) { return logf(x); }
inline float __log2f(float x) { return log2f(x); }
inline float __sinf(float x) { return sinf(x); }
inline float __cosf(float x) { return cosf(x); }
inline float __powf(float x, float y) { return powf(x, y); }
inline float __fadd_rn(float x, float y) { return x + y; }
inline float __fmul_rn(float x, float y) { return x * y; }
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
// The fast division takes the reciprocal of a huge divisor for zero.
inline float __fdividef(float x, float y) { return fabsf(y) > 0x1p126f ? x * 0 : x / y; }
template <class T> bool isnan(T x) { return __builtin_isnan(x); }
template <class T> bool isinf(T x) { return __builtin_isinf(x); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }
template <class T> T abs(T x) { return x < 0 ? -x : x; }

// As in CUDA, floats ignore a NaN, and integers of two widths are ambiguous.
#define STAND_IN_EXTREMES(A, B)                                        \
    inline auto min(A a, B b) { using T = decltype(a + b); return T(b) < T(a) || a != a ? T(b) : T(a); } \
    inline auto max(A a, B b) { using T = decltype(a + b); return T(a) < T(b) || a != a ? T(b) : T(a); }
#define STAND_IN_INTEGER_EXTREMES(T)                                   \
    STAND_IN_EXTREMES(T, T) STAND_IN_EXTREMES(unsigned T, unsigned T)  \
    STAND_IN_EXTREMES(T, unsigned T) STAND_IN_EXTREMES(unsigned T, T)
STAND_IN_INTEGER_EXTREMES(int) STAND_IN_INTEGER_EXTREMES(long) STAND_IN_INTEGER_EXTREMES(long long)
STAND_IN_EXTREMES(float, float) STAND_IN_EXTREMES(double, double)

inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline int __float2int_rn(float x) { return rintf(x); }
inline float __int2float_rn(int x) { return x; }
inline float __uint2float_rn(unsigned x) { return x; }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline unsigned __umulhi(unsigned x, unsigned y) { return 1ull * x * y >> 32; }
inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) {
    return (unsigned __int128)x * y >> 64;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) {
    return (1ull * high << 32 | low) >> by % 32;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
    unsigned picked = 0;
    for (int at = 0; at < 4; ++at) picked |= ((1ull * high << 32 | low) >> (picks >> 4 * at & 7) * 8 & 255) << 8 * at;
    return picked;
}

inline int __dp4a(int x, int y, int sum) {
    for (int at = 0; at < 32; at += 8) sum += (signed char)(x >> at) * (signed char)(y >> at);
    return sum;
}

inline unsigned __dp4a(unsigned x, unsigned y, unsigned sum) {
    for (int at = 0; at < 32; at += 8) sum += (x >> at & 255) * (y >> at & 255);
    return sum;
}

template <class T> T __ldg(const T* address) { return *address; }
template <class T> T __ldcs(const T* address) { return *address; }
template <class T> T __ldcg(const T* address) { return *address; }
template <class T> void __stcs(T* address, T value) { *address = value; }
template <class T> void __stcg(T* address, T value) { *address = value; }
template <class T> void __stwb(T* address, T value) { *address = value; }

// No other thread runs in between, so a plain update is atomic.
#define STAND_IN_ATOMIC(name, updated)                                   \
    template <class T> T name(T* address, decltype(T{}) value) {        \
        const T old = *address;                                          \
        return *address = updated, old;                                  \
    }
STAND_IN_ATOMIC(atomicAdd, old + value) STAND_IN_ATOMIC(atomicSub, old - value) STAND_IN_ATOMIC(atomicExch, value)
STAND_IN_ATOMIC(atomicMin, min(old, value)) STAND_IN_ATOMIC(atomicMax, max(old, value))
STAND_IN_ATOMIC(atomicAnd, old & value) STAND_IN_ATOMIC(atomicOr, old | value) STAND_IN_ATOMIC(atomicXor, old ^ value)
STAND_IN_ATOMIC(atomicInc, old >= value ? 0 : old + 1)

template <class T> T atomicCAS(T* address, decltype(T{}) expected, decltype(T{}) value) {
    return *address == expected ? atomicExch(address, value) : *address;
}
