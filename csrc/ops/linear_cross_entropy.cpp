// A block's logits become their own gradient in place, and are multiplied out before the next block is made. A sum or
// a mean knows each row's share of the loss beforehand, so it does all that in forward, with three products. Without
// a reduction, backward has to make the logits again.
#include "ops/linear_cross_entropy.h"

#include "kernels/gemm.h"
#include "kernels/softmax.h"
#include "ops/copy.h"
#include "ops/elementwise.h"
#include "ops/index.h"
#include "ops/launch.h"
#include "ops/layout.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace pydl {
namespace {

constexpr const char* kOp = "linear_cross_entropy";
// Each block reads the whole weight twice and rewrites its gradient, which only this many rows can pay for.
constexpr int64_t kBlockRows = 512;
constexpr int64_t kBlockElements = 1 << 22;  // few classes get more rows

// Undefined where one is not wanted.
struct Gradients {
  Tensor x, weight, bias;
};

// All contiguous.
struct OutputLayer {
  Tensor x, weight, bias, targets, class_weight;
  int64_t ignore_index;
  double smoothing;

  Tensor empty(const Dims& sizes) const { return Tensor::empty(sizes, x.dtype(), x.device()); }

  Gradients allocate(bool for_x, bool for_weight, bool for_bias) const {
    return {for_x ? empty(x.sizes()) : Tensor(),
            !for_weight ? Tensor()
            : x.size(0) ? empty(weight.sizes())
                        : zeros(weight.sizes(), x),
            for_bias ? zeros(bias.sizes(), x) : Tensor()};
  }

  // What divides the mean; 1 if no row counts. A bad target is left for the kernel to report.
  Tensor divisor() const {
    const Tensor counted = ne(targets, Tensor::number(ignore_index));
    const Tensor classes = clamp(targets, Tensor::number(0), Tensor::number(weight.size(0) - 1));
    const Tensor total =
        class_weight ? sum(pick(counted, index_select(class_weight, 0, classes), 0)) : to(sum(counted), x.dtype());
    return pick(eq(total, 0), 1, total);
  }

  // Returns the loss of each row. Given `dloss`, of one element or of one for each row, also fills `d`.
  Tensor sweep(const Tensor& dloss = {}, const Gradients& d = {}) const {
    const int64_t count = x.size(0), depth = x.size(1), classes = weight.size(0);
    const Tensor loss = empty({count});
    if (count == 0) return loss;
    const int64_t block = ceil_div(count, ceil_div(count, greater(kBlockRows, kBlockElements / classes)));
    const Tensor logits = empty({block, classes}), row_weight = empty({block}), normaliser = empty({block, 2});
    for (int64_t first = 0; first < count; first += block) {
      const int64_t rows = lesser(block, count - first);
      const auto part = [&](const Tensor& whole) { return narrow(whole, 0, first, rows).data(); };
      const Matrix inputs{part(x), depth, 1, 0};
      launch(
          kOp, x,
          Gemm{
              1, rows, classes, depth, inputs, {weight.data(), 1, depth, 0}, data_or_null(bias), logits.data(), false});
      const CrossEntropyRows scores{
          rows,         classes,  logits.data(), static_cast<int64_t*>(part(targets)), data_or_null(class_weight),
          ignore_index, smoothing};
      launch(kOp, x, CrossEntropy{scores, part(loss), row_weight.data(), normaliser.data()});
      if (!dloss) continue;
      launch(kOp, x,
             CrossEntropyBackward{scores, normaliser.data(), dloss.dim() ? part(dloss) : dloss.data(), dloss.dim(),
                                  logits.data()});
      if (d.bias) map_(MapOp::Add, d.bias, sum(narrow(logits, 0, 0, rows), Dims{0}), 1);
      if (d.x)
        launch(kOp, x,
               Gemm{1,
                    rows,
                    depth,
                    classes,
                    {logits.data(), classes, 1, 0},
                    {weight.data(), depth, 1, 0},
                    nullptr,
                    part(d.x),
                    false});
      if (d.weight)
        launch(
            kOp, x,
            Gemm{1, classes, depth, rows, {logits.data(), 1, classes, 0}, inputs, nullptr, d.weight.data(), first > 0});
    }
    return loss;
  }
};

void check_operands(const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& targets,
                    const Tensor& class_weight, double smoothing) {
  check_real_operands(kOp, x, {weight, bias, class_weight});
  check_same_device(kOp, x, targets);
  PYDL_CHECK(Value, weight.dim() == 2 && weight.numel() > 0, kOp, ": linear_weight must be (classes, in), got shape ",
             weight.sizes());
  PYDL_CHECK(Value, x.dim() == 2 && x.size(1) == weight.size(1), kOp, ": linear_weight ", weight.sizes(), " needs ",
             weight.size(1), " input features, but the input's rows have shape ", x.sizes());
  PYDL_CHECK(Type, category(targets.dtype()) == 1, kOp, ": class indices must be integers, got ", targets.dtype(),
             "; convert them with .long()");
  PYDL_CHECK(Value, smoothing >= 0 && smoothing <= 1, kOp, ": label_smoothing must be from 0 to 1, got ", smoothing);
  check_vector(kOp, "target", targets, x.size(0));
  check_vector(kOp, "linear_bias", bias, weight.size(0));
  check_vector(kOp, "weight", class_weight, weight.size(0));
  PYDL_CHECK(NotImplemented, !tracks({&class_weight, 1}), kOp, ": there is no gradient for weight; detach() it");
}

}  // namespace

Tensor linear_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& targets,
                            const Tensor& class_weight, int64_t ignore_index, Reduction reduction, double smoothing) {
  check_operands(x, weight, bias, targets, class_weight, smoothing);
  const auto plain = [](const Tensor& value) { return value ? as_contiguous(value.alias()) : value; };
  const OutputLayer layer{
      plain(x),     plain(weight), plain(bias), plain(to(targets, DType::Int64)), plain(class_weight),
      ignore_index, smoothing};
  if (reduction == Reduction::None)
    return record(kOp, layer.sweep(), {x, weight, bias},
                  {layer.x, layer.weight, layer.bias, layer.targets, layer.class_weight}, [=](Backward& b) {
                    b.refuse_second_order();
                    const OutputLayer saved{b.saved(0), b.saved(1),   b.saved(2), b.saved(3),
                                            b.saved(4), ignore_index, smoothing};
                    const Gradients d = saved.allocate(b.needs(0), b.needs(1), b.needs(2));
                    saved.sweep(as_contiguous(b.grad), d);
                    b.give(0, d.x), b.give(1, d.weight), b.give(2, d.bias);
                  });
  const Tensor divisor = reduction == Reduction::Mean ? layer.divisor() : full({}, 1, x.dtype(), x.device());
  if (!tracks(TensorList{x, weight, bias})) return sum(layer.sweep()) / divisor;
  const Gradients d = layer.allocate(requires_grad(x), requires_grad(weight), requires_grad(bias));
  return record(kOp, sum(layer.sweep(1 / divisor, d)) / divisor, {x, weight, bias}, {d.x, d.weight, d.bias},
                [](Backward& b) {
                  b.refuse_second_order();
                  // Where the factor can be seen without waiting, a 1 saves a pass and a second copy of the weight's
                  // gradient.
                  const bool unscaled = b.grad.device().is_cpu() && item(b.grad).as<double>() == 1;
                  for (int i = 0; i < 3; ++i)
                    if (b.needs(i)) b.give(i, unscaled ? b.saved(i) : b.saved(i) * b.grad);
                });
}

}  // namespace pydl
