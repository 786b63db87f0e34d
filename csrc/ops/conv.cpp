#include "ops/conv.h"

#include "kernels/conv.h"
#include "ops/copy.h"
#include "ops/elementwise.h"
#include "ops/launch.h"
#include "ops/layout.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "ops/view.h"
#include "ops/window.h"

namespace pydl {
namespace {

// The CPU's kernels rearrange a row-major image in cache as they go, except where it would be read or written once for
// each phase of a stride.
bool takes_planes(const ConvShape& shape, bool transposed, const Tensor& image) {
  return image.device().is_cpu() && (!transposed || shape.rows.stride * shape.columns.stride == 1);
}

bool is_planar(const Tensor& x) { return physical(x).is_contiguous() && !is_channels_last(physical(x)); }

// The same values, in a layout that the kernels take. An image that two of them read is rearranged once.
Tensor as_image(const ConvShape& shape, bool transposed, const Tensor& x) {
  const bool fits = is_channels_last(physical(x)) || (is_planar(x) && takes_planes(shape, transposed, x));
  return fits ? x : copy_(empty_image(x.sizes(), x.dtype(), x), x);
}

// An image as one kernel reads it.
struct Operand {
  Operand(const ConvShape& shape, bool transposed, const Tensor& x)
      : planar(is_planar(x) && takes_planes(shape, transposed, x)),
        values(planar ? physical(x) : as_channels_last(x)) {}

  bool planar;
  Tensor values;
};

// The three kernels are the three faces of one trilinear form in x, the weight and y. The gradients of each are
// the other two, so they can be differentiated any number of times. If `y_sums` is defined, it gets the sums of y.
Tensor weight_from(const char* op, const ConvShape& shape, const Tensor& x, const Tensor& y, const Tensor& y_sums = {});

// y from x, or if `transposed` x from y. The result is channels-last, unless its reader `wants_planes` and the kernel
// can write them.
Tensor image_from(const char* op, const ConvShape& shape, bool transposed, const Tensor& input, const Tensor& weight,
                  const Tensor& bias, bool wants_planes = false) {
  const Dims sizes = transposed ? Dims{shape.batch, shape.in_channels, shape.rows.input, shape.columns.input}
                                : Dims{shape.batch, shape.out_channels, shape.rows.output, shape.columns.output};
  const bool planar = wants_planes && takes_planes(shape, transposed, input);
  const Tensor out =
      planar ? Tensor::empty(sizes, input.dtype(), input.device()) : empty_image(sizes, input.dtype(), input);
  if (out.numel()) {
    const Tensor filters = as_contiguous(weight), offsets = as_contiguous(bias), to = physical(out);
    const Operand from(shape, transposed, input);
    const void *source = from.values.data(), *shift = data_or_null(offsets);
    if (transposed)
      launch(op, out, ConvBackwardInput{shape, source, filters.data(), shift, to.data(), {planar, from.planar}});
    else
      launch(op, out, ConvForward{shape, source, filters.data(), shift, to.data(), {from.planar, planar}});
  }
  return record(op, out, {input, weight, bias},
                {requires_grad(weight) ? input : Tensor(), requires_grad(input) ? weight : Tensor()},
                [op, shape, transposed, planar_input = is_planar(input)](Backward& b) {
                  const Tensor grad = as_image(shape, !transposed && b.needs(0), b.grad);
                  // The CPU sums the gradient while it is in cache, except in a plain matrix product.
                  const bool fused = b.needs(1) && b.needs(2) && !transposed && !grad_enabled() && shape.batch &&
                                     grad.device().is_cpu() && (planar_input || !shape.is_pointwise());
                  const Tensor sums =
                      fused ? Tensor::empty({shape.out_channels}, grad.dtype(), grad.device()) : Tensor();
                  if (b.needs(1))
                    b.give(1, transposed ? weight_from(op, shape, grad, b.saved(0))
                                         : weight_from(op, shape, b.saved(0), grad, sums));
                  if (b.needs(2)) b.give(2, fused ? sums : sum(grad, Dims{0, 2, 3}));
                  if (b.needs(0)) b.give(0, image_from(op, shape, !transposed, grad, b.saved(1), {}, planar_input));
                });
}

Tensor weight_from(const char* op, const ConvShape& shape, const Tensor& x, const Tensor& y, const Tensor& y_sums) {
  const Dims sizes{shape.out_channels, shape.in_channels / shape.groups, shape.rows.kernel, shape.columns.kernel};
  const Tensor out = shape.batch ? Tensor::empty(sizes, x.dtype(), x.device()) : zeros(sizes, x);
  if (shape.batch) {
    const Operand inputs(shape, false, x), outputs(shape, false, y);
    launch(op, out,
           ConvBackwardWeight{shape,
                              inputs.values.data(),
                              outputs.values.data(),
                              out.data(),
                              data_or_null(y_sums),
                              {inputs.planar, outputs.planar}});
  }
  return record(op, out, {x, y}, {x, y}, [op, shape](Backward& b) {
    if (b.needs(0)) b.give(0, image_from(op, shape, true, b.saved(1), b.grad, {}));
    if (b.needs(1)) b.give(1, image_from(op, shape, false, b.saved(0), b.grad, {}));
  });
}

// A 1x1 convolution of a row-major image is a product with each image's planes, which needs no rearranging. The CPU's
// kernels are quicker for many channels, unless those leave more of a vector's 16 lanes idle than a plane does.
bool suits_matmul(const ConvShape& shape, const Tensor& x) {
  const int64_t plane = x.size(2) * x.size(3), outputs = shape.out_channels;
  const auto padding = [](int64_t size) { return static_cast<double>(round_up(size, 16)) / size; };
  if (!shape.is_pointwise() || !is_planar(x) || plane < greater(shape.in_channels, outputs) / 8 + 64) return false;
  return !x.device().is_cpu() || lesser(shape.in_channels, outputs) < 32 || padding(outputs) > padding(plane) + 0.04;
}

Tensor mix_planes(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  Tensor mixing = flatten(weight, 1, 3);
  // The layout of the weights decides whether their gradient transposes x or the result, so make it the smaller.
  if (weight.size(1) > weight.size(0)) mixing = transpose(contiguous(transpose(mixing, 0, 1)), 0, 1);
  const Tensor planes = matmul(mixing, flatten(x, 2, 3));
  if (bias) map_(MapOp::Add, planes, unsqueeze(bias, 1), 1);
  return view(planes, x.sizes().with(1, weight.size(0)));
}

// The checked arguments of either op, with 1-D and unbatched inputs seen as (N, C, H, W).
struct Call {
  Call(const char* op, bool transposed, const Tensor& input, const Tensor& filters, const Tensor& bias,
       const ConvOptions& options)
      : op(op), axes(options.axes), batched(input.dim() == axes + 2), x(input), weight(filters) {
    const char* layout = axes == 2 ? "(N, C, H, W)" : "(N, C, L)";
    const int64_t groups = options.groups;
    check_real_operands(op, x, {weight, bias});
    PYDL_CHECK(Value, batched || x.dim() == axes + 1, op, ": expected an input of shape ", layout,
               ", or without N, got ", x.sizes());
    PYDL_CHECK(Value, weight.dim() == axes + 2 && weight.numel() > 0, op, ": weight must have ", axes + 2,
               " axes of positive size, got shape ", weight.sizes());
    PYDL_CHECK(Value, groups > 0 && weight.size(0) % groups == 0, op, ": groups must be positive and divide ",
               weight.size(0), ", the first size of weight ", weight.sizes(), "; got ", groups);
    const int64_t needed = transposed ? weight.size(0) : weight.size(1) * groups, found = x.size(batched);
    PYDL_CHECK(Value, found == needed, op, ": weight ", weight.sizes(), " needs ", needed, " input channels, but x ",
               x.sizes(), " has ", found, " on axis ", int{batched}, ". pydl expects ", layout,
               x.dim() == 4 && x.size(3) == needed ? "; x looks channels-last, so pass x.permute(0, 3, 1, 2)" : "");
    check_vector(op, "bias", bias, transposed ? weight.size(1) * groups : weight.size(0));
    if (!batched) x = unsqueeze(x, 0);
    if (axes == 1) x = unsqueeze(x, 2), weight = unsqueeze(weight, 2);
    const Dims stride = spatial_pair(op, "stride", options.stride, axes, 1, 1);
    const Dims padding = spatial_pair(op, "padding", options.padding, axes, 0, 0);
    const Dims dilation = spatial_pair(op, "dilation", options.dilation, axes, 1, 1);
    const auto window = [&](int i) { return Window{0, 0, weight.size(2 + i), stride[i], padding[i], dilation[i]}; };
    shape = {x.size(0), weight.size(1) * groups, weight.size(0), groups, window(0), window(1)};
  }

  Window& window(int i) { return i ? shape.columns : shape.rows; }

  // Dropping an axis needs row-major values, if that is what the result shows.
  Tensor run(bool transposed, const Tensor& bias) const {
    const bool wants_planes = (axes == 1 || !batched) && x.is_contiguous();
    return finish(image_from(op, shape, transposed, as_image(shape, transposed, x), weight, bias, wants_planes));
  }

  Tensor finish(Tensor out) const {
    if (axes == 1) out = squeeze(out, Dims{2});
    return batched ? out : squeeze(out, Dims{0});
  }

  const char* op;
  int axes;
  bool batched;
  Tensor x, weight;
  ConvShape shape;
};

}  // namespace

Tensor conv(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
  Call call(options.axes == 2 ? "conv2d" : "conv1d", false, x, weight, bias, options);
  for (int i = 0; i < 2; ++i) {
    Window& window = call.window(i);
    window.input = call.x.size(2 + i);
    if (options.same) {
      PYDL_CHECK(Value, window.stride == 1, call.op, ": padding=\"same\" needs stride 1, got ", window.stride);
      PYDL_CHECK(Value, window.input > 0, call.op, ": the input of shape ", x.sizes(), " has no pixels");
      // If the span is even, the last windows reach one further past the end.
      window.padding = (window.span() - 1) / 2;
      window.output = window.input;
    } else {
      window = slide(call.op, x.sizes(), window);
    }
  }
  if (suits_matmul(call.shape, call.x)) return call.finish(mix_planes(call.x, call.weight, bias));
  return call.run(false, bias);
}

Tensor conv_transpose(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options,
                      const Dims& output_padding) {
  Call call(options.axes == 2 ? "conv_transpose2d" : "conv_transpose1d", true, x, weight, bias, options);
  const Dims extra = spatial_pair(call.op, "output_padding", output_padding, options.axes, 0, 0);
  for (int i = 0; i < 2; ++i) {
    Window& window = call.window(i);
    PYDL_CHECK(Value, extra[i] < greater(window.stride, window.dilation), call.op, ": output_padding ", extra[i],
               " must be smaller than the stride or the dilation");
    window.output = call.x.size(2 + i);
    window.input = (window.output - 1) * window.stride - 2 * window.padding + window.span() + extra[i];
    PYDL_CHECK(Value, window.output > 0 && window.input > 0, call.op, ": an input of shape ", x.sizes(),
               " leaves no output with padding ", window.padding);
  }
  return call.run(true, bias);
}

}  // namespace pydl
