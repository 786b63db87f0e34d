// The layers' ops, with the signatures of torch.nn.functional.
#include "ops/conv3d.h"
#include "ops/elementwise.h"
#include "ops/index.h"
#include "ops/launch.h"
#include "ops/matmul.h"
#include "ops/norm.h"
#include "ops/pool.h"
#include "ops/random.h"
#include "ops/softmax.h"
#include "python/bind.h"

namespace pydl::python {
namespace {

using Maybe = const OptionalTensor&;
using Sizes = const Dims&;

// The position of `name` among `choices`.
int choose(const char* argument, std::string_view name, std::initializer_list<std::string_view> choices) {
  const auto* found = std::find(choices.begin(), choices.end(), name);
  if (found != choices.end()) return static_cast<int>(found - choices.begin());
  std::string listed;
  for (const std::string_view choice : choices) listed.append(listed.empty() ? "" : ", ").append(choice);
  fail(ErrorKind::Value, argument, " must be one of ", listed, "; got \"", name, "\"");
}

// pybind11 copies a function's name.
std::string with_axes(const char* name, int axes) { return name + std::to_string(axes) + "d"; }

void bind_conv(py::module_& nn, int axes) {
  function(
      nn, with_axes("conv", axes).c_str(),
      [axes](In x, In weight, Maybe bias, Sizes stride, const std::variant<Dims, std::string_view>& padding,
             Sizes dilation, int64_t groups) {
        const Dims* amount = std::get_if<Dims>(&padding);
        const bool same = !amount && choose("padding", std::get<1>(padding), {"valid", "same"});
        const ConvOptions options{axes, stride, amount ? *amount : Dims{0}, dilation, groups, same};
        return axes == 3 ? conv3d(x, weight, bias, options) : conv(x, weight, bias, options);
      },
      "input"_a, "weight"_a, "bias"_a = py::none(), "stride"_a = 1, "padding"_a = 0, "dilation"_a = 1, "groups"_a = 1,
      "Convolves (N, C, ...) or (C, ...) with weight (out_channels, C / groups, *kernel_size).");
  if (axes == 3) return;
  function(
      nn, with_axes("conv_transpose", axes).c_str(),
      [axes](In x, In weight, Maybe bias, Sizes stride, Sizes padding, Sizes output_padding, int64_t groups,
             Sizes dilation) {
        return conv_transpose(x, weight, bias, {axes, stride, padding, dilation, groups}, output_padding);
      },
      "input"_a, "weight"_a, "bias"_a = py::none(), "stride"_a = 1, "padding"_a = 0, "output_padding"_a = 0,
      "groups"_a = 1, "dilation"_a = 1);
}

py::object pooled(const Indexed& out) {
  return out.indices ? py::object(py::make_tuple(out.values, out.indices)) : wrap(out.values);
}

using OutputSize = std::variant<int64_t, PoolSize>;

PoolSize pool_size(const OutputSize& size) {
  const int64_t* side = std::get_if<int64_t>(&size);
  return side ? PoolSize{*side} : std::get<PoolSize>(size);
}

void bind_pools(py::module_& nn, int axes) {
  using Stride = const std::optional<Dims>&;
  function(
      nn, with_axes("max_pool", axes).c_str(),
      [axes](In x, Sizes kernel, Stride stride, Sizes padding, Sizes dilation, bool ceil_mode, bool with_indices) {
        return pooled(max_pool(x, {axes, kernel, stride.value_or(Dims{}), padding, dilation, ceil_mode}, with_indices));
      },
      "input"_a, "kernel_size"_a, "stride"_a = py::none(), "padding"_a = 0, "dilation"_a = 1, "ceil_mode"_a = false,
      "return_indices"_a = false, "The largest value of each window of (N, C, ...) or (C, ...).");
  function(
      nn, with_axes("avg_pool", axes).c_str(),
      [axes](In x, Sizes kernel, Stride stride, Sizes padding, bool ceil_mode, bool count_padding,
             std::optional<int64_t> divisor) {
        return avg_pool(x, {axes, kernel, stride.value_or(Dims{}), padding, {1}, ceil_mode}, count_padding, divisor);
      },
      "input"_a, "kernel_size"_a, "stride"_a = py::none(), "padding"_a = 0, "ceil_mode"_a = false,
      "count_include_pad"_a = true, "divisor_override"_a = py::none(),
      "The mean of each window of (N, C, ...) or (C, ...), or its sum over `divisor_override`.");
  function(
      nn, with_axes("adaptive_avg_pool", axes).c_str(),
      [axes](In x, const OutputSize& size) { return adaptive_avg_pool(x, axes, pool_size(size)); }, "input"_a,
      "output_size"_a, "Averages (N, C, ...) or (C, ...) down to `output_size`. A size of None keeps the input's.");
  if (axes == 3) return;
  function(
      nn, with_axes("adaptive_max_pool", axes).c_str(),
      [axes](In x, const OutputSize& size, bool with_indices) {
        return pooled(adaptive_max_pool(x, axes, pool_size(size), with_indices));
      },
      "input"_a, "output_size"_a, "return_indices"_a = false);
  function(
      nn, with_axes("max_unpool", axes).c_str(),
      [axes](In x, In indices, Sizes kernel, Stride stride, Sizes padding, const std::optional<Dims>& size) {
        return max_unpool(x, indices, {axes, kernel, stride.value_or(Dims{}), padding, {1}, false}, size);
      },
      "input"_a, "indices"_a, "kernel_size"_a, "stride"_a = py::none(), "padding"_a = 0, "output_size"_a = py::none(),
      "Puts the results of max pooling back where they were, among zeros.\n\n"
      "Pass the shape of what was pooled as `output_size` if the windows did not cover it exactly.");
}

void bind_norms(py::module_& nn) {
  for (const bool relu : {false, true})
    function(
        nn, relu ? "batch_norm_relu" : "batch_norm",
        [relu](In x, Maybe mean, Maybe var, Maybe weight, Maybe bias, bool training, double momentum, double eps) {
          return batch_norm(x, mean, var, weight, bias, {training, momentum, eps, relu});
        },
        "input"_a, "running_mean"_a, "running_var"_a, "weight"_a = py::none(), "bias"_a = py::none(),
        "training"_a = false, "momentum"_a = 0.1, "eps"_a = 1e-5);
  function(
      nn, "layer_norm",
      [](In x, Sizes shape, Maybe weight, Maybe bias, double eps) { return layer_norm(x, shape, weight, bias, eps); },
      "input"_a, "normalized_shape"_a, "weight"_a = py::none(), "bias"_a = py::none(), "eps"_a = 1e-5);
  function(
      nn, "rms_norm",
      [](In x, Sizes shape, Maybe weight, std::optional<double> eps) { return rms_norm(x, shape, weight, eps); },
      "input"_a, "normalized_shape"_a, "weight"_a = py::none(), "eps"_a = py::none(),
      "Divides the last axes of (..., *normalized_shape) by their root mean square. `eps` defaults to the dtype's.");
  function(
      nn, "group_norm",
      [](In x, int64_t groups, Maybe weight, Maybe bias, double eps) {
        return group_norm(x, groups, weight, bias, eps);
      },
      "input"_a, "num_groups"_a, "weight"_a = py::none(), "bias"_a = py::none(), "eps"_a = 1e-5,
      "Normalises each group of channels of each sample of (N, C, ...). `weight` and `bias` are (C,).");
}

Tensor activate(MapOp op, In x, bool in_place, double p = 0) {
  return in_place ? map_(op, x, {}, p) : map(op, x, {}, p);
}

void bind_activations(py::module_& nn) {
  using enum MapOp;
  function(nn, "relu", [](In x, bool in_place) { return activate(Relu, x, in_place); }, "input"_a, "inplace"_a = false);
  function(nn, "silu", [](In x, bool in_place) { return activate(Silu, x, in_place); }, "input"_a, "inplace"_a = false);
  function(
      nn, "leaky_relu", [](In x, double slope, bool in_place) { return activate(LeakyRelu, x, in_place, slope); },
      "input"_a, "negative_slope"_a = 0.01, "inplace"_a = false);
  function(
      nn, "elu", [](In x, double alpha, bool in_place) { return activate(Elu, x, in_place, alpha); }, "input"_a,
      "alpha"_a = 1.0, "inplace"_a = false);
  function(
      nn, "gelu",
      [](In x, std::string_view form) {
        return map(choose("approximate", form, {"none", "tanh"}) ? GeluTanh : Gelu, x);
      },
      "input"_a, "approximate"_a = "none");
  function(
      nn, "softplus", [](In x, double beta, double threshold) { return map(Softplus, x, {}, beta, threshold); },
      "input"_a, "beta"_a = 1.0, "threshold"_a = 20.0);
  function(nn, "logsigmoid", [](In x) { return map(LogSigmoid, x); }, "input"_a);
  function(
      nn, "dropout",
      [](In x, double p, bool training, bool in_place) {
        const Tensor out = dropout(x, p, training);
        return in_place && !out.is(x) ? copy_(x, out) : out;
      },
      "input"_a, "p"_a = 0.5, "training"_a = true, "inplace"_a = false);
}

}  // namespace

void bind_nn(py::module_& module) {
  py::module_ nn = module.def_submodule("nn", "The ops of pydl.nn.functional that have kernels of their own.");
  nn.attr("__all__") = py::list();
  function(
      nn, "linear", [](In x, In weight, Maybe bias) { return linear(x, weight, bias); }, "input"_a, "weight"_a,
      "bias"_a = py::none());
  for (const int axes : {1, 2, 3}) bind_conv(nn, axes), bind_pools(nn, axes);
  bind_norms(nn);
  bind_activations(nn);
  function(nn, "embedding", embedding, "input"_a, "weight"_a, "padding_idx"_a = py::none());
  function(
      nn, "cross_entropy",
      [](In logits, In targets, Maybe weight, int64_t ignore_index, std::string_view reduction, double smoothing) {
        return cross_entropy(logits, targets, weight, ignore_index,
                             static_cast<Reduction>(choose("reduction", reduction, {"none", "mean", "sum"})),
                             smoothing);
      },
      "input"_a, "target"_a, "weight"_a = py::none(), "ignore_index"_a = -100, "reduction"_a = "mean",
      "label_smoothing"_a = 0.0);
}

}  // namespace pydl::python
