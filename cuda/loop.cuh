// Running a Loop. Neighbouring threads take neighbouring points, and each thread has several points, all of which it
// loads before it stores any: that keeps enough bytes in flight to fill the memory bus.
#pragma once

#include <cstring>

#include "cuda/divisor.cuh"
#include "cuda/threads.cuh"
#include "cuda/typed.cuh"

namespace pydl::cuda {

// Where a point lies in each of the first N operands, in elements.
template <int N>
struct Offsets {
  int64_t of[N];
};

template <int N>
class Walk {
 public:
  explicit Walk(const Loop& loop) : last_(loop.ndim - 1) {
    for (int d = 0; d <= last_; ++d) {
      sizes_[d] = WideDivisor(loop.sizes[d]);
      for (int n = 0; n < N; ++n)
        strides_[d][n] = n < loop.operand_count && loop.operands[n].data ? loop.operands[n].strides[d] : 0;
    }
  }

  __device__ __forceinline__ Offsets<N> operator()(int64_t point) const {
    Offsets<N> at{};
#pragma unroll 1
    for (int d = 0; d < last_; ++d) advance(at, d, sizes_[d].peel(point));
    advance(at, last_, point);
    return at;
  }

 private:
  __device__ __forceinline__ void advance(Offsets<N>& at, int d, int64_t steps) const {
#pragma unroll
    for (int n = 0; n < N; ++n) at.of[n] += steps * strides_[d][n];
  }

  int last_;
  WideDivisor sizes_[kMaxDims] = {};
  int64_t strides_[kMaxDims][N] = {};
};

// An input that is moved as it is: an array of `Word`, or a constant of `type` repeated to fill one.
template <class Word>
struct Input {
  Input(const Operand& operand, DType type) : data(static_cast<const Word*>(operand.data)), constant() {
    if (data) return;
    with_type(type, [&](auto zero) {
      using T = decltype(zero);
      const Scalar& given = operand.constant;
      const T value = is_floating(given.type) ? formula::convert<T>(given.real) : formula::convert<T>(given.integer);
      for (size_t at = 0; at + sizeof(T) <= sizeof(Word); at += sizeof(T))
        std::memcpy(reinterpret_cast<char*>(&constant) + at, &value, sizeof(T));
    });
  }

  __device__ __forceinline__ Word operator[](int64_t at) const { return data ? data[at] : constant; }

  const Word* data;
  Word constant;
};

// An input of `type` that is computed on as a T.
template <class T>
struct TypedInput {
  TypedInput(const Operand& operand, DType type) : data(operand.data), type(type), constant() {
    if (!data)
      with_type(type, [&](auto zero) { constant = static_cast<T>(Input<decltype(zero)>(operand, type).constant); });
  }

  __device__ __forceinline__ T operator[](int64_t at) const { return data ? load_as<T>(type, data, at) : constant; }

  const void* data;
  DType type;
  T constant;
};

// A body has kOperands, kPoints (for each thread), `Value load(Offsets)` and `store(int64_t out, Value)`.
template <class Body>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    loop_kernel(int64_t count, const __grid_constant__ Walk<Body::kOperands> walk, const __grid_constant__ Body body) {
  const int64_t first = int64_t{blockIdx.x} * (kThreads * Body::kPoints) + threadIdx.x;
  decltype(body.load(walk(0))) values[Body::kPoints] = {};
  int64_t out[Body::kPoints] = {};
#pragma unroll
  for (int i = 0; i < Body::kPoints; ++i) {
    if (first + i * kThreads >= count) break;
    const auto at = walk(first + i * kThreads);
    out[i] = at.of[0];
    values[i] = body.load(at);
  }
#pragma unroll
  for (int i = 0; i < Body::kPoints; ++i)
    if (first + i * kThreads < count) body.store(out[i], values[i]);
}

template <class Body>
void launch_loop(const Context& context, const Loop& loop, const Body& body) {
  launch(context, loop_kernel<Body>, blocks_for(context, loop.count, kThreads * Body::kPoints), kThreads, 0, loop.count,
         Walk<Body::kOperands>(loop), body);
}

// Whether `operand` can be read or written 16 bytes, which are `group` elements, at a time.
inline bool is_wide(const Loop& loop, const Operand& operand, int64_t group) {
  if (!operand.data) return true;
  bool wide = operand.strides[0] == 1 && is_aligned(operand.data);
  for (int d = 1; d < loop.ndim; ++d) wide &= operand.strides[d] % group == 0;
  return wide;
}

}  // namespace pydl::cuda
