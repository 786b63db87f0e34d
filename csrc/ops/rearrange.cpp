#include "ops/rearrange.h"

#include "ops/arrange.h"
#include "ops/copy.h"
#include "ops/copy_batch.h"
#include "ops/strided.h"
#include "ops/view.h"

namespace pydl {
namespace {

void copy_box(const char* op, const Dims& box, const Tensor& to, const Dims& to_strides, const Tensor& from,
              const Dims& from_strides) {
  LoopBuilder loop(box);
  launch(op, to, Copy{to.dtype(), to.dtype(), loop.add(to.data(), to_strides).add(from.data(), from_strides).finish()});
}

// `values` with the `count` from `first` on replaced.
Dims spliced(const Dims& values, int first, int count, const Dims& replacement) {
  Dims result = values.slice(0, first);
  result.append(replacement);
  result.append(values.slice(first + count, values.size()));
  return result;
}

// Moves r x r channels into as many pixels if `widens`, or else back. `last` are the result's last three sizes.
Tensor shuffle_pixels(const char* op, const Tensor& x, int64_t r, bool widens, const Dims& last) {
  const int c = x.dim() - 3;
  const Tensor out = empty_as(spliced(x.sizes(), c, 3, last), x.dtype(), x), to = physical(out), from = physical(x);
  if (out.numel()) {
    const Tensor &deep = widens ? from : to, &wide = widens ? to : from;
    const Dims box = spliced(deep.sizes(), c, 1, {wide.size(c), r, r});
    const Dims deep_strides =
        spliced(deep.strides(), c, 1, {r * r * deep.stride(c), r * deep.stride(c), deep.stride(c)});
    Dims wide_strides = wide.strides();
    wide_strides.append({r * wide.stride(-2), r * wide.stride(-1)});
    copy_box(op, box, to, widens ? wide_strides : deep_strides, from, widens ? deep_strides : wide_strides);
  }
  return record(op, out, {x}, {},
                [r, widens](Backward& b) { b.give(0, (widens ? pixel_unshuffle : pixel_shuffle)(b.grad, r)); });
}

// Where the windows of a contiguous, padded image of `sizes` lie: (..., C, kh, kw, rows, columns).
Geometry windows_of(const char* op, const Dims& sizes, const PatchOptions& options) {
  const int h = sizes.size() - 2;
  Geometry windows{sizes, contiguous_strides(sizes), 0};
  const Dims span{(options.kernel[0] - 1) * options.dilation[0] + 1, (options.kernel[1] - 1) * options.dilation[1] + 1};
  PYDL_CHECK(Value, span[0] <= sizes[h] && span[1] <= sizes[h + 1], op, ": a window of ", span,
             " does not fit the padded image, ", sizes.slice(h, h + 2));
  for (int i = 0; i < 2; ++i) {
    const int64_t count = (sizes[h + i] - span[i]) / options.stride[i] + 1;
    windows.sizes.push_back(count);
    windows.strides.push_back(windows.strides[h + i] * (count > 1 ? options.stride[i] : 1));
    windows.sizes[h + i] = options.kernel[i];
    if (options.kernel[i] > 1) windows.strides[h + i] *= options.dilation[i];
  }
  checked_numel(windows.sizes);
  return windows;
}

}  // namespace

Tensor pixel_shuffle(const Tensor& x, int64_t r) {
  PYDL_CHECK(Value, x.dim() >= 3 && x.size(-3) % (r * r) == 0, "pixel_shuffle: input must be (..., C * ", r * r,
             ", H, W), not ", x.sizes());
  return shuffle_pixels("pixel_shuffle", x, r, true,
                        {x.size(-3) / (r * r), checked_numel({x.size(-2), r}), checked_numel({x.size(-1), r})});
}

Tensor pixel_unshuffle(const Tensor& x, int64_t r) {
  PYDL_CHECK(Value, x.dim() >= 3 && x.size(-2) % r == 0 && x.size(-1) % r == 0,
             "pixel_unshuffle: input must be (..., C, H * ", r, ", W * ", r, "), not ", x.sizes());
  return shuffle_pixels("pixel_unshuffle", x, r, false,
                        {checked_numel({x.size(-3), r, r}), x.size(-2) / r, x.size(-1) / r});
}

Tensor channel_shuffle(const Tensor& x, int64_t groups) {
  const char* op = "channel_shuffle";
  PYDL_CHECK(Value, x.dim() >= 3, op, ": input must be (N, C, ...) with 3 or more axes, not ", x.sizes());
  PYDL_CHECK(Value, x.size(1) % groups == 0, op, ": ", x.size(1), " channels do not divide into ", groups, " groups");
  const int64_t members = greater(x.size(1) / groups, 1);
  const Tensor out = empty_as(x.sizes(), x.dtype(), x), to = physical(out), from = physical(x);
  if (out.numel())
    copy_box(op, spliced(x.sizes(), 1, 1, {members, groups}), to,
             spliced(to.strides(), 1, 1, {groups * to.stride(1), to.stride(1)}), from,
             spliced(from.strides(), 1, 1, {from.stride(1), members * from.stride(1)}));
  return record(op, out, {x}, {}, [members](Backward& b) { b.give(0, channel_shuffle(b.grad, members)); });
}

Tensor unfold_patches(const Tensor& x, const PatchOptions& options) {
  PYDL_CHECK(Value, x.dim() == 3 || x.dim() == 4, "unfold: input must have 3 or 4 axes, but has shape ", x.sizes());
  const int64_t top = options.padding[0], left = options.padding[1], amounts[] = {left, left, top, top};
  const Tensor image = contiguous(top || left ? pad(x, amounts, Border::Constant, 0) : x);
  const Geometry windows = windows_of("unfold", image.sizes(), options);
  const int c = x.dim() - 3;
  const Dims sizes =
      spliced(x.sizes(), c, 3, {windows.sizes.slice(c, c + 3).product(), windows.sizes.slice(c + 3, c + 5).product()});
  const Tensor out = Tensor::empty(sizes, x.dtype(), x.device());
  if (out.numel()) copy_box("unfold", windows.sizes, out, contiguous_strides(windows.sizes), image, windows.strides);
  return record("unfold", out, {image}, {}, [windows](Backward& b) {
    const Dims& sizes = b.input_sizes(0);
    b.give(0, view(spread(reshape(b.grad, windows.sizes), windows, sizes.product()), sizes));
  });
}

Tensor fold_patches(const Tensor& x, const Dims& size, const PatchOptions& options) {
  PYDL_CHECK(Value, x.dim() == 2 || x.dim() == 3, "fold: input must have 2 or 3 axes, but has shape ", x.sizes());
  const int64_t taps = options.kernel.product(), top = options.padding[0], left = options.padding[1];
  const Dims padded = spliced(x.sizes(), x.dim() - 2, 2, {x.size(-2) / taps, size[0] + 2 * top, size[1] + 2 * left});
  const int64_t length = checked_numel(padded);
  const Geometry windows = windows_of("fold", padded, options);
  const int64_t count = windows.sizes.back() * windows.sizes[windows.sizes.size() - 2];
  PYDL_CHECK(Value, x.size(-2) % taps == 0 && x.size(-1) == count, "fold: input must be (N, C * ", taps, ", ", count,
             ") here, not ", x.sizes());
  const Tensor image = view(spread(reshape(x, windows.sizes), windows, length), padded);
  return top || left ? clone(narrow(narrow(image, -2, top, size[0]), -1, left, size[1]), MemoryFormat::Contiguous)
                     : image;
}

}  // namespace pydl
