#include "ops/class_losses.h"

#include <cmath>

#include "kernels/class_losses.h"
#include "kernels/ctc.h"
#include "ops/copy.h"
#include "ops/elementwise.h"
#include "ops/index.h"
#include "ops/launch.h"
#include "ops/layout.h"
#include "ops/reduce.h"
#include "ops/softmax.h"
#include "ops/view.h"

namespace pydl {
namespace {

Reduction reduction_named(const char* op, std::string_view name) {
  PYDL_CHECK(Value, name == "mean" || name == "sum" || name == "none", op,
             ": reduction must be one of 'mean', 'sum', 'none', not '", name, "'");
  return name == "mean" ? Reduction::Mean : name == "sum" ? Reduction::Sum : Reduction::None;
}

Tensor empty(const Dims& sizes, const Tensor& like) { return Tensor::empty(sizes, like.dtype(), like.device()); }

// Checks the scores and the weights, and gives the axis of the classes.
int class_axis(const char* op, const Tensor& x, const Tensor& weight) {
  PYDL_CHECK(Value, x.dim() > 0, op, ": input must be (C,) or (N, C, ...), not a scalar");
  check_real_operands(op, x, {weight});
  const int axis = x.dim() > 1;
  check_vector(op, "weight", weight, x.size(axis));
  return axis;
}

// The labels as contiguous int64, in the shape of the scores without their classes.
Tensor checked_labels(const char* op, const Tensor& x, const Tensor& labels, const Tensor& weight) {
  Dims expected = x.sizes();
  expected.erase(class_axis(op, x, weight));
  PYDL_CHECK(Type, category(labels.dtype()) == 1, op, ": target must hold integer labels, not ",
             name_of(labels.dtype()), "; use target.long()");
  const bool fits = labels.sizes() == expected;
  PYDL_CHECK(Value, fits || (x.dim() == 1 && labels.sizes() == Dims{1}), op, ": input ", x.sizes(), " needs labels ",
             expected, ", not ", labels.sizes());
  check_same_device(op, x, labels);
  return as_contiguous(to(fits ? labels : reshape(labels, expected), DType::Int64));
}

// What a loss with labels knows besides its tensors.
struct LabelOptions {
  const char* op;
  Reduction reduction;
  std::optional<int64_t> ignore_index;
  int power = 0;
  double margin = 0;
};

// `scores` has at most three axes, and the others are contiguous.
Samples samples_of(const Tensor& scores, const Tensor& labels, const Tensor& weight, std::optional<int64_t> ignored) {
  const int axis = scores.dim() > 1;
  const bool slabs = scores.dim() == 3;
  return {labels.numel(),
          scores.size(axis),
          slabs ? scores.size(2) : labels.numel(),
          slabs ? scores.stride(0) : 0,
          scores.stride(axis),
          scores.stride(slabs ? 2 : 0),
          labels.data<int64_t>(),
          data_or_null(weight),
          ignored.has_value(),
          ignored.value_or(0)};
}

// The values of `x`, with the axes after the classes as one. A transposed or channels-last tensor is not copied.
Tensor on_three_axes(const Tensor& x) { return x.dim() > 3 ? flatten(physical(x).alias(), 2, -1) : x; }

struct Loss {
  Tensor value, divisor;  // a mean has a divisor
};

Loss label_loss(const Tensor& x, const Tensor& labels, const Tensor& weight, const LabelOptions& options) {
  const bool each = options.reduction == Reduction::None;
  if (labels.numel() == 0) return {zeros(each ? labels.sizes() : Dims{}, x)};
  const Tensor scores = on_three_axes(x);
  const Loss loss{empty(each ? labels.sizes() : Dims{}, x),
                  options.reduction == Reduction::Mean ? empty({}, x) : Tensor()};
  launch(options.op, x,
         LabelLoss{samples_of(scores, labels, weight, options.ignore_index), scores.data(), options.power,
                   options.margin, each ? loss.value.data() : nullptr, loss.value.data(), data_or_null(loss.divisor)});
  return loss;
}

Tensor picked_loss(const Tensor& x, const Tensor& labels, const Tensor& weight, const LabelOptions& options);

// The loss is linear, so the gradient of its gradient is the loss again.
Tensor picked_gradient(const Dims& sizes, const Tensor& grad, const Tensor& labels, const Tensor& weight,
                       const Tensor& divisor, const LabelOptions& options) {
  const Tensor dx = zeros(sizes, grad), dloss = as_contiguous(grad);
  if (dx.numel())
    launch(options.op, dx,
           PickedLossBackward{samples_of(on_three_axes(dx), labels, weight, options.ignore_index), dloss.data(),
                              dloss.dim() > 0, data_or_null(divisor), dx.data()});
  return record(options.op, dx, {grad}, {labels, weight},
                [options](Backward& b) { b.give(0, picked_loss(b.grad, b.saved(0), b.saved(1), options)); });
}

Tensor picked_loss(const Tensor& x, const Tensor& labels, const Tensor& weight, const LabelOptions& options) {
  const Loss loss = label_loss(x, labels, weight, options);
  return record(options.op, loss.value, {x}, {labels, weight, loss.divisor}, [options](Backward& b) {
    b.give(0, picked_gradient(b.input_sizes(0), b.grad, b.saved(0), b.saved(1), b.saved(2), options));
  });
}

Tensor hinge_gradient(const Tensor& x, const Tensor& labels, const Tensor& weight, const Tensor& grad,
                      const LabelOptions& options) {
  const Tensor column = unsqueeze(labels, -1);
  const Tensor excess = x + (options.margin - gather(x, -1, column));
  const int64_t samples = options.reduction == Reduction::Mean ? labels.numel() : 1;
  Tensor scale = unsqueeze(grad, -1) * (options.power / static_cast<double>(greater(x.size(-1) * samples, 1)));
  if (weight) scale = scale * take_flat(weight, column);
  const Tensor all = options.power == 2 ? map(MapOp::Relu, excess) * scale : pick(lt(0, excess), scale, 0);
  const Tensor wrong = scatter(Into::Own, all, -1, column, Tensor::number(0), false);
  return scatter(Into::Own, wrong, -1, column, -sum(wrong, Dims{-1}, true), false);
}

// Weighs and reduces the samples' losses, for weights that need a gradient.
Tensor weighted_loss(const Tensor& losses, const Tensor& labels, const Tensor& weight, const LabelOptions& options) {
  const Tensor ignored = eq(labels, Tensor::number(options.ignore_index.value_or(-1)));
  const Tensor shares = pick(ignored, 0, take_flat(weight, pick(ignored, 0, labels))), each = losses * shares;
  if (options.reduction != Reduction::Mean) return options.reduction == Reduction::Sum ? sum(each) : each;
  if (options.power) return sum(each) / static_cast<double>(greater(labels.numel(), 1));
  const Tensor total = sum(shares);
  return sum(each) / pick(eq(total, 0), 1, total);
}

// The sum of -logs * shares along `axis`, or over all.
Tensor soft_loss(const Tensor& logs, const Tensor& shares, std::optional<int> axis) {
  constexpr int64_t kPiece = 2048;
  const char* op = "cross_entropy";
  const Tensor dense_logs = as_contiguous(logs), dense_shares = as_contiguous(shares);
  const int64_t count = logs.numel();
  const bool rows = axis == logs.dim() - 1;
  const Dims sizes = rows             ? logs.sizes().slice(0, *axis)
                     : axis           ? logs.sizes()
                     : count > kPiece ? Dims{ceil_div(count, kPiece)}
                                      : Dims{};
  const Tensor sums = count ? empty(sizes, logs) : zeros(sizes, logs);
  const int64_t length = rows ? logs.size(-1) : axis ? 1 : kPiece;
  if (count) launch(op, logs, SoftLoss{count, length, dense_logs.data(), dense_shares.data(), sums.data()});
  const Tensor out = rows || sizes.empty() ? sums : sum(sums, Dims{axis.value_or(0)});
  return record(op, out, {logs, shares}, {requires_grad(shares) ? logs : Tensor(), shares}, [axis](Backward& b) {
    const Tensor dloss = -unsqueeze(b.grad, axis.value_or(0)), shares = b.saved(1);
    if (b.needs(0)) b.give(0, shares * dloss);
    if (!b.needs(1)) return;
    const Tensor logs = b.saved(0);
    b.give(1, pick(eq(pick(eq(shares, 0), logs, 0), -HUGE_VAL), 0, logs) * dloss);
  });
}

// `count` numbers from 0 to `most`, on the host.
Tensor checked_lengths(const char* name, const Tensor& given, int64_t count, int64_t most) {
  const Tensor lengths = as_contiguous(to(given.alias(), DType::Int64, Device{}));
  PYDL_CHECK(Value, lengths.numel() == count, "ctc_loss: ", name, " must be ", count, " numbers, not ",
             lengths.numel());
  for (const int64_t length : std::span(lengths.data<int64_t>(), count))
    PYDL_CHECK(Value, length >= 0 && length <= most, "ctc_loss: ", name, " must be from 0 to ", most, ", not ", length);
  return lengths;
}

// The CtcSequences::Span of each sequence, as (batch, 3) on the host.
Tensor spans_of(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths) {
  const int64_t batch = log_probs.size(1);
  const bool joined = targets.dim() == 1;
  PYDL_CHECK(Value, joined || (targets.dim() == 2 && targets.size(0) == batch), "ctc_loss: targets must be (", batch,
             ", S) or 1-D, not ", targets.sizes());
  const Tensor frames = checked_lengths("input_lengths", input_lengths, batch, log_probs.size(0));
  const Tensor lengths = checked_lengths("target_lengths", target_lengths, batch, targets.size(-1));
  const Tensor spans = Tensor::empty({batch, 3}, DType::Int64);
  int64_t start = 0;
  for (int64_t n = 0; n < batch; ++n) {
    const int64_t length = lengths.data<int64_t>()[n];
    spans.data<CtcSequences::Span>()[n] = {frames.data<int64_t>()[n], length, start};
    start += joined ? length : targets.size(1);
  }
  PYDL_CHECK(Value, start == targets.numel(), "ctc_loss: target_lengths add up to ", start, ", not to ",
             targets.numel());
  return spans;
}

Tensor sequence_losses(const Tensor& log_probs, const Tensor& targets, const Tensor& host_spans, int64_t blank,
                       bool per_label, bool zero_infinity) {
  const char* op = "ctc_loss";
  const int64_t steps = log_probs.size(0), batch = log_probs.size(1), classes = log_probs.size(2);
  int64_t longest = 0;
  for (const auto& span : std::span(host_spans.data<CtcSequences::Span>(), batch))
    longest = greater(longest, span.length);
  const int64_t pitch = CtcSequences::row_pitch(longest);
  const auto sequences = [=](const Tensor& spans, const Tensor& labels, const Tensor& table) {
    return CtcSequences{
        batch,     steps,       classes, blank, pitch, spans.data<CtcSequences::Span>(), labels.data<int64_t>(),
        per_label, table.data()};
  };
  const Tensor spans = to(host_spans, DType::Int64, log_probs.device());
  const Tensor labels = as_contiguous(to(targets.alias(), DType::Int64, log_probs.device()));
  const Tensor table = empty({batch, steps + 2, pitch}, log_probs), losses = empty({batch}, log_probs);
  const Dims& strides = log_probs.strides();
  if (batch)
    launch(op, losses,
           Ctc{sequences(spans, labels, table),
               log_probs.data(),
               {strides[0], strides[1], strides[2]},
               zero_infinity,
               losses.data()});
  return record(op, losses, {log_probs}, {spans, labels, table}, [=](Backward& b) {
    b.refuse_second_order();
    const Tensor dlosses = as_contiguous(b.grad), dx = zeros(b.input_sizes(0), dlosses);
    const Tensor scratch = empty({batch, 3, pitch}, dx);
    if (batch)
      launch(op, dx,
             CtcBackward{sequences(b.saved(0), b.saved(1), b.saved(2)), dlosses.data(), dx.data(), scratch.data()});
    b.give(0, dx);
  });
}

}  // namespace

Tensor nll_loss(const Tensor& x, const Tensor& labels, const Tensor& weight, int64_t ignore_index,
                std::string_view reduction) {
  const char* op = "nll_loss";
  const Tensor checked = checked_labels(op, x, labels, weight);
  const LabelOptions options{op, reduction_named(op, reduction), ignore_index};
  if (tracks({&weight, 1}))
    return weighted_loss(nll_loss(x, checked, {}, ignore_index, "none"), checked, weight, options);
  return picked_loss(x, checked, as_contiguous(weight), options);
}

Tensor multi_margin_loss(const Tensor& x, const Tensor& labels, const Tensor& weight, double power, double margin,
                         std::string_view reduction) {
  const char* op = "multi_margin_loss";
  PYDL_CHECK(Value, x.dim() == 1 || x.dim() == 2, op, ": input must have 1 or 2 axes, but has shape ", x.sizes());
  PYDL_CHECK(Value, power == 1 || power == 2, op, ": p must be one of 1, 2, not ", power);
  const Tensor checked = checked_labels(op, x, labels, weight), weights = as_contiguous(weight);
  const LabelOptions options{op, reduction_named(op, reduction), {}, static_cast<int>(power), margin};
  if (tracks({&weight, 1}))
    return weighted_loss(multi_margin_loss(x, checked, {}, power, margin, "none"), checked, weight, options);
  return record(op, label_loss(x, checked, weights, options).value, {x}, {x, checked, weights}, [options](Backward& b) {
    b.give(0, hinge_gradient(b.saved(0), b.saved(1), b.saved(2), b.grad, options));
  });
}

Tensor soft_cross_entropy(const Tensor& x, const Tensor& target, const Tensor& weight, double smoothing,
                          std::string_view name) {
  const char* op = "cross_entropy";
  PYDL_CHECK(Value, target.sizes() == x.sizes(), op,
             ": a floating-point target holds probabilities, so it needs the shape of the logits, ", x.sizes(),
             ", not ", target.sizes(), "; labels must be integers, without the class axis");
  PYDL_CHECK(Value, smoothing >= 0 && smoothing <= 1, op, ": label_smoothing must be between 0 and 1, not ", smoothing);
  const int axis = class_axis(op, x, weight);
  check_same_device(op, x, target);
  const Reduction reduction = reduction_named(op, name);
  const int64_t classes = x.size(axis);
  const DType dtype = promote(x.dtype(), target.dtype());
  const Tensor logs = to(softmax(x, axis, true), dtype);
  Tensor shares = to(target, dtype);
  if (smoothing != 0) shares = shares * (1 - smoothing) + smoothing / static_cast<double>(classes);
  if (weight) shares = shares * reshape(weight, Dims::filled(x.dim() - axis, 1).with(0, classes));
  if (reduction == Reduction::None) return soft_loss(logs, shares, axis);
  const Tensor total = soft_loss(logs, shares, {});
  return reduction == Reduction::Sum ? total : total / static_cast<double>(x.sizes().with(axis, 1).product());
}

Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, int64_t blank, std::string_view name, bool zero_infinity) {
  const char* op = "ctc_loss";
  if (log_probs.dim() == 2)
    return view(ctc_loss(unsqueeze(log_probs, 1), reshape(targets, {1, targets.numel()}), input_lengths, target_lengths,
                         blank, name, zero_infinity),
                {});
  PYDL_CHECK(Value, log_probs.dim() == 3, op, ": input must have 2 or 3 axes, but has shape ", log_probs.sizes());
  check_real_operands(op, log_probs);
  PYDL_CHECK(Index, blank >= 0 && blank < log_probs.size(2), op, ": blank ", blank, " is out of range for ",
             log_probs.size(2), " classes");
  const Reduction reduction = reduction_named(op, name);
  const Tensor losses = sequence_losses(log_probs, targets, spans_of(log_probs, targets, input_lengths, target_lengths),
                                        blank, reduction == Reduction::Mean, zero_infinity);
  return reduction == Reduction::None ? losses : reduction == Reduction::Sum ? sum(losses) : mean(losses, {}, false);
}

}  // namespace pydl
