// Softmax and cross-entropy. Each reads its row once (rows.cuh), and cross-entropy never stores the probabilities:
// its gradient makes them again from two numbers a row.
#include "cuda/fault.cuh"
#include "cuda/rows.cuh"
#include "kernels/softmax.h"

namespace pydl::cuda {
namespace {

// softmax(x) = exp(x - top) / total
struct Normaliser {
  float top, total;
};

// A NaN or +inf, or a row of -inf, makes the total NaN.
template <class Row, class Held>
__device__ __forceinline__ Normaliser normalise(const Row& row, const Held& x) {
  float top = -INFINITY, total = 0;
  row.each([&](int64_t, float value) { top = fmaxf(top, value); }, x);
  top = row.max(top);
  row.each([&](int64_t, float value) { total += expf(value - top); }, x);
  return {top, row.sum(total)};
}

struct SoftmaxBody {
  Softmax s;

  template <class Row>
  __device__ __forceinline__ void operator()(const Row& row) const {
    const auto x = row.hold(s.x);
    const Normaliser n = normalise(row, x);
    const float log_total = logf(n.total), scale = 1 / n.total;
    if (s.log)
      row.write(s.y, [&](int64_t, float value) { return value - n.top - log_total; }, x);
    else
      row.write(s.y, [&](int64_t, float value) { return expf(value - n.top) * scale; }, x);
  }
};

struct SoftmaxBackwardBody {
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

// A row's target, and the share(c) of its contract.
struct Shares {
  template <class Row>
  __device__ __forceinline__ Shares(const CrossEntropyRows& input, const Row& row)
      : weights(static_cast<const float*>(input.class_weight)),
        target(row.exists() ? input.targets[row.index] : input.ignore_index),
        counts(target != input.ignore_index && target >= 0 && target < input.columns),
        target_weight(counts ? weight(target) : 0),
        hard(static_cast<float>(1 - input.smoothing) * target_weight),
        soft(static_cast<float>(input.smoothing) / static_cast<float>(input.columns)) {}

  __device__ __forceinline__ float weight(int64_t column) const { return weights ? weights[column] : 1; }

  const float* weights;
  int64_t target;
  bool counts;
  float target_weight;
  float hard, soft;  // share(c) = (c == target) * hard + weight(c) * soft
};

struct CrossEntropyBody {
  CrossEntropy e;
  FaultReporter faults;

  template <class Row>
  __device__ __forceinline__ void operator()(const Row& row) const {
    const auto x = row.hold(e.input.logits);
    const Shares shares(e.input, row);
    const Normaliser n = normalise(row, x);
    const float log_total = logf(n.total);
    const auto surprise = [&](float logit) { return log_total - (logit - n.top); };
    float spread = 0;
    if (e.input.smoothing != 0) {
      row.each([&](int64_t column, float logit) { spread += shares.weight(column) * surprise(logit); }, x);
      spread = shares.soft * row.sum(spread);
    }
    if (!row.leads()) return;
    if (!shares.counts && shares.target != e.input.ignore_index)
      faults.report(Fault::Label, shares.target, e.input.columns);
    static_cast<float*>(e.loss)[row.index] =
        shares.counts ? shares.hard * surprise(x.memory[shares.target]) + spread : 0;
    static_cast<float*>(e.row_weight)[row.index] = shares.target_weight;
    static_cast<float*>(e.normaliser)[2 * row.index] = n.top;
    static_cast<float*>(e.normaliser)[2 * row.index + 1] = log_total;
  }
};

struct CrossEntropyBackwardBody {
  CrossEntropyBackward e;

  template <class Row>
  __device__ __forceinline__ void operator()(const Row& row) const {
    const auto x = row.hold(e.input.logits);
    const Shares shares(e.input, row);
    auto weight_sum = static_cast<float>(e.input.columns);
    if (e.input.smoothing != 0 && shares.weights) {
      weight_sum = 0;
      row.each([&](int64_t column) { weight_sum += shares.weights[column]; });
      weight_sum = row.sum(weight_sum);
    }
    if (!row.exists()) return;
    const float* normaliser = static_cast<const float*>(e.normaliser) + 2 * row.index;
    const float top = normaliser[0], log_total = normaliser[1], mass = shares.hard + shares.soft * weight_sum;
    const float dloss = static_cast<const float*>(e.dloss)[row.index * e.dloss_stride];
    const auto gradient = [&](int64_t column, float logit) {
      const float share = (column == shares.target ? shares.hard : 0) + shares.soft * shares.weight(column);
      return shares.counts ? dloss * (expf(logit - top - log_total) * mass - share) : 0;
    };
    row.write(e.dlogits, gradient, x);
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
  launch_rows(context, e.input.rows, e.input.columns, {e.input.logits}, CrossEntropyBody{e, FaultReporter(context)});
}

template <>
void Backend::run(const Context& context, const CrossEntropyBackward& e) {
  launch_rows(context, e.input.rows, e.input.columns, {e.input.logits, e.dlogits}, CrossEntropyBackwardBody{e});
}

}  // namespace pydl::cuda
