// Running a Loop. Neighbouring threads take neighbouring points, and each thread has several points, all of which it
// loads before it stores any: that keeps enough bytes in flight to fill the memory bus.
#pragma once

#include <cstdlib>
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

// The emulator's limit is low, so that its tests cut loops too.
#ifdef PYDL_EMULATED
inline constexpr int64_t kPieceLimit = 1 << 17;
#else
inline constexpr int64_t kPieceLimit = 1 << 30;
#endif

inline int64_t stride_of(const Loop& loop, int operand, int axis) {
  return operand < loop.operand_count ? loop.operands[operand].strides[axis] : 0;
}

// It counts in 32 bits from `origin`, so the loop must be a piece that for_pieces gives.
template <int N>
class Walk {
 public:
  Walk(const Loop& loop, const Offsets<N>& origin) : origin_(origin), inner_count_(loop.ndim - 1) {
    for (int d = 0; d < loop.ndim; ++d) {
      if (d < inner_count_) inner_[d].size = Divisor(loop.sizes[d]);
      int* strides = d < inner_count_ ? inner_[d].strides : outermost_;
      for (int n = 0; n < N; ++n) strides[n] = static_cast<int>(stride_of(loop, n, d));
    }
  }

  // The offsets of the points first, first + step, ... Taking them together spares each a loop over the axes.
  template <int kCount>
  __device__ __forceinline__ void locate(unsigned first, unsigned step, Offsets<N> (&at)[kCount]) const {
    // Unsigned, because those of a point past the end may wrap around.
    unsigned points[kCount], within[kCount][N] = {};
#pragma unroll
    for (int i = 0; i < kCount; ++i) points[i] = first + i * step;
#pragma unroll 1
    for (int d = 0; d < inner_count_; ++d) {
      const Axis axis = inner_[d];
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const unsigned rest = axis.size.divide(points[i]), steps = points[i] - rest * axis.size.value;
#pragma unroll
        for (int n = 0; n < N; ++n) within[i][n] += steps * axis.strides[n];
        points[i] = rest;
      }
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
#pragma unroll
      for (int n = 0; n < N; ++n)
        at[i].of[n] = origin_.of[n] + static_cast<int>(within[i][n] + points[i] * outermost_[n]);
    }
  }

 private:
  struct Axis {
    Divisor size;
    int strides[N];
  };

  Offsets<N> origin_;
  int outermost_[N];  // strides
  int inner_count_;
  Axis inner_[kMaxDims - 1] = {};
};

// Calls f(piece, origin) for pieces of the loop whose points and offsets from their origin fit 31 bits with room to
// spare. Nearly every loop is one such piece.
template <int N, class F>
void for_pieces(const Loop& loop, const F& f, Offsets<N> origin = {}) {
  int64_t reach = 0, longest = 0;
  int axis = 0;
  for (int d = 0; d < loop.ndim; ++d) {
    int64_t step = 1;
    for (int n = 0; n < N; ++n) step = greater(step, std::abs(stride_of(loop, n, d)));
    const int64_t length = (loop.sizes[d] - 1) * step;
    reach += length;
    if (length > longest) longest = length, axis = d;
  }
  if (greater(reach, loop.count) < kPieceLimit) return f(loop, origin);
  const int64_t half = loop.sizes[axis] / 2;
  Loop piece = loop;
  for (const int64_t size : {half, loop.sizes[axis] - half}) {
    piece.sizes[axis] = size;
    piece.count = loop.count / loop.sizes[axis] * size;
    for_pieces(piece, f, origin);
    for (int n = 0; n < N; ++n) origin.of[n] += size * stride_of(loop, n, axis);
  }
}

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

// An input of `type` that is computed on as a T, its carrier.
template <class T>
struct TypedInput {
  TypedInput(const Operand& operand, DType type) : data(operand.data), type(type), constant() {
    if (!data)
      with_type(type, [&](auto zero) { constant = static_cast<T>(Input<decltype(zero)>(operand, type).constant); });
  }

  __device__ __forceinline__ T operator[](int64_t at) const {
    return data ? load_carried<T>(type, data, at) : constant;
  }

  const void* data;
  DType type;
  T constant;
};

enum class Order { Forwards, Backwards };

template <class Body>
struct LoopJob {
  int count;
  Order order;
  Body body;
  Walk<Body::kOperands> walk;
};

// A body has kOperands, kPoints (for each thread), `Value load(Offsets)` and `store(int64_t out, Value)`.
template <class Body>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    loop_kernel(const __grid_constant__ Awaited<LoopJob<Body>> given) {
  const LoopJob<Body>& job = given.get();
  const int block = job.order == Order::Forwards ? blockIdx.x : gridDim.x - 1 - blockIdx.x;
  const int first = block * (kThreads * Body::kPoints) + threadIdx.x;
  Offsets<Body::kOperands> at[Body::kPoints];
  job.walk.locate(first, kThreads, at);
  decltype(job.body.load(at[0])) values[Body::kPoints] = {};
  const int left = job.count - first;
  if (left > (Body::kPoints - 1) * kThreads) {
#pragma unroll
    for (int i = 0; i < Body::kPoints; ++i) values[i] = job.body.load(at[i]);
  } else {
#pragma unroll
    for (int i = 0; i < Body::kPoints - 1; ++i)
      if (i * kThreads < left) values[i] = job.body.load(at[i]);
  }
#pragma unroll
  for (int i = 0; i < Body::kPoints; ++i)
    if (i * kThreads < left) job.body.store(at[i].of[0], values[i]);
}

template <class Body>
void launch_loop(const Context& context, const Loop& loop, const Body& body, Order order = Order::Forwards) {
  for_pieces<Body::kOperands>(loop, [&](const Loop& piece, const Offsets<Body::kOperands>& origin) {
    launch(context, loop_kernel<Body>, ceil_div(piece.count, kThreads * Body::kPoints), kThreads, 0,
           LoopJob<Body>{static_cast<int>(piece.count), order, body, {piece, origin}});
  });
}

// The loop over the first of each `width` neighbours along axis 0.
inline Loop packed(Loop loop, int64_t width) {
  loop.count /= width;
  loop.sizes[0] /= width;
  for (int n = 0; n < loop.operand_count; ++n) loop.operands[n].strides[0] *= width;
  return loop;
}

// Whether `operand` can be read or written 16 bytes, which are `group` elements, at a time.
inline bool is_wide(const Loop& loop, const Operand& operand, int64_t group) {
  if (!operand.data) return true;
  bool wide = operand.strides[0] == 1 && is_aligned(operand.data);
  for (int d = 1; d < loop.ndim; ++d) wide &= operand.strides[d] % group == 0;
  return wide;
}

}  // namespace pydl::cuda
