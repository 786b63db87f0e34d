// Softmax and cross-entropy. Each reads its row once (rows.cuh), and cross-entropy never stores the probabilities:
// its gradient comes from the same pass, or makes them again from two numbers a row.
#include "cuda/fault.cuh"
#include "cuda/reduce.cuh"
#include "cuda/rows.cuh"
#include "kernels/softmax.h"

namespace pydl::cuda {
namespace {

// It overlooks a NaN. That, +inf or a row of -inf makes the sum of exp(x - top) NaN.
template <class Row, class Array>
__device__ __forceinline__ float top_of(const Row& row, const Array& x) {
  float top = -INFINITY;
  row.each([&](int64_t, float value) { top = fmaxf(top, value); }, x);
  return row.max(top);
}

template <class Row, class Array>
__device__ __forceinline__ float sum_of(const Row& row, const Array& x) {
  float sum = 0;
  row.each([&](int64_t, float value) { sum += value; }, x);
  return row.sum(sum);
}

struct SoftmaxBody {
  static constexpr int kHeld = 32;
  Softmax s;

  template <class Row>
  __device__ __forceinline__ void operator()(const Row& row) const {
    const auto x = row.hold(s.x);
    const float top = top_of(row, x);
    if (s.log) {
      float total = 0;
      row.each([&](int64_t, float value) { total += expf(value - top); }, x);
      const float log_total = logf(row.sum(total));
      return row.write(s.y, [&](int64_t, float value) { return value - top - log_total; }, x);
    }
    const auto terms = row.map(x, [=](float value) { return expf(value - top); });
    const float scale = 1 / sum_of(row, terms);
    row.write(s.y, [&](int64_t, float term) { return term * scale; }, terms);
  }
};

struct SoftmaxBackwardBody {
  static constexpr int kHeld = 16;
  SoftmaxBackward s;

  template <class Row>
  __device__ __forceinline__ void operator()(const Row& row) const {
    const auto ys = row.hold(s.y), dys = row.hold(s.dy);
    float total = 0;
    row.each([&](int64_t, float y, float dy) { total += s.log ? dy : dy * y; }, ys, dys);
    total = row.sum(total);
    row.write(
        s.dx, [&](int64_t, float y, float dy) { return s.log ? dy - expf(y) * total : y * (dy - total); }, ys, dys);
  }
};

__device__ __forceinline__ float read(const void* array, int64_t at, float absent) {
  return array ? static_cast<const float*>(array)[at] : absent;
}

// A row's target, and the share(c) of its contract.
struct Shares {
  __device__ __forceinline__ Shares(const CrossEntropyRows& input, int64_t row)
      : target(row < input.rows ? input.targets[row] : input.ignore_index),
        counts(input.counts(target)),
        hard(counts ? static_cast<float>(1 - input.smoothing) * read(input.class_weight, target, 1) : 0),
        soft(static_cast<float>(input.smoothing) / static_cast<float>(input.columns)) {}

  int64_t target;
  bool counts;
  float hard, soft;  // share(c) = (c == target) * hard + weight(c) * soft
};

// The probabilities are `terms` times `scale`. The whole block must make the call.
template <class Row, class Terms>
__device__ __forceinline__ void write_gradient(const Row& row, const CrossEntropyRows& input, const Shares& shares,
                                               const LossGradient& gradient, const Terms& terms, float scale) {
  const typename Row::Common weights{input.smoothing != 0 ? input.class_weight : nullptr, 1};
  const float weight_sum = weights.memory ? sum_of(row, weights) : static_cast<float>(input.columns);
  if (!row.exists()) return;
  const float dloss = read(gradient.dloss, row.index * gradient.dloss_stride, 1) / read(gradient.divisor, 0, 1);
  const float mass = scale * (shares.hard + shares.soft * weight_sum);
  const auto slope = [&](int64_t column, float term, float weight) {
    const float share = (column == shares.target ? shares.hard : 0) + shares.soft * weight;
    return shares.counts ? dloss * (term * mass - share) : 0;
  };
  row.write(gradient.dlogits, slope, terms, weights);
}

struct CrossEntropyBody {
  static constexpr int kHeld = 32;
  CrossEntropy e;
  FaultReporter faults;

  template <class Row>
  __device__ __forceinline__ void operator()(const Row& row) const {
    const auto x = row.hold(e.input.logits);
    const Shares shares(e.input, row.index);
    // Read before the row's threads meet, because afterwards the gradient may overwrite it.
    const float chosen = row.leads() && shares.counts ? x.memory[shares.target] : 0;
    const float top = top_of(row, x);
    float2 spread{0, 0};  // the sums of w, and of w * (top - logit)
    if (e.input.smoothing != 0) {
      const auto add = [&](int64_t, float logit, float weight) {
        spread.x += weight;
        spread.y += weight * (top - logit);
      };
      row.each(add, x, typename Row::Common{e.input.class_weight, 1});
      spread = row.sum(spread);
    }
    const auto terms = row.map(x, [=](float value) { return expf(value - top); });
    const float total = sum_of(row, terms);
    if (row.leads()) {
      if (!shares.counts && shares.target != e.input.ignore_index)
        faults.report(Fault::Label, shares.target, e.input.columns);
      const float log_total = logf(total);
      const float loss = shares.hard * (log_total - (chosen - top)) + shares.soft * (spread.x * log_total + spread.y);
      static_cast<float*>(e.loss)[row.index] = shares.counts ? loss : 0;
      static_cast<float*>(e.normaliser)[2 * row.index] = top;
      static_cast<float*>(e.normaliser)[2 * row.index + 1] = log_total;
    }
    if (e.gradient.dlogits) write_gradient(row, e.input, shares, e.gradient, terms, 1 / total);
  }
};

struct CrossEntropyBackwardBody {
  static constexpr int kHeld = 16;
  CrossEntropyBackward e;

  template <class Row>
  __device__ __forceinline__ void operator()(const Row& row) const {
    if (e.made_for_one && read(e.gradient.dloss, 0, 1) == 1) return;
    const auto x = row.hold(e.input.logits);
    const Shares shares(e.input, row.index);
    const float* normaliser = static_cast<const float*>(e.normaliser) + (row.exists() ? 2 * row.index : 0);
    const float top = normaliser[0], log_total = normaliser[1];
    write_gradient(row, e.input, shares, e.gradient,
                   row.map(x, [=](float value) { return expf(value - top - log_total); }), 1);
  }
};

struct MeanLoss {
  static constexpr int kLoads = 2;
  struct State {
    double loss, weight;
  };
  CrossEntropyMean m;

  template <int>
  struct Reader {
    struct Values {
      int64_t target;
      float loss;
    };
    const CrossEntropyMean& m;

    __device__ Reader(const MeanLoss& reducer, int64_t, int64_t) : m(reducer.m) {}
    __device__ Values load(int64_t row, int64_t) const { return {m.input.targets[row], read(m.loss, row, 0)}; }
    __device__ State state(const Values& row, int, int64_t) const {
      return {row.loss, m.input.counts(row.target) ? read(m.input.class_weight, row.target, 1) : 0};
    }
  };

  __device__ State identity() const { return {0, 0}; }
  __device__ State combine(State a, State b) const { return {a.loss + b.loss, a.weight + b.weight}; }
  __device__ void finish(int64_t, State sums) const {
    const float divisor = sums.weight == 0 ? 1 : static_cast<float>(sums.weight);
    *static_cast<float*>(m.divisor) = divisor;
    if (m.loss) *static_cast<float*>(m.mean) = static_cast<float>(sums.loss) / divisor;
  }
};

}  // namespace

template <>
void Backend::run(const Context& context, const Softmax& s) {
  launch_rows(context, s.rows, s.columns, {s.x, s.y}, SoftmaxBody{s});
}

template <>
void Backend::run(const Context& context, const SoftmaxBackward& s) {
  launch_rows(context, s.rows, s.columns, {s.y, s.dy, s.dx}, SoftmaxBackwardBody{s});
}

template <>
void Backend::run(const Context& context, const CrossEntropy& e) {
  launch_rows(context, e.input.rows, e.input.columns, {e.input.logits, e.input.class_weight, e.gradient.dlogits},
              CrossEntropyBody{e, FaultReporter(context)});
}

template <>
void Backend::run(const Context& context, const CrossEntropyBackward& e) {
  launch_rows(context, e.input.rows, e.input.columns, {e.input.logits, e.input.class_weight, e.gradient.dlogits},
              CrossEntropyBackwardBody{e});
}

template <>
void Backend::run(const Context& context, const CrossEntropyMean& m) {
  launch_reduction<1>(context, {1, m.input.rows, 1}, MeanLoss{m});
}

}  // namespace pydl::cuda
