// Stand-in for the keywords, variables and functions of CUDA's device code.
#pragma once

#include <math.h>

#include <type_traits>

#include "emulator.h"
#include "vector_types.h"

#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;
inline constexpr int warpSize = 32;

namespace emulator {

template <class T>
struct Identity {
  using type = T;
};
template <class T>
using Given = typename Identity<T>::type;  // keeps an argument out of deduction

template <class T>
using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

// A `source` outside the lane's segment of `width` gives the lane its own value.
template <class T>
T shuffle_within(unsigned mask, T value, int source, int width) {
  const int first = lane() & -width;
  if (source < first || source >= first + width) source = lane();
  return __builtin_bit_cast(T, static_cast<Bits<T>>(shuffle(mask, __builtin_bit_cast(Bits<T>, value), source)));
}

template <class T, class Update>
__attribute__((no_sanitize("thread"), noinline)) T atomic_update(T* address, Update update) {
  check_atomic(address, sizeof(T), true);
  const T old = *address;
  *address = update(old);
  return old;
}

}  // namespace emulator

inline void __syncthreads() { emulator::sync_block(false); }
inline int __syncthreads_count(int vote) { return emulator::sync_block(vote).ayes; }
inline int __syncthreads_or(int vote) { return __syncthreads_count(vote) > 0; }
inline int __syncthreads_and(int vote) { return __syncthreads_count(!vote) == 0; }
inline void __syncwarp(unsigned mask = ~0u) { emulator::sync_warp(mask); }
inline void __threadfence() { emulator::fence(); }
inline void __threadfence_system() { emulator::fence(); }
[[noreturn]] inline void __trap() { emulator::reject("trap"); }

// The unary plus promotes small integers, as CUDA's overloads do.
template <class T>
auto __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return emulator::shuffle_within(mask, +value, (emulator::lane() & -width) + (source & (width - 1)), width);
}
template <class T>
auto __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  return emulator::shuffle_within(mask, +value, emulator::lane() - static_cast<int>(delta), width);
}
template <class T>
auto __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  return emulator::shuffle_within(mask, +value, emulator::lane() + static_cast<int>(delta), width);
}
template <class T>
auto __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
  return emulator::shuffle_within(mask, +value, emulator::lane() ^ flip, width);
}
inline unsigned __ballot_sync(unsigned mask, int vote) { return emulator::ballot(mask, vote); }
inline int __any_sync(unsigned mask, int vote) { return emulator::ballot(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return emulator::ballot(mask, !vote) == 0; }
template <class T>
unsigned __match_any_sync(unsigned mask, T value) {
  return emulator::match(mask, __builtin_bit_cast(emulator::Bits<T>, +value));
}

template <class T>
T atomicAdd(T* address, emulator::Given<T> value) {
  return emulator::atomic_update(address, [=](T old) { return old + value; });
}
template <class T>
T atomicSub(T* address, emulator::Given<T> value) {
  return emulator::atomic_update(address, [=](T old) { return old - value; });
}
template <class T>
T atomicMin(T* address, emulator::Given<T> value) {
  return emulator::atomic_update(address, [=](T old) { return value < old ? value : old; });
}
template <class T>
T atomicMax(T* address, emulator::Given<T> value) {
  return emulator::atomic_update(address, [=](T old) { return value > old ? value : old; });
}
template <class T>
T atomicAnd(T* address, emulator::Given<T> value) {
  return emulator::atomic_update(address, [=](T old) { return old & value; });
}
template <class T>
T atomicOr(T* address, emulator::Given<T> value) {
  return emulator::atomic_update(address, [=](T old) { return old | value; });
}
template <class T>
T atomicXor(T* address, emulator::Given<T> value) {
  return emulator::atomic_update(address, [=](T old) { return old ^ value; });
}
template <class T>
T atomicExch(T* address, emulator::Given<T> value) {
  return emulator::atomic_update(address, [=](T) { return value; });
}
template <class T>
T atomicCAS(T* address, emulator::Given<T> expected, emulator::Given<T> value) {
  return emulator::atomic_update(address, [=](T old) { return old == expected ? value : old; });
}

template <class T>
T __ldg(const T* address) {
  return *address;
}

// Reads past the multiprocessor's cache, so it may run beside atomics.
template <class T>
__attribute__((no_sanitize("thread"), noinline)) T __ldcg(const T* address) {
  emulator::check_atomic(address, sizeof(T), false);
  return *address;
}

template <class A, class B, class T = std::common_type_t<A, B>>
std::enable_if_t<std::is_arithmetic_v<T>, T> min(A a, B b) {
  return T(b) < T(a) || a != a ? b : a;
}
template <class A, class B, class T = std::common_type_t<A, B>>
std::enable_if_t<std::is_arithmetic_v<T>, T> max(A a, B b) {
  return T(b) > T(a) || a != a ? b : a;
}

// The C library declares these two names for itself.
#define __expf expf
#define __logf logf
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }

inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t{a} * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return __uint128_t{a} * b >> 64; }
inline unsigned __brev(unsigned x) {
  unsigned reversed = 0;
  for (int bit = 0; bit < 32; ++bit) reversed |= (x >> bit & 1) << (31 - bit);
  return reversed;
}
