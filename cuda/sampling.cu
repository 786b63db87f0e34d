// Kernels on scattered rows of a table. Neighbouring threads take neighbouring columns, so each row is read in whole
// lines; where a dot product is needed, a warp takes the row.
#include "cuda/atomic.cuh"
#include "cuda/divisor.cuh"
#include "cuda/fault.cuh"
#include "cuda/threads.cuh"
#include "kernels/optimizer.h"
#include "kernels/sampling.h"

namespace pydl::cuda {
namespace {

__device__ __forceinline__ float* row_of(const RowTable& table, int64_t id) {
  return static_cast<float*>(table.data) + id * table.width;
}

__device__ __forceinline__ float warp_sum(float x) {
  return combine_group(x, 1, kWarpSize, [](float a, float b) { return a + b; });
}

// For a whole warp.
__device__ __forceinline__ float dot(const float* a, const float* b, int64_t width) {
  float sum = 0;
  for (int64_t i = threadIdx.x % kWarpSize; i < width; i += kWarpSize) sum += a[i] * b[i];
  return warp_sum(sum);
}

// A thread for kWidth columns.
template <int kWidth>
struct AddRowsBody {
  AddRows add;
  WideDivisor packs;  // of a row

  __device__ __forceinline__ void operator()(int64_t i) const {
    auto values = Pack<kWidth>::load(add.values, i * kWidth);
    const int64_t column = packs.peel(i) * kWidth, id = add.ids[i];
    if (!add.table.has(id)) return;
    for (float& value : values.values) value *= static_cast<float>(add.scale);
    add_atomically(row_of(add.table, id) + column, values);
  }
};

struct AdagradRowsBody {
  AdagradRows step;

  __device__ __forceinline__ void operator()(int64_t i) const {
    const int64_t width = step.table.width, id = step.ids[i / width], at = id * width + i % width;
    if (!step.table.has(id)) return;
    const auto factors = formula::step_factors<float>(OptimizerKind::Adagrad, step.options, OptimizerSlot{},
                                                      step.lr ? *step.lr : step.options.lr, *step.step);
    float &parameter = static_cast<float*>(step.table.data)[at], &sum = static_cast<float*>(step.sums)[at];
    float state[kOptimizerStates] = {sum};
    parameter = formula::optimizer_update<OptimizerKind::Adagrad>(factors, parameter,
                                                                  static_cast<const float*>(step.gradients)[i], state);
    sum = state[0];
  }
};

// A bag with a bad offset counts as empty.
__device__ __forceinline__ int64_t safe_end(const Bags& b, int64_t bag) {
  return b.bad_offset(bag) < 0 ? b.end_of(bag) : b.offsets[bag];
}

// A thread for each column of each bag.
struct BagBody {
  EmbeddingBag embed;
  FaultReporter faults;

  __device__ __forceinline__ void operator()(int64_t i) const {
    const Bags& b = embed.bags;
    const int64_t bag = i / b.table.width, column = i % b.table.width, bad = b.bad_offset(bag);
    if (bad >= 0 && column == 0) faults.report(Fault::Offset, b.offsets[bad], b.count);
    float result = 0;
    int64_t size = 0;
    for (int64_t at = b.offsets[bag], end = safe_end(b, bag); at < end; ++at) {
      const int64_t id = b.ids[at];
      if (!b.table.has(id) && column == 0) faults.report(Fault::Index, id, b.table.rows);
      if (!b.counts(id)) continue;
      const float value = row_of(b.table, id)[column];
      if (size++ == 0 || b.mode != BagMode::Max)
        result += b.factors ? static_cast<const float*>(b.factors)[at] * value : value;
      else if (value > result || value != value)
        result = value;
    }
    if (b.mode == BagMode::Mean) {
      const float share = 1 / static_cast<float>(greater(size, 1));
      if (column == 0) static_cast<float*>(b.shares)[bag] = share;
      result *= share;
    }
    static_cast<float*>(embed.out)[i] = result;
  }
};

// A thread for each column of each bag, with the columns rounded up to whole warps.
struct BagBackwardBody {
  EmbeddingBagBackward embed;
  int64_t span;

  __device__ __forceinline__ void operator()(int64_t i) const {
    const Bags& b = embed.bags;
    const int64_t width = b.table.width, bag = i / span, column = i % span;
    const float* dout = static_cast<const float*>(embed.dout) + bag * width;
    float unclaimed = column < width ? dout[column] : 0;
    if (b.mode == BagMode::Mean) unclaimed *= static_cast<const float*>(b.shares)[bag];
    for (int64_t at = b.offsets[bag], end = safe_end(b, bag); at < end; ++at) {
      const int64_t id = b.ids[at];
      if (!b.counts(id)) continue;
      if (column == 0 && embed.row_ids) embed.row_ids[at] = id;
      // The bag's warps take turns at the dot products.
      if (embed.dfactors && at % (span / kWarpSize) == column / kWarpSize) {
        const float product = dot(dout, row_of(b.table, id), width);
        if (column % kWarpSize == 0) static_cast<float*>(embed.dfactors)[at] = product;
      }
      if (column >= width) continue;
      float gradient = b.factors ? static_cast<const float*>(b.factors)[at] * unclaimed : unclaimed;
      if (b.mode == BagMode::Max) {
        const float value = row_of(b.table, id)[column];
        const bool wins = value == static_cast<const float*>(b.maxima)[bag * width + column] || value != value;
        (wins ? unclaimed : gradient) = 0;
      }
      if (embed.dtable)
        atomicAdd(static_cast<float*>(embed.dtable) + id * width + column, gradient);
      else
        static_cast<float*>(embed.drows)[at * width + column] = gradient;
    }
  }
};

// Whether the table has the id of a row's target or noise, and it is not left out.
__device__ __forceinline__ bool is_used(const NegativeSampling& s, int64_t row, int64_t k, FaultReporter faults) {
  const bool wanted = !s.left_out(row, k), known = s.table.has(s.id(row, k));
  if (wanted && !known) faults.report(Fault::Index, s.id(row, k), s.table.rows);
  return wanted && known;
}

// A warp for each row of the input. It reads kAtOnce rows of the table together, and a lane looks after each.
template <int kWidth>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    negative_sampling_kernel(const __grid_constant__ NegativeSampling s, FaultReporter faults) {
  constexpr int kAtOnce = 6;
  using Run = Pack<kWidth>;
  const int64_t row = thread_index() / kWarpSize, width = s.table.width, each = 1 + s.negatives;
  const int lane = threadIdx.x % kWarpSize;
  if (row >= s.count) return;
  float loss = 0;
  for (int64_t first = 0; first < each; first += kAtOnce) {
    const int64_t k = first + lane;
    const bool own = lane < kAtOnce && k < each;
    const int64_t id = own && is_used(s, row, k, faults) ? s.id(row, k) : -1;
    const float* vectors[kAtOnce];
#pragma unroll
    for (int n = 0; n < kAtOnce; ++n) {
      const int64_t other = __shfl_sync(kFullWarp, id, n);
      vectors[n] = other < 0 ? nullptr : row_of(s.table, other);
    }

    float dots[kAtOnce] = {}, score = 0, slopes[kAtOnce];
#pragma unroll 1
    for (int64_t i = lane * kWidth; i < width; i += kWarpSize * kWidth) {
      const Run x = Run::load(s.input, row * width + i);
#pragma unroll
      for (int n = 0; n < kAtOnce; ++n) {
        const Run y = Run::load(vectors[n], i, 0);
        for (int j = 0; j < kWidth; ++j) dots[n] += x[j] * y[j];
      }
    }
#pragma unroll
    for (int n = 0; n < kAtOnce; ++n)
      if (const float sum = warp_sum(dots[n]); lane == n) score = sum;
    const auto terms = id < 0 ? formula::Contrast<float>{0, 0} : formula::contrast(score, k ? 1.0f : -1.0f);
    loss += terms.loss;
    if (!s.dinput) continue;

    if (own) s.ids[row * each + k] = id, static_cast<float*>(s.slopes)[row * each + k] = terms.slope;
#pragma unroll
    for (int n = 0; n < kAtOnce; ++n) slopes[n] = __shfl_sync(kFullWarp, terms.slope, n);
#pragma unroll 1
    for (int64_t i = lane * kWidth; i < width; i += kWarpSize * kWidth) {
      Run dx = Run::load(first ? s.dinput : nullptr, row * width + i, 0);
#pragma unroll
      for (int n = 0; n < kAtOnce; ++n) {
        const Run y = Run::load(vectors[n], i, 0);
        for (int j = 0; j < kWidth; ++j) dx[j] += slopes[n] * y[j];
      }
      dx.store(s.dinput, row * width + i);
    }
  }
  loss = warp_sum(loss);
  if (lane == 0) static_cast<float*>(s.loss)[row] = loss;
}

}  // namespace

template <>
void Backend::run(const Context& context, const AddRows& add) {
  with_width(add.table.width, {add.table.data, add.values}, [&](auto width) {
    const int64_t packs = add.table.width / width;
    launch_each(context, add.count * packs, AddRowsBody<decltype(width)::value>{add, WideDivisor(packs)});
  });
}

template <>
void Backend::run(const Context& context, const AdagradRows& step) {
  launch_each(context, step.count * step.table.width, AdagradRowsBody{step});
}

template <>
void Backend::run(const Context& context, const EmbeddingBag& embed) {
  launch_each(context, embed.bags.bags * embed.bags.table.width, BagBody{embed, FaultReporter(context)});
}

template <>
void Backend::run(const Context& context, const EmbeddingBagBackward& embed) {
  const int64_t span = round_up(embed.bags.table.width, kWarpSize);
  launch_each(context, embed.bags.bags * span, BagBackwardBody{embed, span});
}

template <>
void Backend::run(const Context& context, const NegativeSampling& s) {
  with_width(s.table.width, {s.table.data, s.input, s.dinput}, [&](auto width) {
    launch(context, negative_sampling_kernel<decltype(width)::value>,
           blocks_for(context, s.count, kThreads / kWarpSize), kThreads, 0, s, FaultReporter(context));
  });
}

}  // namespace pydl::cuda
