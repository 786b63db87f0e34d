#include "ops/softmax.h"

#include <memory>
#include <utility>

#include "kernels/softmax.h"
#include "ops/copy.h"
#include "ops/elementwise.h"
#include "ops/launch.h"
#include "ops/layout.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace pydl {
namespace {

int64_t elements_after(const Tensor& x, int axis) { return x.sizes().slice(axis + 1, x.dim()).product(); }

Tensor softmax_gradient(const char* op, const Tensor& y, const Tensor& dy, int axis, bool log) {
  if (grad_enabled() || y.numel() == 0)
    return log ? dy - exp(y) * sum(dy, Dims{axis}, true) : y * (dy - sum(dy * y, Dims{axis}, true));
  const Tensor rows = as_contiguous(dy), dx = Tensor::empty(y.sizes(), y.dtype(), y.device());
  const int64_t columns = y.size(axis), inner = elements_after(y, axis);
  launch(op, y, SoftmaxBackward{log, y.numel() / columns / inner, columns, y.data(), rows.data(), dx.data(), inner});
  return dx;
}

// The operands of the cross-entropy kernels, which take (rows, classes) logits.
struct LossRows {
  LossRows(const Tensor& scores, const Tensor& labels, const Tensor& weights, int64_t ignore_index, double smoothing)
      : logits(as_contiguous(scores)), targets(as_contiguous(labels)), class_weight(as_contiguous(weights)) {
    rows = {logits.size(0), logits.size(1), logits.data(), targets.data<int64_t>(), data_or_null(class_weight),
            ignore_index,   smoothing};
  }

  Tensor logits, targets, class_weight;
  CrossEntropyRows rows;
};

// CrossEntropyBackward written as ops, which can be differentiated again.
Tensor differentiable_gradient(const Tensor& logits, const LossRows& input, const Tensor& dloss) {
  const double smoothing = input.rows.smoothing;
  const Tensor targets = unsqueeze(input.targets, 1), counted = ne(targets, Tensor::number(input.rows.ignore_index));
  const Tensor hit = eq(targets, arange(0, logits.size(1), 1, DType::Int64, logits.device()));
  Tensor share = to(hit, logits.dtype()) * (1 - smoothing) + smoothing / static_cast<double>(logits.size(1));
  if (input.class_weight) share = share * input.class_weight;
  const Tensor probabilities = softmax(pick(counted, logits, 0), 1, false);
  return pick(counted, unsqueeze(dloss, 1) * (probabilities * sum(share, Dims{1}, true) - share), 0);
}

// Logits too large for a GPU's cache would be read again by backward, so forward makes their gradient in its own
// pass, on the guess that the loss's gradient will be 1. Only one such gradient waits at a time: backward needs that
// much memory anyway. Returns null, or the place for it.
std::shared_ptr<Tensor> early_gradient(const Tensor& logits) {
  constexpr int64_t kFewestLogits = int64_t{1} << 22;
  static std::weak_ptr<Tensor> latest;
  if (logits.device().is_cpu() || logits.numel() < kFewestLogits || !tracks({&logits, 1})) return nullptr;
  if (const auto waiting = latest.lock(); waiting && *waiting) return nullptr;
  const auto gradient = std::make_shared<Tensor>(Tensor::empty(logits.sizes(), logits.dtype(), logits.device()));
  latest = gradient;
  return gradient;
}

Tensor row_loss(const Tensor& logits, const Tensor& targets, const Tensor& class_weight, int64_t ignore_index,
                Reduction reduction, double smoothing) {
  const char* op = "cross_entropy";
  const auto empty = [&](const Dims& sizes) { return Tensor::empty(sizes, logits.dtype(), logits.device()); };
  const int64_t count = logits.size(0);
  const Tensor loss = empty({count}), normaliser = empty({count, 2});
  const Tensor divisor = reduction == Reduction::Mean && count ? empty({}) : Tensor();
  const LossRows input(logits, targets, class_weight, ignore_index, smoothing);
  const auto early = reduction == Reduction::None ? nullptr : early_gradient(logits);
  if (early && divisor) launch(op, logits, CrossEntropyMean{input.rows, nullptr, nullptr, divisor.data()});
  const LossGradient guess{nullptr, data_or_null(divisor), 0, early ? early->data() : nullptr};
  if (count) launch(op, logits, CrossEntropy{input.rows, loss.data(), normaliser.data(), guess});
  const Tensor out = divisor ? empty({}) : reduction == Reduction::None ? loss : sum(loss);
  if (divisor) launch(op, logits, CrossEntropyMean{input.rows, loss.data(), out.data(), divisor.data()});
  return record(op, out, {logits}, {logits, targets, class_weight, normaliser, divisor}, [=](Backward& b) {
    const LossRows saved(b.saved(0), b.saved(1), b.saved(2), ignore_index, smoothing);
    const Tensor made = early ? std::exchange(*early, {}) : Tensor(), divisor = b.saved(4);
    if (grad_enabled())
      return b.give(0,
                    differentiable_gradient(b.saved(0), saved, expand(divisor ? b.grad / divisor : b.grad, {count})));
    const bool each = b.grad.dim() && b.grad.stride(0) != 0;
    const Tensor dloss = each ? as_contiguous(b.grad) : b.grad;
    const Tensor dlogits = made ? made : Tensor::empty(saved.logits.sizes(), dloss.dtype(), dloss.device());
    const LossGradient gradient{dloss.data(), data_or_null(divisor), each, dlogits.data()};
    if (count) launch(op, dloss, CrossEntropyBackward{saved.rows, b.saved(3).data(), gradient, bool(made)});
    b.give(0, dlogits);
  });
}

}  // namespace

Tensor softmax(const Tensor& x, int64_t axis, bool log) {
  const char* op = log ? "log_softmax" : "softmax";
  check_real_operands(op, x);
  const int d = wrap_axis(op, axis, x.dim());
  if (x.dim() == 0) return reshape(softmax(unsqueeze(x, 0), 0, log), {});
  const int64_t columns = x.size(d), inner = elements_after(x, d);
  // Two or three values would leave the CPU's vectors nearly empty, unless it can interleave many short softmaxes.
  const bool interleaved = columns <= 16 || (columns <= 64 && x.numel() >= 16 * columns * inner);
  if (inner > 1 && (!x.device().is_cpu() || (inner < 4 && !interleaved)))
    return contiguous(transpose(softmax(transpose(x, d, -1), -1, log), d, -1));
  const Tensor rows = as_contiguous(x), out = Tensor::empty(x.sizes(), x.dtype(), x.device());
  if (x.numel()) launch(op, x, Softmax{log, x.numel() / columns / inner, columns, rows.data(), out.data(), inner});
  return record(op, out, {x}, {out},
                [op, d, log](Backward& b) { b.give(0, softmax_gradient(op, b.saved(0), b.grad, d, log)); });
}

Tensor cross_entropy(const Tensor& logits, const Tensor& targets, const Tensor& class_weight, int64_t ignore_index,
                     Reduction reduction, double smoothing) {
  const char* op = "cross_entropy";
  check_real_operands(op, logits, {class_weight});
  check_same_device(op, logits, targets);
  PYDL_CHECK(Type, category(targets.dtype()) == 1, op, ": class indices must be integers, got ", targets.dtype(),
             "; convert them with .long()");
  PYDL_CHECK(Value, smoothing >= 0 && smoothing <= 1, op, ": label_smoothing must be from 0 to 1, got ", smoothing);
  const int axis = logits.dim() > 1;
  PYDL_CHECK(Value, logits.dim() > 0 && logits.size(axis) > 0, op, ": expected logits of shape (N, C), got ",
             logits.sizes());
  const int64_t classes = logits.size(axis);
  Dims expected = logits.sizes();
  expected.erase(axis);
  PYDL_CHECK(Value, targets.sizes() == expected || (logits.dim() == 1 && targets.sizes() == Dims{1}), op,
             ": logits of shape ", logits.sizes(), " need class indices of shape ", expected, ", got ",
             targets.sizes());
  check_vector(op, "weight", class_weight, classes);
  PYDL_CHECK(NotImplemented, !tracks({&class_weight, 1}), op, ": there is no gradient for weight; detach() it");

  Tensor rows = logits, labels = to(targets, DType::Int64);
  if (logits.dim() != 2) {
    for (int d = 1; d + 1 < logits.dim(); ++d) rows = transpose(rows, d, d + 1);
    rows = reshape(rows, {targets.numel(), classes});
    labels = reshape(labels, {targets.numel()});
  }
  const Tensor loss = row_loss(rows, labels, class_weight, ignore_index, reduction, smoothing);
  return reduction == Reduction::None && logits.dim() != 2 ? view(loss, expected) : loss;
}

}  // namespace pydl
