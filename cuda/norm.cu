// Normalisation. Batch norm is a reduction down the columns and then one elementwise pass. Layer norm reads each row
// once (rows.cuh). Both measure from the first value of a column or row, so a large mean does not cancel the variance.
#include "cuda/reduce.cuh"
#include "cuda/rows.cuh"
#include "kernels/elementwise_formulas.h"
#include "kernels/norm.h"

namespace pydl::cuda {
namespace {

__device__ __forceinline__ float read(const void* array, int64_t at) { return static_cast<const float*>(array)[at]; }
__device__ __forceinline__ float read(const void* array, int64_t at, float absent) {
  return array ? read(array, at) : absent;
}
__device__ __forceinline__ void write(void* array, int64_t at, double value) {
  static_cast<float*>(array)[at] = static_cast<float>(value);
}

// Rounded the same way wherever it is used, so that backward finds the sign that the ReLU saw.
__device__ __forceinline__ float normalised(float x, float mean, float rstd, float weight, float bias) {
  return fmaf((x - mean) * rstd, weight, bias);
}

struct TwoSums {
  struct State {
    double first, second;
  };
  __device__ State identity() const { return {0, 0}; }
  __device__ State combine(State a, State b) const { return {a.first + b.first, a.second + b.second}; }
};

struct BatchMoments : TwoSums {
  BatchNorm n;

  __device__ State load(int64_t at, int64_t, int64_t column) const {
    const double shifted = read(n.x, at) - read(n.x, column);
    return {shifted, shifted * shifted};
  }
  __device__ void finish(int64_t column, State sums) const {
    const auto rows = static_cast<double>(n.rows);
    const double shift = sums.first / rows, mean = read(n.x, column) + shift;
    const double variance = formula::relu(sums.second / rows - shift * shift);
    write(n.mean, column, mean);
    write(n.rstd, column, 1 / sqrt(variance + n.eps));
    if (!n.running_mean) return;
    const double kept = 1 - n.momentum;
    write(n.running_mean, column, kept * read(n.running_mean, column) + n.momentum * mean);
    write(n.running_var, column, kept * read(n.running_var, column) + n.momentum * variance * rows / (rows - 1));
  }
};

struct RunningMoments {
  BatchNorm n;

  __device__ void operator()(int64_t column) const {
    write(n.mean, column, read(n.running_mean, column));
    write(n.rstd, column, 1 / sqrt(read(n.running_var, column) + n.eps));
  }
};

// The figures of kWidth neighbouring columns.
template <int kWidth>
struct Columns {
  using Values = Pack<kWidth>;
  Values mean, rstd, weight, bias;

  template <class Contract>
  __device__ __forceinline__ Columns(const Contract& n, int64_t first)
      : mean(Values::load(n.mean, first)),
        rstd(Values::load(n.rstd, first)),
        weight(Values::load(n.weight, first, 1)),
        bias(Values::load(n.bias, first, 0)) {}

  __device__ __forceinline__ float y(int j, float x) const {
    return normalised(x, mean[j], rstd[j], weight[j], bias[j]);
  }
  __device__ __forceinline__ float x_hat(int j, float x) const { return (x - mean[j]) * rstd[j]; }
  __device__ __forceinline__ float passed(int j, float x, float dy, bool relu) const {
    return relu && y(j, x) <= 0 ? 0 : dy;
  }
};

template <int kWidth>
struct BatchApply {
  BatchNorm n;
  WideDivisor by_packs;

  __device__ void operator()(int64_t i) const {
    int64_t row = i;
    const Columns<kWidth> columns(n, by_packs.peel(row) * kWidth);
    auto values = Pack<kWidth>::load(n.x, i * kWidth);
#pragma unroll
    for (int j = 0; j < kWidth; ++j)
      values[j] = n.relu ? formula::relu(columns.y(j, values[j])) : columns.y(j, values[j]);
    values.store(n.y, i * kWidth);
  }
};

struct BatchParameterGradients : TwoSums {
  BatchNormBackward n;

  __device__ State load(int64_t at, int64_t, int64_t column) const {
    const Columns<1> columns(n, column);
    const float x = read(n.x, at), dy = columns.passed(0, x, read(n.dy, at), n.relu);
    return {dy * columns.x_hat(0, x), dy};
  }
  __device__ void finish(int64_t column, State sums) const {
    write(n.dweight, column, sums.first);
    write(n.dbias, column, sums.second);
  }
};

template <int kWidth>
struct BatchInputGradient {
  using Values = Pack<kWidth>;
  BatchNormBackward n;
  WideDivisor by_packs;
  float per_row;

  __device__ void operator()(int64_t i) const {
    int64_t row = i;
    const int64_t first = by_packs.peel(row) * kWidth;
    const Columns<kWidth> columns(n, first);
    const Values x = Values::load(n.x, i * kWidth), dy = Values::load(n.dy, i * kWidth);
    const Values dweight = Values::load(n.dweight, first), dbias = Values::load(n.dbias, first);
    Values dx;
#pragma unroll
    for (int j = 0; j < kWidth; ++j) {
      const float through_moments = n.training ? (dbias[j] + columns.x_hat(j, x[j]) * dweight[j]) * per_row : 0;
      dx[j] = (columns.passed(j, x[j], dy[j], n.relu) - through_moments) * columns.rstd[j] * columns.weight[j];
    }
    dx.store(n.dx, i * kWidth);
  }
};

struct LayerNormBody {
  LayerNorm n;

  template <class Row>
  __device__ __forceinline__ void operator()(const Row& row) const {
    const auto xs = row.hold(n.x);
    const float origin = row.exists() ? xs.memory[0] : 0, per_column = 1 / static_cast<float>(n.columns);
    float sum = 0, squares = 0;
    row.each([&](int64_t, float x) { sum += x - origin; }, xs);
    const float mean = origin + row.sum(sum) * per_column;
    row.each([&](int64_t, float x) { squares += (x - mean) * (x - mean); }, xs);
    const float rstd = 1 / sqrtf(row.sum(squares) * per_column + static_cast<float>(n.eps));
    const auto y = [&](int64_t column, float x) {
      return normalised(x, mean, rstd, read(n.weight, column, 1), read(n.bias, column, 0));
    };
    row.write(n.y, y, xs);
    if (!row.leads()) return;
    static_cast<float*>(n.mean)[row.index] = mean;
    static_cast<float*>(n.rstd)[row.index] = rstd;
  }
};

struct LayerInputGradient {
  LayerNormBackward n;

  template <class Row>
  __device__ __forceinline__ void operator()(const Row& row) const {
    const auto xs = row.hold(n.x), dys = row.hold(n.dy);
    const float mean = row.exists() ? read(n.mean, row.index) : 0, rstd = row.exists() ? read(n.rstd, row.index) : 0;
    float level = 0, slope = 0;
    const auto gather = [&](int64_t column, float x, float dy) {
      const float g = dy * read(n.weight, column, 1);
      level += g;
      slope += g * ((x - mean) * rstd);
    };
    row.each(gather, xs, dys);
    level = row.sum(level) / static_cast<float>(n.columns);
    slope = row.sum(slope) / static_cast<float>(n.columns);
    const auto dx = [&](int64_t column, float x, float dy) {
      return (dy * read(n.weight, column, 1) - level - (x - mean) * rstd * slope) * rstd;
    };
    row.write(n.dx, dx, xs, dys);
  }
};

struct LayerParameterGradients : TwoSums {
  LayerNormBackward n;

  __device__ State load(int64_t at, int64_t row, int64_t) const {
    const float dy = read(n.dy, at);
    return {dy * ((read(n.x, at) - read(n.mean, row)) * read(n.rstd, row)), dy};
  }
  __device__ void finish(int64_t column, State sums) const {
    write(n.dweight, column, sums.first);
    write(n.dbias, column, sums.second);
  }
};

}  // namespace

template <>
void Backend::run(const Context& context, const BatchNorm& n) {
  if (n.training)
    launch_reduction(context, {1, n.rows, n.columns}, BatchMoments{{}, n});
  else
    launch_each(context, n.columns, RunningMoments{n});
  with_width(n.columns, {n.x, n.y, n.weight, n.bias, n.mean, n.rstd}, [&](auto width) {
    constexpr int kWidth = decltype(width)::value;
    launch_each(context, n.rows * n.columns / kWidth, BatchApply<kWidth>{n, WideDivisor(n.columns / kWidth)});
  });
}

template <>
void Backend::run(const Context& context, const BatchNormBackward& n) {
  launch_reduction(context, {1, n.rows, n.columns}, BatchParameterGradients{{}, n});
  if (!n.dx) return;
  with_width(n.columns, {n.x, n.dy, n.dx, n.weight, n.bias, n.mean, n.rstd, n.dweight, n.dbias}, [&](auto width) {
    constexpr int kWidth = decltype(width)::value;
    launch_each(context, n.rows * n.columns / kWidth,
                BatchInputGradient<kWidth>{n, WideDivisor(n.columns / kWidth), 1 / static_cast<float>(n.rows)});
  });
}

template <>
void Backend::run(const Context& context, const LayerNorm& n) {
  launch_rows(context, n.rows, n.columns, {n.x, n.y}, LayerNormBody{n});
}

template <>
void Backend::run(const Context& context, const LayerNormBackward& n) {
  launch_rows(context, n.rows, n.columns, {n.x, n.dy, n.dx}, LayerInputGradient{n});
  if (n.dweight) launch_reduction(context, {1, n.rows, n.columns}, LayerParameterGradients{{}, n});
}

}  // namespace pydl::cuda
