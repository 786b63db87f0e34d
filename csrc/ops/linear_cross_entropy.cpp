// A block's logits become their own gradient in place, and are multiplied out before the next block is made. A sum or
// a mean knows each row's share of the loss beforehand, so it does all that in forward, with three products. Without
// a reduction, backward has to make the logits again.
#include "ops/linear_cross_entropy.h"

#include "kernels/gemm.h"
#include "kernels/softmax.h"
#include "ops/copy.h"
#include "ops/elementwise.h"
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
    const auto parameter = [&](const Tensor& like) { return x.size(0) ? empty(like.sizes()) : zeros(like.sizes(), x); };
    return {for_x ? empty(x.sizes()) : Tensor(), for_weight ? parameter(weight) : Tensor(),
            for_bias ? parameter(bias) : Tensor()};
  }

  CrossEntropyRows scores(int64_t first, int64_t rows, const void* logits) const {
    return {rows,         weight.size(0), logits, targets.data<int64_t>() + first, data_or_null(class_weight),
            ignore_index, smoothing};
  }

  // Writes what divides the mean and, given the rows' `loss`, returns the mean.
  Tensor average(const Tensor& divisor, const Tensor& loss = {}) const {
    const Tensor mean = loss ? empty({}) : Tensor();
    launch(kOp, x,
           CrossEntropyMean{scores(0, x.size(0), nullptr), data_or_null(loss), data_or_null(mean), divisor.data()});
    return mean;
  }

  // Returns the loss of each row, and fills `d` for the gradient dloss [rows] / divisor. Undefined ones are 1.
  Tensor sweep(const Gradients& d = {}, const Tensor& dloss = {}, const Tensor& divisor = {}) const {
    const int64_t count = x.size(0), depth = x.size(1), classes = weight.size(0);
    const Tensor loss = empty({count});
    if (count == 0) return loss;
    const int64_t block = ceil_div(count, ceil_div(count, greater(kBlockRows, kBlockElements / classes)));
    const Tensor logits = empty({block, classes}), normaliser = empty({block, 2});
    for (int64_t first = 0; first < count; first += block) {
      const int64_t rows = lesser(block, count - first);
      const auto part = [&](const Tensor& whole) { return narrow(whole, 0, first, rows).data(); };
      const Matrix inputs{part(x), depth, 1, 0};
      launch(
          kOp, x,
          Gemm{
              1, rows, classes, depth, inputs, {weight.data(), 1, depth, 0}, data_or_null(bias), logits.data(), false});
      const LossGradient gradient{dloss ? part(dloss) : nullptr, data_or_null(divisor), 1,
                                  d.x || d.weight || d.bias ? logits.data() : nullptr};
      launch(kOp, x, CrossEntropy{scores(first, rows, logits.data()), part(loss), normaliser.data(), gradient});
      if (d.bias && first == 0)
        launch(kOp, x, Reduce{ReduceOp::Sum, logits.data(), d.bias.data(), {1, rows, classes}, 1});
      if (d.bias && first > 0) map_(MapOp::Add, d.bias, sum(narrow(logits, 0, 0, rows), Dims{0}), 1);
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
                    saved.sweep(d, as_contiguous(b.grad));
                    b.give(0, d.x), b.give(1, d.weight), b.give(2, d.bias);
                  });
  const Tensor divisor = reduction == Reduction::Mean && x.size(0) ? layer.empty({}) : Tensor();
  const auto reduced = [&](const Tensor& loss) { return divisor ? layer.average(divisor, loss) : sum(loss); };
  if (!tracks(TensorList{x, weight, bias})) return reduced(layer.sweep());
  const Gradients d = layer.allocate(requires_grad(x), requires_grad(weight), requires_grad(bias));
  if (divisor) layer.average(divisor);
  return record(kOp, reduced(layer.sweep(d, {}, divisor)), {x, weight, bias}, {d.x, d.weight, d.bias}, [](Backward& b) {
    b.refuse_second_order();
    // Where the factor can be seen without waiting, a 1 saves a pass and a second copy of the weight's
    // gradient.
    const bool unscaled = b.grad.device().is_cpu() && item(b.grad).as<double>() == 1;
    for (int i = 0; i < 3; ++i)
      if (b.needs(i)) b.give(i, unscaled ? b.saved(i) : b.saved(i) * b.grad);
  });
}

}  // namespace pydl
