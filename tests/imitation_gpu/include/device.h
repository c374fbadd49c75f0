// What CUDA C++ has built in, for g++. It is included before every kernel, and launch.cpp is its other half.
#include <math.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include <limits>
#include <new>
#include <tuple>

#define CUPY_JIT_MODE
#define __device__
#define __host__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static  // blocks run one at a time

// Threads

struct dim3 {
    unsigned x, y, z;
};
constexpr int warpSize = 32;

extern "C" {
extern dim3 threadIdx, blockIdx, blockDim, gridDim;
extern long long shuffle_slots[];  // one for each thread of the block
void wait_for_block();
void wait_for_warp();
[[noreturn]] void fault(const char* format, ...);
}

inline void __syncthreads() { wait_for_block(); }
inline void __syncwarp(unsigned mask = ~0u) { wait_for_warp(); }
inline void __threadfence() {}

inline int thread_in_block() { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }
inline int own_lane() { return thread_in_block() % warpSize; }

template <class T> T value_in_lane(T value, int lane) {
    long long* slots = shuffle_slots + thread_in_block() - own_lane();
    memcpy(slots + own_lane(), &value, sizeof value);
    wait_for_warp();
    memcpy(&value, slots + lane, sizeof value);
    wait_for_warp();
    return value;
}
template <class T> T __shfl_sync(unsigned mask, T value, int lane, int width = warpSize) {
    return value_in_lane(value, own_lane() / width * width + lane % width);
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int bits, int width = warpSize) {
    return value_in_lane(value, own_lane() ^ bits);
}
template <class T> T __shfl_up_sync(unsigned mask, T value, int step, int width = warpSize) {
    return value_in_lane(value, own_lane() % width >= step ? own_lane() - step : own_lane());
}
template <class T> T __shfl_down_sync(unsigned mask, T value, int step, int width = warpSize) {
    return value_in_lane(value, own_lane() % width + step < width ? own_lane() + step : own_lane());
}

// No thread is ever interrupted, so every operation is atomic.
template <class T, class U> T atomicAdd(T* address, U value) {
    T old = *address;
    *address += value;
    return old;
}
template <class T> T atomicCAS(T* address, T expected, T value) {
    T old = *address;
    if (old == expected) *address = value;
    return old;
}

// Checks

#undef assert
#define assert(condition) ((condition) ? void() : fault("assertion %s", #condition))

inline void check_index(long index, long size) {
    if (index < 0 || index >= size) fault("index %ld is outside an axis of %ld", index, size);
}

// Arithmetic

#define INTEGER_EXTREMES(A, B, Result)                                    \
    inline Result min(A a, B b) { return (Result)a < (Result)b ? a : b; } \
    inline Result max(A a, B b) { return (Result)a > (Result)b ? a : b; }
#define EXTREMES_OF_EITHER_SIGN(T)                       \
    INTEGER_EXTREMES(T, T, T)                            \
    INTEGER_EXTREMES(T, unsigned T, unsigned T)          \
    INTEGER_EXTREMES(unsigned T, T, unsigned T)          \
    INTEGER_EXTREMES(unsigned T, unsigned T, unsigned T)
#define FLOAT_EXTREMES(A, B, Result)                                 \
    inline Result min(A a, B b) { return fmin(Result(a), Result(b)); } \
    inline Result max(A a, B b) { return fmax(Result(a), Result(b)); }
EXTREMES_OF_EITHER_SIGN(int)
EXTREMES_OF_EITHER_SIGN(long)
EXTREMES_OF_EITHER_SIGN(long long)
FLOAT_EXTREMES(float, float, float)
FLOAT_EXTREMES(float, double, double)
FLOAT_EXTREMES(double, float, double)
FLOAT_EXTREMES(double, double, double)

template <class To, class From> To same_bits(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}
inline float __int_as_float(int bits) { return same_bits<float>(bits); }
inline float __uint_as_float(unsigned bits) { return same_bits<float>(bits); }
inline double __longlong_as_double(long long bits) { return same_bits<double>(bits); }
inline int __float_as_int(float number) { return same_bits<int>(number); }
inline unsigned __float_as_uint(float number) { return same_bits<unsigned>(number); }
inline long long __double_as_longlong(double number) { return same_bits<long long>(number); }

inline int __clz(unsigned bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline double rsqrt(double number) { return 1 / sqrt(number); }

// The two functions by which Python launches a kernel, whatever its parameters.

template <class Kernel> struct Signature;
template <class... Parameters> struct Signature<void (*)(Parameters...)> {
    using Arguments = std::tuple<Parameters...>;

    template <size_t... I> static void* copy(void** addresses, std::index_sequence<I...>) {
        return new (malloc(sizeof(Arguments))) Arguments(*static_cast<Parameters*>(addresses[I])...);
    }
    static void* copy(void** addresses) { return copy(addresses, std::index_sequence_for<Parameters...>()); }
};

#define EXPORT_KERNEL(...)                                                                 \
    using Exported = Signature<decltype(__VA_ARGS__)>;                                     \
    extern "C" void* copy_arguments(void** addresses) { return Exported::copy(addresses); } \
    extern "C" void run_thread(void* arguments) {                                          \
        std::apply(__VA_ARGS__, *static_cast<Exported::Arguments*>(arguments));            \
    }

#include <cupy/complex.cuh>
// These need the header above.
#include <cupy/carray.cuh>
#include <cupy/atomics.cuh>
#include <cupy/float16.cuh>
#include <cupy/math_constants.h>
