#include "ops/norm.h"

#include "kernels/norm.h"
#include "ops/copy.h"
#include "ops/elementwise.h"
#include "ops/launch.h"
#include "ops/layout.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace pydl {
namespace {

// With no rows, no kernel runs, and a parameter's gradient is zero.
Tensor parameter_gradient(const Dims& sizes, const Tensor& x) {
  return x.numel() ? Tensor::empty(sizes, x.dtype(), x.device()) : zeros(sizes, x);
}

// How the batch-norm kernels read a tensor: a matrix as it is, and an image channels-last, unless it lies in
// row-major order. On the CPU, very small planes are quicker to rearrange than to sum one by one.
struct BatchOrder {
  explicit BatchOrder(const Tensor& x)
      : plane(x.dim() == 4 && !is_channels_last(physical(x)) ? x.size(2) * x.size(3) : 1) {
    if (x.device().is_cpu() && plane < 48) plane = 1;
    row_major = x.dim() == 2 || plane > 1;
  }

  Tensor read(const Tensor& x) const { return row_major ? as_contiguous(x) : as_channels_last(x); }
  Tensor empty_like(const Tensor& x) const {
    return row_major ? Tensor::empty(x.sizes(), x.dtype(), x.device()) : empty_image(x.sizes(), x.dtype(), x);
  }

  int64_t plane;
  bool row_major;
};

void batch_norm_gradient(Backward& b, bool training, bool relu) {
  b.refuse_second_order();
  const Tensor weight = as_contiguous(b.saved(1)), bias = as_contiguous(b.saved(2));
  const BatchOrder order(b.saved(0));
  const Tensor x = order.read(b.saved(0)), dy = order.read(b.grad);
  const int64_t channels = x.size(1);
  const Tensor dx = b.needs(0) ? order.empty_like(b.grad) : Tensor();
  const Tensor dweight = parameter_gradient({channels}, x), dbias = parameter_gradient({channels}, x);
  if (x.numel())
    launch("batch_norm", x,
           BatchNormBackward{x.numel() / channels, channels, order.plane, training, relu, x.data(), dy.data(),
                             data_or_null(weight), data_or_null(bias), b.saved(3).data(), b.saved(4).data(),
                             dx ? physical(dx).data() : nullptr, dweight.data(), dbias.data()});
  b.give(0, dx);
  b.give(1, dweight);
  b.give(2, dbias);
}

// What a contiguous tensor's rows are, and how they are normalised (see LayerNorm).
struct RowNorm {
  const char* op;
  int64_t columns;
  double eps;
  bool centred = true;
  int64_t groups = 1, plane = 1;
};

// The gradients of rms_norm written as ops, which can be differentiated again.
void differentiable_rms_gradient(Backward& b, const RowNorm& norm) {
  const Tensor x = b.saved(0), weight = b.saved(1);
  const Dims rows{x.numel() / greater(norm.columns, 1), norm.columns};
  const Tensor values = reshape(x, rows), g = reshape(weight ? b.grad * weight : b.grad, rows);
  const Tensor rstd = map(MapOp::Rsqrt, mean(values * values, Dims{1}, true) + norm.eps), unit = values * rstd;
  b.give(0, reshape((g - unit * mean(g * unit, Dims{1}, true)) * rstd, x.sizes()));
  if (b.needs(1)) b.give(1, b.grad * reshape(unit, x.sizes()));
}

void row_norm_gradient(Backward& b, const RowNorm& norm) {
  if (!norm.centred && grad_enabled()) return differentiable_rms_gradient(b, norm);
  b.refuse_second_order();
  const Tensor x = as_contiguous(b.saved(0)), weight = as_contiguous(b.saved(1)), dy = as_contiguous(b.grad);
  const Tensor dx = Tensor::empty(x.sizes(), x.dtype(), x.device());
  Tensor dweight, dbias;
  if (b.needs(1) || b.needs(2)) {
    const Dims& sizes = b.input_sizes(b.needs(1) ? 1 : 2);
    dweight = parameter_gradient(sizes, x), dbias = parameter_gradient(sizes, x);
  }
  if (x.numel())
    launch(norm.op, x,
           LayerNormBackward{x.numel() / norm.columns, norm.columns, x.data(), dy.data(), data_or_null(weight),
                             b.saved(2).data(), b.saved(3).data(), dx.data(), data_or_null(dweight),
                             data_or_null(dbias), norm.centred, norm.groups, norm.plane});
  b.give(0, dx);
  b.give(1, dweight);
  b.give(2, dbias);
}

Tensor normalise_rows(const RowNorm& norm, const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const int64_t rows = x.numel() / greater(norm.columns, 1);
  const Tensor out = Tensor::empty(x.sizes(), x.dtype(), x.device());
  const Tensor mean = Tensor::empty({rows}, x.dtype(), x.device()), rstd = empty_like(mean);
  const Tensor values = as_contiguous(x), scale = as_contiguous(weight), shift = as_contiguous(bias);
  if (rows)
    launch(norm.op, x,
           LayerNorm{rows, norm.columns, norm.eps, values.data(), data_or_null(scale), data_or_null(shift), mean.data(),
                     rstd.data(), out.data(), norm.centred, norm.groups, norm.plane});
  return record(norm.op, out, {x, weight, bias}, {x, weight, mean, rstd},
                [norm](Backward& b) { row_norm_gradient(b, norm); });
}

void check_last_axes(const char* op, const Tensor& x, const Dims& normalized, TensorList parameters) {
  const int lead = x.dim() - normalized.size();
  PYDL_CHECK(Value, !normalized.empty() && lead >= 0 && x.sizes().slice(lead, x.dim()) == normalized, op,
             ": the input's shape ", x.sizes(), " must end with normalized_shape ", normalized);
  for (const Tensor& parameter : parameters)
    PYDL_CHECK(Value, !parameter || parameter.sizes() == normalized, op, ": the parameters must have shape ",
               normalized, ", got ", parameter.sizes());
}

void check_channels(const char* op, const Tensor& x, TensorList vectors) {
  check_real_operands(op, x, vectors);
  PYDL_CHECK(Value, x.dim() >= 2, op, ": expected an input of shape (N, C, ...), got ", x.sizes());
  for (const Tensor& vector : vectors)
    PYDL_CHECK(Value, !vector || (vector.dim() == 1 && vector.size(0) == x.size(1)), op, ": the input of shape ",
               x.sizes(), " has ", x.size(1), " channels on axis 1, but the layer's parameters have shape ",
               vector.sizes());
}

}  // namespace

Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight,
                  const Tensor& bias, const BatchNormOptions& options) {
  const char* op = "batch_norm";
  check_channels(op, x, {running_mean, running_var, weight, bias});
  const int64_t channels = x.size(1);
  PYDL_CHECK(Value, !running_mean == !running_var && (running_mean || options.training), op,
             ": running_mean and running_var must both be given, or in training both be None");
  PYDL_CHECK(Value, !options.training || x.numel() != channels || channels == 0, op,
             ": expected more than 1 value per channel when training, got an input of shape ", x.sizes());
  PYDL_CHECK(Value, options.eps >= 0, op, ": eps must not be negative, got ", options.eps);
  if (x.dim() != 2 && x.dim() != 4) {
    const Tensor image = reshape(x, {x.size(0), channels, 1, x.sizes().slice(2, x.dim()).product()});
    return reshape(batch_norm(image, running_mean, running_var, weight, bias, options), x.sizes());
  }

  const BatchOrder order(x);
  const Tensor out = order.empty_like(x);
  const Tensor mean = Tensor::empty({channels}, x.dtype(), x.device()), rstd = empty_like(mean);
  if (x.numel()) {
    const bool updates = options.training && running_mean;
    if (updates) begin_write(op, running_mean), begin_write(op, running_var);
    const Tensor means = as_contiguous(running_mean), variances = as_contiguous(running_var);
    const Tensor scale = as_contiguous(weight), shift = as_contiguous(bias), rows = order.read(x);
    launch(op, x,
           BatchNorm{x.numel() / channels, channels, order.plane, options.training, options.relu, options.momentum,
                     options.eps, rows.data(), data_or_null(scale), data_or_null(shift), data_or_null(means),
                     data_or_null(variances), mean.data(), rstd.data(), physical(out).data()});
    if (updates && !means.is(running_mean)) copy_values(running_mean, means);
    if (updates && !variances.is(running_var)) copy_values(running_var, variances);
  }
  return record(
      op, out, {x, weight, bias}, {x, weight, options.relu ? bias : Tensor(), mean, rstd},
      [training = options.training, relu = options.relu](Backward& b) { batch_norm_gradient(b, training, relu); });
}

Tensor layer_norm(const Tensor& x, const Dims& normalized, const Tensor& weight, const Tensor& bias, double eps) {
  const char* op = "layer_norm";
  check_real_operands(op, x, {weight, bias});
  check_last_axes(op, x, normalized, {weight, bias});
  return normalise_rows({op, normalized.product(), eps}, x, weight, bias);
}

Tensor rms_norm(const Tensor& x, const Dims& normalized, const Tensor& weight, std::optional<double> eps) {
  const char* op = "rms_norm";
  check_real_operands(op, x);
  check_last_axes(op, x, normalized, {weight});
  if (weight && weight.dtype() != x.dtype()) return rms_norm(x, normalized, {}, eps) * weight;
  if (weight) check_same_device(op, x, weight);
  const double smallest = x.dtype() == DType::Float64 ? 0x1p-52 : 0x1p-23;
  return normalise_rows({op, normalized.product(), eps.value_or(smallest), false}, x, weight, {});
}

Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& weight, const Tensor& bias, double eps) {
  const char* op = "group_norm";
  check_channels(op, x, {weight, bias});
  PYDL_CHECK(Value, groups >= 1, op, ": num_groups must be at least 1, not ", groups);
  PYDL_CHECK(Value, x.size(1) % groups == 0, op, ": the channels of ", x.sizes(), " do not divide into ", groups,
             " groups");
  const int64_t plane = x.sizes().slice(2, x.dim()).product(), columns = x.size(1) / groups * plane;
  if (x.device().is_cpu() && plane > 1 && (weight || bias))
    return normalise_rows({op, columns, eps, true, groups, plane}, x, weight, bias);
  const Tensor unit = normalise_rows({op, columns, eps}, x, {}, {});
  if (!weight && !bias) return unit;
  // With a mean of 0 and a variance of 1, this scales and shifts each channel in one pass, as does its gradient.
  const Tensor nothing = zeros({x.size(1)}, x);
  return batch_norm(unit, nothing, nothing, weight, bias, {false, 0, 1, false});
}

}  // namespace pydl
