// Kernels that make several passes over each row of [rows, columns] but read it from memory once. A group of threads
// shares a row and holds it in registers. Only the part of a row past 8192 columns is read again, from the cache.
#pragma once

#include "cuda/threads.cuh"

namespace pydl::cuda {

inline constexpr int kRowRegisters = 16;  // of a thread, for each array

// One thread's share of a row, in packs of kWidth.
template <int kWidth>
class Row {
 public:
  using Values = Pack<kWidth>;
  static constexpr int kPacks = kRowRegisters / kWidth;

  // The row of an array.
  struct Held {
    const float* memory;
    Values packs[kPacks];
  };

  __device__ __forceinline__ Row(int64_t index, int64_t columns, int span)
      : index(index), columns_(columns), span_(span), first_(threadIdx.x % span * kWidth) {}

  // Whether this thread writes the results that a row has one of.
  __device__ __forceinline__ bool leads() const { return first_ == 0 && columns_ > 0; }
  __device__ __forceinline__ bool exists() const { return columns_ > 0; }

  __device__ __forceinline__ Held hold(const void* array) const {
    Held held{static_cast<const float*>(array) + index * columns_, {}};
#pragma unroll
    for (int i = 0; i < kPacks; ++i)
      if (column(i) < columns_) held.packs[i] = Values::load(held.memory, column(i));
    return held;
  }

  // Calls f(column, values of each held array...) for each pack.
  template <class F, class... Arrays>
  __device__ __forceinline__ void packs(F f, const Arrays&... held) const {
#pragma unroll
    for (int i = 0; i < kPacks; ++i)
      if (column(i) < columns_) f(column(i), held.packs[i]...);
#pragma unroll 2
    for (int64_t at = column(kPacks); at < columns_; at += span_ * kWidth) f(at, Values::load(held.memory, at)...);
  }

  // Calls f(column, value of each held array...) for each element.
  template <class F, class... Arrays>
  __device__ __forceinline__ void each(F f, const Arrays&... held) const {
    packs(
        [&](int64_t at, const auto&... values) {
#pragma unroll
          for (int j = 0; j < kWidth; ++j) f(at + j, values[j]...);
        },
        held...);
  }

  // Writes f(column, value of each held array...) to this row of `array`.
  template <class F, class... Arrays>
  __device__ __forceinline__ void write(void* array, F f, const Arrays&... held) const {
    packs(
        [&](int64_t at, const auto&... values) {
          Values result;
#pragma unroll
          for (int j = 0; j < kWidth; ++j) result[j] = f(at + j, values[j]...);
          result.store(array, index * columns_ + at);
        },
        held...);
  }

  // Over the threads of the row. The whole block must make these calls, also for rows that do not exist.
  __device__ __forceinline__ float sum(float value) const {
    return combine_group(value, 1, span_, [](float a, float b) { return a + b; });
  }
  __device__ __forceinline__ float max(float value) const {
    return combine_group(value, 1, span_, [](float a, float b) { return fmaxf(a, b); });
  }

  const int64_t index;

 private:
  __device__ __forceinline__ int column(int pack) const { return first_ + pack * span_ * kWidth; }

  int64_t columns_;  // 0 past the last row
  int span_, first_;
};

template <int kWidth, class Body>
__global__ void __launch_bounds__(kMostThreads, 1)
    rows_kernel(int64_t rows, int64_t columns, int span, const __grid_constant__ Body body) {
  const int64_t index = int64_t{blockIdx.x} * (blockDim.x / span) + threadIdx.x / span;
  body(Row<kWidth>(index, index < rows ? columns : 0, span));
}

// Runs body(Row) on each row. `arrays` are those that it holds or writes.
template <class Body>
void launch_rows(const Context& context, int64_t rows, int64_t columns, std::initializer_list<const void*> arrays,
                 const Body& body) {
  // Up to a warp, more threads cost no barrier and coalesce better.
  const auto span = static_cast<int>(greater(power_of_two(ceil_div(columns, 4), kWarpSize),
                                             power_of_two(ceil_div(columns, kRowRegisters), kMostThreads)));
  const auto threads = static_cast<unsigned>(greater(span, 128));
  with_width(columns, arrays, [&](auto width) {
    launch(context, rows_kernel<decltype(width)::value, Body>, blocks_for(context, rows, threads / span), threads, 0,
           rows, columns, span, body);
  });
}

}  // namespace pydl::cuda
