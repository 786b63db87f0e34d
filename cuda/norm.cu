// Normalisation. Batch norm is a reduction down the columns and then one elementwise pass. Layer norm reads each row
// once (rows.cuh). Both measure from the first value of a column or row, so a large mean does not cancel the variance.
#include "cuda/loop.cuh"
#include "cuda/reduce.cuh"
#include "cuda/rows.cuh"
#include "kernels/elementwise_formulas.h"
#include "kernels/norm.h"

namespace pydl::cuda {
namespace {

__device__ __forceinline__ float read(const void* array, int64_t at) { return static_cast<const float*>(array)[at]; }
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

template <int kWidth>
struct PackPair {
  Pack<kWidth> x, dy;
};

// Where batch norm's columns lie in memory. Neighbours are of neighbouring columns, or of the same plane.
struct BatchLayout {
  int64_t rows, columns, plane;
  WideDivisor by_plane;

  template <class Contract>
  explicit BatchLayout(const Contract& n) : rows(n.rows), columns(n.columns), plane(n.plane), by_plane(n.plane) {}

  int64_t run() const { return plane > 1 ? plane : columns; }
  Lanes lanes() const { return plane > 1 ? Lanes{columns, rows, 1} : Lanes{1, rows, columns}; }

  // The operands are an element's offset and its column.
  Loop loop() const {
    Loop loop{plane > 1 ? 3 : 2, 2, rows * columns, {plane, columns, rows / plane}, {}};
    loop.operands[0] = {nullptr, {1, plane, plane * columns}, {}};
    loop.operands[1] = {nullptr, {0, 1, 0}, {}};
    if (plane > 1) return loop;
    for (int64_t* axes : {loop.sizes, loop.operands[0].strides, loop.operands[1].strides})
      axes[0] = axes[1], axes[1] = axes[2];
    return loop;
  }

  // The offset of an element that a reduction over `lanes` knows as `at`.
  __device__ __forceinline__ int64_t offset(int64_t at, int64_t row, int64_t column) const {
    if (plane == 1) return at;
    const int64_t pixel = by_plane.peel(row);
    return (row * columns + column) * plane + pixel;
  }

  // The entries of vectors [columns] for kWidth neighbours. One branch for all lets their loads start together.
  template <int kWidth, int kCount>
  __device__ __forceinline__ void entries(const void* const (&vectors)[kCount], const float (&absent)[kCount],
                                          int64_t at, Pack<kWidth>* const (&packs)[kCount]) const {
    if (plane == 1) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) *packs[i] = Pack<kWidth>::load(vectors[i], at, absent[i]);
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) *packs[i] = Pack<kWidth>::all(Pack<1>::load(vectors[i], at, absent[i])[0]);
    }
  }
};

struct BatchMoments : TwoSums {
  static constexpr int kLoads = 8;
  BatchNorm n;
  BatchLayout layout;

  template <int kWidth>
  struct Reader {
    const BatchMoments& m;
    int64_t column;
    Pack<kWidth> origin;

    __device__ Reader(const BatchMoments& m, int64_t outer, int64_t inner) : m(m), column(outer + inner) {
      m.layout.entries({m.n.x}, {0}, column * m.n.plane, {&origin});
    }
    __device__ Pack<kWidth> load(int64_t at, int64_t row) const {
      return Pack<kWidth>::load(m.n.x, m.layout.offset(at, row, column));
    }
    __device__ State state(const Pack<kWidth>& x, int j, int64_t) const {
      const double shifted = x[j] - origin[j];
      return {shifted, shifted * shifted};
    }
  };

  __device__ void finish(int64_t column, State sums) const {
    const auto rows = static_cast<double>(n.rows);
    const double shift = sums.first / rows, mean = read(n.x, column * n.plane) + shift;
    const double variance = formula::relu(sums.second / rows - shift * shift);
    if (n.running_mean) {
      const double kept = 1 - n.momentum, old_mean = read(n.running_mean, column), old = read(n.running_var, column);
      write(n.running_mean, column, kept * old_mean + n.momentum * mean);
      write(n.running_var, column, kept * old + n.momentum * variance * rows / (rows - 1));
    }
    write(n.mean, column, mean);
    write(n.rstd, column, 1 / sqrt(variance + n.eps));
  }
};

struct RunningMoments {
  BatchNorm n;

  __device__ void operator()(int64_t column) const {
    write(n.mean, column, read(n.running_mean, column));
    write(n.rstd, column, 1 / sqrt(read(n.running_var, column) + n.eps));
  }
};

// The figures of the columns of kWidth neighbours.
template <int kWidth>
struct Columns {
  Pack<kWidth> mean, rstd, weight, bias;

  template <class Contract>
  __device__ __forceinline__ Columns(const Contract& n, const BatchLayout& layout, int64_t first) {
    layout.entries({n.mean, n.rstd, n.weight, n.bias}, {0, 0, 1, 0}, first, {&mean, &rstd, &weight, &bias});
  }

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
  static constexpr int kOperands = 2, kPoints = 4;
  struct Value {
    Pack<kWidth> x;
    int64_t column;
  };
  BatchNorm n;
  BatchLayout layout;

  __device__ Value load(const Offsets<2>& at) const { return {Pack<kWidth>::load(n.x, at.of[0]), at.of[1]}; }
  __device__ void store(int64_t at, const Value& value) const {
    const Columns<kWidth> columns(n, layout, value.column);
    Pack<kWidth> y;
#pragma unroll
    for (int j = 0; j < kWidth; ++j) y[j] = n.relu ? formula::relu(columns.y(j, value.x[j])) : columns.y(j, value.x[j]);
    y.store(n.y, at);
  }
};

struct BatchParameterGradients : TwoSums {
  static constexpr int kLoads = 4;
  BatchNormBackward n;
  BatchLayout layout;

  template <int kWidth>
  struct Reader {
    const BatchParameterGradients& g;
    int64_t column;
    Columns<kWidth> columns;

    __device__ Reader(const BatchParameterGradients& g, int64_t outer, int64_t inner)
        : g(g), column(outer + inner), columns(g.n, g.layout, column) {}
    __device__ PackPair<kWidth> load(int64_t at, int64_t row) const {
      at = g.layout.offset(at, row, column);
      return {Pack<kWidth>::load(g.n.x, at), Pack<kWidth>::load(g.n.dy, at)};
    }
    __device__ State state(const PackPair<kWidth>& values, int j, int64_t) const {
      const float dy = columns.passed(j, values.x[j], values.dy[j], g.n.relu);
      return {dy * columns.x_hat(j, values.x[j]), dy};
    }
  };

  __device__ void finish(int64_t column, State sums) const {
    write(n.dweight, column, sums.first);
    write(n.dbias, column, sums.second);
  }
};

template <int kWidth>
struct BatchInputGradient {
  static constexpr int kOperands = 2, kPoints = kWidth == 1 ? 4 : 2;
  using Values = Pack<kWidth>;
  struct Value : PackPair<kWidth> {
    int64_t column;
  };
  BatchNormBackward n;
  BatchLayout layout;
  float per_row;

  __device__ Value load(const Offsets<2>& at) const {
    return {{Values::load(n.x, at.of[0]), Values::load(n.dy, at.of[0])}, at.of[1]};
  }
  __device__ void store(int64_t at, const Value& value) const {
    const Columns<kWidth> columns(n, layout, value.column);
    Values dweight, dbias, dx;
    layout.entries({n.dweight, n.dbias}, {0, 0}, value.column, {&dweight, &dbias});
#pragma unroll
    for (int j = 0; j < kWidth; ++j) {
      const float x = value.x[j];
      const float through_moments = n.training ? (dbias[j] + columns.x_hat(j, x) * dweight[j]) * per_row : 0;
      dx[j] = (columns.passed(j, x, value.dy[j], n.relu) - through_moments) * columns.rstd[j] * columns.weight[j];
    }
    dx.store(n.dx, at);
  }
};

struct LayerNormBody {
  static constexpr int kHeld = 32;
  LayerNorm n;
  float per_column = 1 / static_cast<float>(n.columns);

  template <class Row>
  __device__ __forceinline__ void operator()(const Row& row) const {
    using Common = typename Row::Common;
    const auto xs = row.hold(n.x);
    const float origin = row.exists() ? xs.memory[0] : 0;
    float sum = 0, squares = 0;
    row.each([&](int64_t, float x) { sum += x - origin; }, xs);
    const float mean = n.centred ? origin + row.sum(sum) * per_column : 0;
    row.each([&](int64_t, float x) { squares += (x - mean) * (x - mean); }, xs);
    const float rstd = 1 / sqrtf(row.sum(squares) * per_column + static_cast<float>(n.eps));
    const auto y = [&](int64_t, float x, float weight, float bias) { return normalised(x, mean, rstd, weight, bias); };
    row.write(n.y, y, xs, Common{n.weight, 1}, Common{n.bias, 0});
    if (!row.leads()) return;
    static_cast<float*>(n.mean)[row.index] = mean;
    static_cast<float*>(n.rstd)[row.index] = rstd;
  }
};

struct LayerInputGradient {
  static constexpr int kHeld = 16;
  LayerNormBackward n;
  float per_column = 1 / static_cast<float>(n.columns);

  // Also calls see(i, j, x_hat, dy) for element j of each pack i that is held.
  template <class Row, class See>
  __device__ __forceinline__ void operator()(const Row& row, See see) const {
    const auto xs = row.hold(n.x), dys = row.hold(n.dy);
    const typename Row::Common weights{n.weight, 1};
    const float mean = row.exists() ? read(n.mean, row.index) : 0, rstd = row.exists() ? read(n.rstd, row.index) : 0;
    float2 sums{0, 0};
    const auto gather = [&](int64_t, float x, float dy, float weight) {
      sums.x += dy * weight;
      sums.y += dy * weight * ((x - mean) * rstd);
    };
    row.each(gather, xs, dys, weights);
    sums = row.sum(sums);
    const float level = n.centred ? sums.x * per_column : 0, slope = sums.y * per_column;
    const auto dx = [&](int64_t, float x, float dy, float weight) {
      return (dy * weight - level - (x - mean) * rstd * slope) * rstd;
    };
    row.write(n.dx, dx, xs, dys, weights);
    row.held_packs([&](int i, int64_t) {
#pragma unroll
      for (int j = 0; j < Row::kPackWidth; ++j) see(i, j, (xs.packs[i][j] - mean) * rstd, dys.packs[i][j]);
    });
  }

  template <class Row>
  __device__ __forceinline__ void operator()(const Row& row) const {
    (*this)(row, [](int, int, float, float) {});
  }
};

// The gradients of the parameters from `rows` of two arrays: x and dy, or with `summed` parts of those gradients.
struct LayerParameterGradients : TwoSums {
  static constexpr int kLoads = 4;
  LayerNormBackward n;
  bool summed;

  template <int kWidth>
  struct Reader {
    struct Values : PackPair<kWidth> {
      float mean, rstd;
    };
    const LayerParameterGradients& g;

    __device__ Reader(const LayerParameterGradients& g, int64_t, int64_t) : g(g) {}
    __device__ Values load(int64_t at, int64_t row) const {
      return {{Pack<kWidth>::load(g.n.x, at), Pack<kWidth>::load(g.n.dy, at)},
              g.summed ? 0 : read(g.n.mean, row),
              g.summed ? 0 : read(g.n.rstd, row)};
    }
    __device__ State state(const Values& v, int j, int64_t) const {
      return {g.summed ? v.x[j] : v.dy[j] * ((v.x[j] - v.mean) * v.rstd), v.dy[j]};
    }
  };

  __device__ void finish(int64_t column, State sums) const {
    write(n.dweight, column, sums.first);
    write(n.dbias, column, sums.second);
  }
};

struct LayerGradients {
  LayerInputGradient input;
  float *dweights, *dbiases;  // [blocks, columns]
};

// The input's gradient for rows that are held whole. A block takes many rows, and adds up their part of the
// parameters' gradients on the way, so that those need no second pass over x and dy.
template <int kHeld>
__global__ void __launch_bounds__(kMostThreads, kHeld == kFewHeld ? 2 : 1)
    layer_gradients_kernel(const __grid_constant__ Awaited<LayerGradients> given) {
  using Rows = Row<4, kHeld>;
  const LayerGradients& job = given.get();
  const LayerNormBackward& n = job.input.n;
  Pack<4> dweight[Rows::kPacks] = {}, dbias[Rows::kPacks] = {};
  for (int64_t first = blockIdx.x * blockDim.y; first < n.rows; first += gridDim.x * blockDim.y)
    job.input(Rows(first + threadIdx.y, n.rows, n.columns), [&](int i, int j, float x_hat, float dy) {
      dweight[i][j] += dy * x_hat;
      dbias[i][j] += dy;
    });

  PYDL_SHARED(of_groups, float[kMostThreads * kHeld]);
  const auto columns = static_cast<int>(n.columns);
  const auto add_up = [&](const Pack<4>* packs, float* out) {
    Rows(0, 1, columns).held_packs([&](int i, int64_t column) {
      packs[i].store(of_groups, threadIdx.y * columns + column);
    });
    __syncthreads();  // every group has published its sums
    for (int column = threadIdx.y * blockDim.x + threadIdx.x; column < columns; column += blockDim.x * blockDim.y) {
      float sum = 0;
      for (unsigned group = 0; group < blockDim.y; ++group) sum += of_groups[group * columns + column];
      out[blockIdx.x * columns + column] = sum;
    }
    __syncthreads();  // the next call overwrites them
  };
  add_up(dweight, job.dweights);
  add_up(dbias, job.dbiases);
}

}  // namespace

// The elementwise passes go backwards, to begin with what the reduction has left in the cache.
template <>
void Backend::run(const Context& context, const BatchNorm& n) {
  const BatchLayout layout(n);
  if (n.training)
    launch_reduction(context, layout.lanes(), layout.run(), {n.x}, BatchMoments{{}, n, layout});
  else
    launch_each(context, n.columns, RunningMoments{n});
  with_width(layout.run(), {n.x, n.y, n.weight, n.bias, n.mean, n.rstd}, [&](auto width) {
    launch_loop(context, packed(layout.loop(), width), BatchApply<decltype(width)::value>{n, layout}, Order::Backwards);
  });
}

template <>
void Backend::run(const Context& context, const BatchNormBackward& n) {
  const BatchLayout layout(n);
  with_width(layout.run(), {n.x, n.dy, n.dx, n.weight, n.bias, n.mean, n.rstd, n.dweight, n.dbias}, [&](auto width) {
    constexpr int kWidth = decltype(width)::value;
    launch_reduction<kWidth>(context, layout.lanes(), BatchParameterGradients{{}, n, layout});
    if (n.dx)
      launch_loop(context, packed(layout.loop(), kWidth),
                  BatchInputGradient<kWidth>{n, layout, 1 / static_cast<float>(n.rows)}, Order::Backwards);
  });
}

template <>
void Backend::run(const Context& context, const LayerNorm& n) {
  launch_rows(context, n.rows, n.columns, {n.x, n.y, n.weight, n.bias}, LayerNormBody{n});
}

template <>
void Backend::run(const Context& context, const LayerNormBackward& n) {
  constexpr int kHeld = LayerInputGradient::kHeld;
  const auto parameters = [&](const LayerNormBackward& from, bool summed) {
    launch_reduction(context, {1, from.rows, n.columns}, n.columns, {from.x, from.dy},
                     LayerParameterGradients{{}, from, summed});
  };
  const bool packs =
      n.columns % 4 == 0 && is_aligned(n.x) && is_aligned(n.dy) && is_aligned(n.dx) && is_aligned(n.weight);
  // A small input is still in the cache for a second pass.
  const bool large = n.rows * n.columns > kHeld * resident_threads(context) / 2;
  if (!n.dweight || !packs || !large || n.columns > kMostThreads * kHeld) {
    launch_rows(context, n.rows, n.columns, {n.x, n.dy, n.dx, n.weight}, LayerInputGradient{n});
    if (n.dweight) parameters(n, false);
    return;
  }
  const bool few = n.columns <= kFewHeld * kWarpSize;
  const unsigned span = row_threads(n.columns, few ? kFewHeld : kHeld);
  const dim3 block(span, static_cast<unsigned>(greater(128 / span, 1)));
  const int64_t blocks =
      (few ? 2 : 1) * kMostThreads / (span * block.y) * properties(context.device.index).multiprocessors;
  const Scratch sums(context, 2 * blocks * n.columns * sizeof(float));
  const LayerGradients job{{n}, sums.as<float>(), sums.as<float>() + blocks * n.columns};
  launch(context, few ? layer_gradients_kernel<kFewHeld> : layer_gradients_kernel<kHeld>, blocks, block, 0, job);
  LayerNormBackward parts = n;
  parts.rows = blocks, parts.x = job.dweights, parts.dy = job.dbiases;
  parameters(parts, true);
}

}  // namespace pydl::cuda
