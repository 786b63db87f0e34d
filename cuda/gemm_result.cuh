// Where the sums of a matrix product go.
#pragma once

#include "cuda/divisor.cuh"
#include "cuda/gemm_plan.cuh"

namespace pydl::cuda::gemm {

// A row's number has three digits, such as image, line and column, and each has a stride.
struct RowStrides {
  Divisor middle, low;  // their ranges
  int64_t high_stride, middle_stride, low_stride;

  static RowStrides even(int64_t stride) { return {Divisor(1), Divisor(1), stride, 0, 0}; }

  __device__ __forceinline__ int64_t offset(int row) const {
    const int upper = low.divide(row), high = middle.divide(upper);
    return high * high_stride + (upper - high * int(middle.value)) * middle_stride +
           (row - upper * int(low.value)) * low_stride;
  }
};

struct Bias {
  const float* data;  // may be null
  int batch_stride;
  bool by_row;  // rather than by column
};

struct Result {
  float* data;
  int64_t batch_stride;
  RowStrides rows;
  int64_t column_stride;
  // How many columns, or rows, from any multiple of as many are contiguous and aligned: 1, 2 or 4. With a run of
  // columns, the bias is the same in each row.
  int column_run, row_run;
  Bias bias;
  bool accumulate;

  __device__ __forceinline__ float* row(int batch, int row) const {
    return data + batch * batch_stride + rows.offset(row);
  }

  __device__ __forceinline__ float bias_of(int batch, int row, int column) const {
    return bias.data ? bias.data[batch * bias.batch_stride + (bias.by_row ? row : column)] : 0.0f;
  }

  __device__ __forceinline__ void store(int batch, int row_index, int column, float sum) const {
    float* to = row(batch, row_index) + column * column_stride;
    *to = sum + bias_of(batch, row_index, column) + (accumulate ? *to : 0.0f);
  }
};

// The run of an axis whose lines begin at multiples of `length` from `data`.
inline int longest_run(const void* data, int64_t length) {
  const uint64_t bits = reinterpret_cast<uintptr_t>(data) / sizeof(float) | length;
  return bits % 4 == 0 ? 4 : bits % 2 == 0 ? 2 : 1;
}

inline Result row_major(float* data, int64_t m, int64_t n) {
  return {data, m * n, RowStrides::even(n), 1, longest_run(data, n), 1};
}

// Adds up parts [plan.parts, batch, m, n], in a fixed order so that results repeat.
void add_parts(const Context& context, const Plan& plan, const float* parts, const Result& result);

// Calls multiply(result) if the plan has one part. Otherwise `multiply` is given room for all parts, which it counts
// as further batches.
template <class Multiply>
void in_parts(const Context& context, const Plan& plan, const Result& result, Multiply multiply) {
  if (plan.parts == 1) return multiply(result);
  const Scratch parts(context, sizeof(float) * plan.parts * plan.batch * plan.m * plan.n);
  multiply(row_major(parts.as<float>(), plan.m, plan.n));
  add_parts(context, plan, parts.as<float>(), result);
}

}  // namespace pydl::cuda::gemm
