#include "ops/conv3d.h"

#include <array>

#include "ops/arrange.h"
#include "ops/copy.h"
#include "ops/launch.h"
#include "ops/view.h"
#include "ops/window.h"

namespace pydl {
namespace {

// Channels-last images (N * depth.output, groups * depth.kernel * C / groups, H, W): the slices under each window.
// With slices before channels in memory, a window is one matrix, and a single transposition makes its image.
Tensor stacked_slices(const Tensor& x, const Window& depth, int64_t groups) {
  const int64_t batch = x.size(0), channels = x.size(1), height = x.size(3), width = x.size(4);
  const Tensor planes = reshape(x, {batch, groups, channels / groups, depth.input, height * width});
  Tensor slices = transpose(planes, 2, 3);
  const int64_t after = greater(0, depth.position(depth.output - 1, depth.kernel - 1) + 1 - depth.input);
  if (depth.padding || after)
    slices = pad(slices, std::array<int64_t, 6>{0, 0, 0, 0, depth.padding, after}, Border::Constant, 0);
  Tensor windows = unfold(contiguous(slices), 2, depth.span(), depth.stride);
  if (depth.dilation > 1) windows = slice(windows, 5, 0, depth.kernel, depth.dilation);
  const Tensor pixels = contiguous(permute(windows, {0, 2, 4, 1, 5, 3}));
  return permute(view(pixels, {batch * depth.output, height, width, depth.kernel * channels}), {0, 3, 1, 2});
}

}  // namespace

Tensor conv3d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
  const char* op = "conv3d";
  check_real_operands(op, x, {weight, bias});
  PYDL_CHECK(Value, x.dim() == 4 || x.dim() == 5, op, ": input must have 4 or 5 axes, but has shape ", x.sizes());
  if (x.dim() == 4) return squeeze(conv3d(unsqueeze(x, 0), weight, bias, options), Dims{0});
  const int64_t groups = options.groups;
  PYDL_CHECK(Value,
             weight.dim() == 5 && weight.numel() > 0 && groups > 0 && weight.size(0) % groups == 0 &&
                 weight.size(1) * groups == x.size(1),
             op, ": weight ", weight.sizes(), " in ", groups, " groups does not fit input ", x.sizes());
  check_vector(op, "bias", bias, weight.size(0));
  const Dims stride = spatial_sizes(op, "stride", options.stride, 3, 1, 1);
  const Dims padding = spatial_sizes(op, "padding", options.padding, 3, 0, 0);
  const Dims dilation = spatial_sizes(op, "dilation", options.dilation, 3, 1, 1);
  const auto window = [&](int i) {
    Window w{x.size(2 + i), 0, weight.size(2 + i), stride[i], padding[i], dilation[i]};
    if (!options.same) return slide(op, x.sizes(), w);
    PYDL_CHECK(Value, w.stride == 1, op, ": padding=\"same\" needs stride 1, got ", options.stride);
    PYDL_CHECK(Value, w.input > 0, op, ": the input of shape ", x.sizes(), " has no pixels");
    w.padding = (w.span() - 1) / 2, w.output = w.input;
    return w;
  };
  const Window depth = window(0), rows = window(1), columns = window(2);

  const Tensor out = conv(stacked_slices(x, depth, groups), flatten(transpose(weight, 1, 2), 1, 2), bias,
                          {2, stride.slice(1, 3), padding.slice(1, 3), dilation.slice(1, 3), groups, options.same});
  const Dims channels_last{x.size(0), depth.output, rows.output, columns.output, weight.size(0)};
  return contiguous(permute(reshape(permute(out, {0, 2, 3, 1}), channels_last), {0, 4, 1, 2, 3}));
}

}  // namespace pydl
