// Sizing launches, wide loads, and combining values across threads.
#pragma once

#include <cstring>
#include <initializer_list>

#include "core/error.h"
#include "cuda/backend.h"
#include "cuda/device.cuh"

namespace pydl::cuda {

inline constexpr int kThreads = 256;
inline constexpr int kMostThreads = 512;
// For __launch_bounds__: it grants 64 registers a thread. Left to itself, ptxas spills a few to fit one more block.
inline constexpr int kResidentBlocks = 4;

// The grid that covers `count` things with `per_block` to a block.
inline dim3 blocks_for(const Context& context, int64_t count, int64_t per_block) {
  const int64_t blocks = ceil_div(count, per_block);
  PYDL_CHECK(Value, blocks < int64_t{1} << 31, context.op, ": the tensor is too large for the GPU");
  return dim3(static_cast<unsigned>(blocks));
}

// How many threads it takes to keep the device busy.
inline int64_t resident_threads(const Context& context) {
  return int64_t{2048} * properties(context.device.index).multiprocessors;
}

// The smallest power of two that reaches `n`, but at most `limit`.
inline int power_of_two(int64_t n, int limit) {
  int result = 1;
  while (result < n && result < limit) result *= 2;
  return result;
}

__device__ __forceinline__ int64_t thread_index() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

template <class Body>
__global__ void __launch_bounds__(kThreads) each_kernel(int64_t count, const __grid_constant__ Awaited<Body> given) {
  const Body& body = given.get();
  const int64_t i = thread_index();
  if (i < count) body(i);
}

// Runs body(i) for each i below `count`, one thread each.
template <class Body>
void launch_each(const Context& context, int64_t count, const Body& body) {
  launch(context, each_kernel<Body>, blocks_for(context, count, kThreads), kThreads, 0, count, body);
}

// Neighbouring floats that one instruction loads or stores.
template <int kWidth>
struct alignas(4 * kWidth) Pack {
  float values[kWidth];

  __device__ __forceinline__ float& operator[](int i) { return values[i]; }
  __device__ __forceinline__ float operator[](int i) const { return values[i]; }

  __device__ __forceinline__ static Pack all(float value) {
    Pack result;
    for (float& slot : result.values) slot = value;
    return result;
  }
  __device__ __forceinline__ static Pack load(const void* base, int64_t at) {
    return *reinterpret_cast<const Pack*>(static_cast<const float*>(base) + at);
  }
  // `absent` stands for every element of a null array.
  __device__ __forceinline__ static Pack load(const void* base, int64_t at, float absent) {
    return base ? load(base, at) : all(absent);
  }
  __device__ __forceinline__ void store(void* base, int64_t at) const {
    *reinterpret_cast<Pack*>(static_cast<float*>(base) + at) = *this;
  }
};

inline bool is_aligned(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer) % 16 == 0; }

// Calls `f` with the widest Pack width, as a std::integral_constant, that suits rows of `length` in `arrays`.
template <class F>
void with_width(int64_t length, std::initializer_list<const void*> arrays, F f) {
  bool wide = length % 4 == 0;
  for (const void* array : arrays) wide &= is_aligned(array);
  if (wide)
    f(std::integral_constant<int, 4>{});
  else
    f(std::integral_constant<int, 1>{});
}

// The `value` of the lane whose number differs by the bits of `mask`.
template <class T>
__device__ __forceinline__ T exchange(T value, int mask) {
  uint32_t words[sizeof(T) / 4];
  static_assert(sizeof words == sizeof value);
  memcpy(words, &value, sizeof value);
#pragma unroll
  for (uint32_t& word : words) word = __shfl_xor_sync(kFullWarp, word, mask);
  memcpy(&value, words, sizeof value);
  return value;
}

// The block is cut into groups of `span` threads. This combines the values of every `stride`th thread of a group,
// and gives each of them the result. Both are powers of two, `stride` is at most a warp, `combine` is commutative,
// and the whole block must make the call.
template <class T, class Combine>
__device__ __forceinline__ T combine_group(T value, int stride, int span, Combine combine) {
  for (int mask = stride; mask < span && mask < kWarpSize; mask *= 2) value = combine(value, exchange(value, mask));
  if (span <= kWarpSize) return value;
  PYDL_SHARED(partial, T[kMostThreads]);
  if (static_cast<int>(threadIdx.x) % kWarpSize < stride) partial[threadIdx.x] = value;
  __syncthreads();  // every warp has published its part
  const int first = (threadIdx.x & -span) + (threadIdx.x & (stride - 1));
  value = partial[first];
  for (int offset = kWarpSize; offset < span; offset += kWarpSize) value = combine(value, partial[first + offset]);
  __syncthreads();  // the next call may overwrite `partial`
  return value;
}

}  // namespace pydl::cuda
