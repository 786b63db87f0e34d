// Kernels that make several passes over each row of [rows, columns] but read it from memory once. A group of threads
// shares a row and holds it in registers. Only the part of a row that is too long for that is read again.
#pragma once

#include <climits>

#include "cuda/threads.cuh"

namespace pydl::cuda {

inline constexpr int kRowThreads = 768;  // which leaves each 80 registers
inline constexpr int kFewHeld = 8;       // a thread holds no more than this only where that covers the row

// One thread's share of a row, in packs of kWidth, of which it holds kHeld elements for each array. A row's threads
// lie along x: a power of two of them up to a warp, or whole warps. Where they hold more than a few, they are whole
// warps, each with a stretch of its own: constant steps between the packs spare a register for each.
template <int kWidth, int kHeld>
class Row {
 public:
  using Values = Pack<kWidth>;
  static constexpr int kPacks = kHeld / kWidth, kPackWidth = kWidth;
  static constexpr bool kFew = kHeld == kFewHeld;

  // Arrays give their values as pack(i, column). Past the packs that are held, i is kPacks.
  struct Held {
    const float* memory;
    Values packs[kPacks];

    __device__ __forceinline__ Values pack(int i, int64_t column) const {
      return i < kPacks ? packs[i] : Values::load(memory, column);
    }
  };

  // A vector [columns] that all rows share, and so find in the cache. `absent` stands for a null one.
  struct Common {
    const void* memory;
    float absent;

    __device__ __forceinline__ Values pack(int, int64_t column) const { return Values::load(memory, column, absent); }
  };

  template <class F>
  struct Mapped {
    Held held;
    F f;

    __device__ __forceinline__ Values pack(int i, int64_t column) const {
      Values values = held.pack(i, column);
#pragma unroll
      for (float& value : values.values) value = i < kPacks ? value : f(value);
      return values;
    }
  };

  __device__ __forceinline__ Row(int64_t index, int64_t rows, int64_t columns)
      : index(index),
        columns_(index < rows ? columns : 0),
        limit_(static_cast<int>(lesser(columns_, INT_MAX))),
        first_(kFew ? threadIdx.x * kWidth
                    : threadIdx.x / kWarpSize * kWarpSize * kHeld + threadIdx.x % kWarpSize * kWidth) {}

  // Whether this thread writes the results that a row has one of.
  __device__ __forceinline__ bool leads() const { return first_ == 0 && exists(); }
  __device__ __forceinline__ bool exists() const { return limit_ > 0; }

  __device__ __forceinline__ Held hold(const void* array) const {
    Held held{static_cast<const float*>(array) + index * columns_, {}};
    held_packs([&](int i, int64_t column) { held.packs[i] = Values::load(held.memory, column); });
    return held;
  }

  // The array f(x), of which the part that is held is computed only once.
  template <class F>
  __device__ __forceinline__ Mapped<F> map(Held x, F f) const {
    held_packs([&](int i, int64_t) {
#pragma unroll
      for (float& value : x.packs[i].values) value = f(value);
    });
    return {x, f};
  }

  // Calls f(i, column) for each pack that is held.
  template <class F>
  __device__ __forceinline__ void held_packs(F f) const {
    const int step = (kFew ? blockDim.x : kWarpSize) * kWidth;
#pragma unroll
    for (int i = 0; i < kPacks; ++i)
      if (i * step < limit_ - first_) f(i, int64_t{first_} + i * step);
  }

  // Calls f(column, value of each array...) for each element.
  template <class F, class... Arrays>
  __device__ __forceinline__ void each(F f, const Arrays&... arrays) const {
    packs(
        [&](int64_t at, const auto&... values) {
#pragma unroll
          for (int j = 0; j < kWidth; ++j) f(at + j, values[j]...);
        },
        arrays...);
  }

  // Writes f(column, value of each array...) to this row of `array`.
  template <class F, class... Arrays>
  __device__ __forceinline__ void write(void* array, F f, const Arrays&... arrays) const {
    float* out = static_cast<float*>(array) + index * columns_;
    packs(
        [&](int64_t at, const auto&... values) {
          Values result;
#pragma unroll
          for (int j = 0; j < kWidth; ++j) result[j] = f(at + j, values[j]...);
          result.store(out, at);
        },
        arrays...);
  }

  // Over the threads of the row. The whole block must make these calls, also for rows that do not exist.
  __device__ __forceinline__ float sum(float value) const {
    return combine(value, 0.0f, [](float a, float b) { return a + b; });
  }
  __device__ __forceinline__ float max(float value) const {
    return combine(value, -INFINITY, [](float a, float b) { return fmaxf(a, b); });
  }
  __device__ __forceinline__ float2 sum(float2 value) const {
    return combine(value, float2{0, 0}, [](float2 a, float2 b) { return float2{a.x + b.x, a.y + b.y}; });
  }

  const int64_t index;

 private:
  template <class F, class... Arrays>
  __device__ __forceinline__ void packs(F f, const Arrays&... arrays) const {
    held_packs([&](int i, int64_t column) { f(column, arrays.pack(i, column)...); });
    if constexpr (!kFew) {
#pragma unroll 2
      for (int64_t at = blockDim.x * kHeld + threadIdx.x * kWidth; at < columns_; at += blockDim.x * kWidth)
        f(at, arrays.pack(kPacks, at)...);
    }
  }

  // It also orders the row's accesses to memory.
  template <class T, class Combine>
  __device__ __forceinline__ static T combine(T value, T identity, Combine combine) {
    const int span = blockDim.x, lane = threadIdx.x % kWarpSize, warps = span / kWarpSize;
#pragma unroll
    for (int mask = 1; mask < kWarpSize; mask *= 2)
      if (mask < span) value = combine(value, exchange(value, mask));
    if (span <= kWarpSize) return __syncwarp(), value;
    PYDL_SHARED(of_warps, T[kRowThreads / kWarpSize]);
    T* of_row = of_warps + threadIdx.y * warps;
    if (lane == 0) of_row[threadIdx.x / kWarpSize] = value;
    __syncthreads();  // every warp has published its part
    value = lane < warps ? of_row[lane] : identity;
    __syncthreads();  // the next call may overwrite them
#pragma unroll
    for (int mask = 1; mask < kWarpSize; mask *= 2) value = combine(value, exchange(value, mask));
    return value;
  }

  int64_t columns_;  // 0 past the last row
  int limit_, first_;
};

// The threads for a row if each is to hold `held` elements. They cover a line of memory even if they then hold fewer.
inline unsigned row_threads(int64_t columns, int held) {
  const int64_t threads =
      greater(ceil_div(columns, held), held == kFewHeld ? lesser(ceil_div(columns, 4), 8) : kWarpSize);
  return threads <= kWarpSize ? power_of_two(threads, kWarpSize) : lesser(round_up(threads, kWarpSize), kRowThreads);
}

template <int kWidth, int kHeld, class Body>
__global__ void __launch_bounds__(kRowThreads, 1)
    rows_kernel(int64_t rows, int64_t columns, const __grid_constant__ Awaited<Body> body) {
  body.get()(Row<kWidth, kHeld>(int64_t{blockIdx.x} * blockDim.y + threadIdx.y, rows, columns));
}

// Runs body(Row) on each row. `arrays` are all those that it reads or writes in packs. A thread holds at most
// Body::kHeld elements of each.
template <class Body>
void launch_rows(const Context& context, int64_t rows, int64_t columns, std::initializer_list<const void*> arrays,
                 const Body& body) {
  // Holding few leaves room for more threads, which short rows need, and shortens a small launch.
  const bool few = columns <= kFewHeld * 64 ||
                   (columns <= kFewHeld * kRowThreads && rows * columns <= kFewHeld * resident_threads(context));
  const unsigned span = row_threads(columns, few ? kFewHeld : Body::kHeld);
  const dim3 block(span, static_cast<unsigned>(greater(128 / span, 1)));
  with_width(columns, arrays, [&](auto width) {
    constexpr int kWidth = decltype(width)::value;
    launch(context, few ? rows_kernel<kWidth, kFewHeld, Body> : rows_kernel<kWidth, Body::kHeld, Body>,
           blocks_for(context, rows, block.y), block, 0, rows, columns, body);
  });
}

}  // namespace pydl::cuda
