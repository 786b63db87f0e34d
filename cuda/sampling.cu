// Kernels on scattered rows of a table. Neighbouring threads take neighbouring columns, so each row is read in whole
// lines; where a dot product is needed, a warp takes the row.
#include "cuda/fault.cuh"
#include "cuda/threads.cuh"
#include "kernels/optimizer.h"
#include "kernels/sampling.h"

namespace pydl::cuda {
namespace {

__device__ __forceinline__ float* row_of(const RowTable& table, int64_t id) {
  return static_cast<float*>(table.data) + id * table.width;
}

// For a whole warp.
__device__ __forceinline__ float dot(const float* a, const float* b, int64_t width) {
  float sum = 0;
  for (int64_t i = threadIdx.x % kWarpSize; i < width; i += kWarpSize) sum += a[i] * b[i];
  return combine_group(sum, 1, kWarpSize, [](float x, float y) { return x + y; });
}

struct AddRowsBody {
  AddRows add;

  __device__ __forceinline__ void operator()(int64_t i) const {
    const int64_t id = add.ids[i / add.table.width];
    if (add.table.has(id))
      atomicAdd(row_of(add.table, id) + i % add.table.width,
                static_cast<float>(add.scale) * static_cast<const float*>(add.values)[i]);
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
      if (column == 0) embed.row_ids[at] = id;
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
      static_cast<float*>(embed.drows)[at * width + column] = gradient;
    }
  }
};

// A warp for each row of the input.
struct NegativeSamplingBody {
  NegativeSampling s;
  FaultReporter faults;

  __device__ __forceinline__ void operator()(int64_t thread) const {
    const int64_t row = thread / kWarpSize, lane = thread % kWarpSize, width = s.table.width, each = 1 + s.negatives;
    const float* x = static_cast<const float*>(s.input) + row * width;
    float* dx = s.dinput ? static_cast<float*>(s.dinput) + row * width : nullptr;
    for (int64_t i = lane; dx && i < width; i += kWarpSize) dx[i] = 0;
    float loss = 0;
    for (int64_t k = 0; k < each; ++k) {
      const int64_t id = s.id(row, k);
      const bool wanted = !s.left_out(row, k), used = wanted && s.table.has(id);
      if (used != wanted && lane == 0) faults.report(Fault::Index, id, s.table.rows);
      formula::Contrast<float> terms{0, 0};
      if (used) {
        const float* vector = row_of(s.table, id);
        terms = formula::contrast(dot(x, vector, width), k ? 1.0f : -1.0f);
        for (int64_t i = lane; dx && i < width; i += kWarpSize) dx[i] += terms.slope * vector[i];
      }
      loss += terms.loss;
      if (!dx || lane != 0) continue;
      s.ids[row * each + k] = used ? id : -1;
      static_cast<float*>(s.slopes)[row * each + k] = terms.slope;
    }
    if (lane == 0) static_cast<float*>(s.loss)[row] = loss;
  }
};

}  // namespace

template <>
void Backend::run(const Context& context, const AddRows& add) {
  launch_each(context, add.count * add.table.width, AddRowsBody{add});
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
  launch_each(context, s.count * kWarpSize, NegativeSamplingBody{s, FaultReporter(context)});
}

}  // namespace pydl::cuda
