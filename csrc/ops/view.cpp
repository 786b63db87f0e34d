#include "ops/view.h"

#include "ops/copy.h"
#include "ops/launch.h"
#include "ops/strided.h"

namespace pydl {
namespace {

// A view that holds each element of `x` once, in the same order.
Tensor reshaped(const char* op, const Tensor& x, const Dims& sizes, const Dims& strides) {
  return record(op, view_of(x, {sizes, strides, x.offset()}), {x}, {},
                [](Backward& b) { b.give(0, reshape(b.grad, b.input_sizes(0))); });
}

// A view of the part of `x` that `pick` chooses from any geometry of its sizes.
template <class Pick>
Tensor part_of(const char* op, const Tensor& x, Pick pick) {
  return record(op, view_of(x, pick(geometry_of(x))), {x}, {}, [pick](Backward& b) {
    const Dims& sizes = b.input_sizes(0);
    b.give(0, view(spread(b.grad, pick(Geometry{sizes, contiguous_strides(sizes), 0}), sizes.product()), sizes));
  });
}

Dims infer_size(const char* op, const Tensor& x, const Dims& requested) {
  const int64_t* unknown = std::find(requested.begin(), requested.end(), -1);
  const bool infers = unknown != requested.end();
  Dims sizes = infers ? requested.with(unknown - requested.begin(), 1) : requested;
  PYDL_CHECK(Value, std::all_of(sizes.begin(), sizes.end(), [](int64_t size) { return size >= 0; }), op, ": shape ",
             requested, " is invalid; one size may be -1, and no other negative");
  const int64_t known = checked_numel(sizes);
  PYDL_CHECK(Value, infers ? known > 0 && x.numel() % known == 0 : known == x.numel(), op, ": shape ", requested,
             " is invalid for a tensor of shape ", x.sizes(), ", which has ", x.numel(), " elements");
  if (infers) sizes[unknown - requested.begin()] = x.numel() / known;
  return sizes;
}

// Strides under which `x` has `sizes`. New axes are carved, innermost first, from runs of evenly spaced elements.
std::optional<Dims> view_strides(const Tensor& x, const Dims& sizes) {
  if (x.is_contiguous()) return contiguous_strides(sizes);
  Dims strides = sizes;
  int old = x.dim() - 1;
  int64_t left = 1, step = 1;
  for (int d = sizes.size() - 1; d >= 0; --d) {
    for (; left % sizes[d] != 0; --old) {
      if (x.size(old) == 1) continue;
      if (left == 1) step = x.stride(old);
      if (x.stride(old) != step * left) return std::nullopt;
      left *= x.size(old);
    }
    strides[d] = step;
    step *= sizes[d];
    left /= sizes[d];
  }
  return strides;
}

int existing_axis(const char* op, const Tensor& x, int64_t axis) {
  PYDL_CHECK(Index, x.dim() > 0, op, ": the tensor has no axes");
  return wrap_axis(op, axis, x.dim());
}

Geometry sliced(Geometry g, int axis, int64_t start, int64_t count, int64_t step) {
  g.offset += start * g.strides[axis];
  g.sizes[axis] = count;
  if (count > 1) g.strides[axis] *= step;
  return g;
}

Geometry without(Geometry g, int axis) {
  g.sizes.erase(axis);
  g.strides.erase(axis);
  return g;
}

std::vector<Tensor> parts_of(const char* op, const Tensor& x, int axis, const std::vector<int64_t>& lengths,
                             bool drop_axis) {
  std::vector<Tensor> parts;
  parts.reserve(lengths.size());
  int64_t start = 0;
  for (const int64_t length : lengths) {
    const Geometry part = sliced(geometry_of(x), axis, start, length, 1);
    parts.push_back(view_of(x, drop_axis ? without(part, axis) : part));
    start += length;
  }
  if (!tracks({&x, 1})) return parts;
  const Ref<Node> node = make_node(op, {&x, 1}, [axis, drop_axis](Backward& b) {
    std::vector<Tensor> grads = b.grads;
    const TensorSpec& spec = b.node.outputs[0];
    const Tensor zero = full({}, 0, spec.dtype, spec.device);
    for (size_t i = 0; i < grads.size(); ++i)
      if (!grads[i]) grads[i] = expand(zero, b.node.outputs[i].sizes);
    b.give(0, drop_axis ? stack(grads, axis) : cat(grads, axis));
  });
  for (const Tensor& part : parts) history_of(part).edge = {node, node->add_output(part)};
  return parts;
}

}  // namespace

AxisSet axis_set(const char* op, const Dims& axes, int ndim) {
  AxisSet set;
  for (const int64_t axis : axes) {
    const int d = wrap_axis(op, axis, ndim);
    PYDL_CHECK(Value, !set[d], op, ": dim ", d, " appears more than once in ", axes);
    set.set(d);
  }
  return set;
}

Tensor view(const Tensor& x, const Dims& requested) {
  const Dims sizes = infer_size("view", x, requested);
  const std::optional<Dims> strides = view_strides(x, sizes);
  PYDL_CHECK(Value, strides, "view: a tensor of shape ", x.sizes(), " and strides ", x.strides(), " cannot be seen as ",
             sizes, " without a copy; use reshape");
  return reshaped("view", x, sizes, *strides);
}

Tensor reshape(const Tensor& x, const Dims& requested) {
  const Dims sizes = infer_size("reshape", x, requested);
  if (const std::optional<Dims> strides = view_strides(x, sizes)) return reshaped("view", x, sizes, *strides);
  return view(contiguous(x), sizes);
}

Tensor flatten(const Tensor& x, int64_t first, int64_t last) {
  const int begin = wrap_axis("flatten", first, x.dim()), end = wrap_axis("flatten", last, x.dim()) + 1;
  PYDL_CHECK(Value, begin < end, "flatten: start_dim ", first, " comes after end_dim ", last);
  if (x.dim() == 0) return view(x, {1});
  if (begin + 1 == end) return x;
  Dims sizes = x.sizes().slice(0, begin);
  sizes.push_back(x.sizes().slice(begin, end).product());
  sizes.append(x.sizes().slice(end, x.dim()));
  return reshape(x, sizes);
}

Tensor squeeze(const Tensor& x, const std::optional<Dims>& axes) {
  const AxisSet chosen = axes ? axis_set("squeeze", *axes, x.dim()) : AxisSet().set();
  Geometry g = geometry_of(x);
  for (int d = x.dim() - 1; d >= 0; --d)
    if (chosen[d] && x.size(d) == 1) g = without(g, d);
  return reshaped("squeeze", x, g.sizes, g.strides);
}

Tensor unsqueeze(const Tensor& x, int64_t axis) {
  const int d = wrap_axis("unsqueeze", axis, x.dim() + 1);
  Geometry g = geometry_of(x);
  g.sizes.insert(d, 1);
  g.strides.insert(d, d < x.dim() ? x.size(d) * x.stride(d) : 1);
  return reshaped("unsqueeze", x, g.sizes, g.strides);
}

Tensor permute(const Tensor& x, const Dims& axes) {
  PYDL_CHECK(Value, axes.size() == x.dim(), "permute: ", axes, " must list each axis of shape ", x.sizes(), " once");
  axis_set("permute", axes, x.dim());
  Geometry g = geometry_of(x);
  Dims inverse = axes;
  for (int d = 0; d < x.dim(); ++d) {
    g.sizes[d] = x.size(axes[d]);
    g.strides[d] = x.stride(axes[d]);
    inverse[wrap_axis("permute", axes[d], x.dim())] = d;
  }
  return record("permute", view_of(x, g), {x}, {}, [inverse](Backward& b) { b.give(0, permute(b.grad, inverse)); });
}

Tensor transpose(const Tensor& x, int64_t first, int64_t second) {
  const int i = wrap_axis("transpose", first, x.dim()), j = wrap_axis("transpose", second, x.dim());
  Geometry g = geometry_of(x);
  std::swap(g.sizes[i], g.sizes[j]);
  std::swap(g.strides[i], g.strides[j]);
  return record("transpose", view_of(x, g), {x}, {}, [i, j](Backward& b) { b.give(0, transpose(b.grad, i, j)); });
}

Tensor expand(const Tensor& x, const Dims& requested) {
  Geometry g{requested, Dims::filled(requested.size(), 0), x.offset()};
  const int lead = requested.size() - x.dim();
  for (int d = 0; lead >= 0 && d < x.dim(); ++d) {
    if (requested[lead + d] == -1) g.sizes[lead + d] = x.size(d);
    if (g.sizes[lead + d] == x.size(d)) g.strides[lead + d] = x.stride(d);
  }
  PYDL_CHECK(Value, broadcasts_to(x.sizes(), g.sizes), "expand: shape ", x.sizes(), " does not broadcast to ",
             requested);
  checked_numel(g.sizes);
  return record("expand", view_of(x, g), {x}, {}, [](Backward& b) { b.give(0, b.grad); });
}

Tensor select(const Tensor& x, int64_t axis, int64_t index) {
  const int d = existing_axis("select", x, axis);
  PYDL_CHECK(Index, index >= -x.size(d) && index < x.size(d), "index ", index, " is out of bounds for dimension ", d,
             " with size ", x.size(d));
  if (index < 0) index += x.size(d);
  return part_of("select", x, [d, index](const Geometry& g) { return without(sliced(g, d, index, 1, 1), d); });
}

Tensor slice(const Tensor& x, int axis, int64_t start, int64_t count, int64_t step) {
  return part_of("slice", x, [=](const Geometry& g) { return sliced(g, axis, start, count, step); });
}

Tensor narrow(const Tensor& x, int64_t axis, int64_t start, int64_t length) {
  const int d = existing_axis("narrow", x, axis);
  const int64_t first = start < 0 ? start + x.size(d) : start;
  PYDL_CHECK(Index, first >= 0 && length >= 0 && length <= x.size(d) - first, "narrow: ", length, " elements from ",
             start, " do not fit in dim ", d, " of shape ", x.sizes());
  return slice(x, d, first, length, 1);
}

Tensor diagonal(const Tensor& x, int64_t offset, int64_t first, int64_t second) {
  const int i = existing_axis("diagonal", x, first), j = existing_axis("diagonal", x, second);
  PYDL_CHECK(Value, i != j, "diagonal: dim1 and dim2 must differ, but both are ", i);
  offset = std::clamp(offset, -x.size(i), x.size(j));
  const int64_t row = greater(-offset, 0), column = greater(offset, 0);
  const int64_t count = lesser(x.size(i) - row, x.size(j) - column);
  return part_of("diagonal", x, [=](const Geometry& g) {
    Geometry line = without(without(g, std::max(i, j)), std::min(i, j));
    if (count) line.offset += row * g.strides[i] + column * g.strides[j];
    line.sizes.push_back(count);
    line.strides.push_back(g.strides[i] + g.strides[j]);
    return line;
  });
}

Tensor unfold(const Tensor& x, int64_t axis, int64_t size, int64_t step) {
  const int d = existing_axis("unfold", x, axis);
  PYDL_CHECK(Value, size >= 0 && size <= x.size(d) && step > 0, "unfold: windows of size ", size, " and step ", step,
             " do not fit in dim ", d, " of shape ", x.sizes());
  return part_of("unfold", x, [=](const Geometry& g) {
    Geometry windows = sliced(g, d, 0, (g.sizes[d] - size) / step + 1, step);
    windows.sizes.push_back(size);
    windows.strides.push_back(g.strides[d]);
    return windows;
  });
}

std::vector<Tensor> split(const Tensor& x, const std::vector<int64_t>& lengths, int64_t axis) {
  const int d = existing_axis("split", x, axis);
  int64_t left = x.size(d);
  for (const int64_t length : lengths) left = length >= 0 && length <= left ? left - length : -1;
  PYDL_CHECK(Value, left == 0, "split: the sizes must not be negative and must add up to ", x.size(d),
             ", which is dim ", d, " of shape ", x.sizes());
  return parts_of("split", x, d, lengths, false);
}

std::vector<Tensor> split(const Tensor& x, int64_t length, int64_t axis) {
  const int64_t size = x.size(existing_axis("split", x, axis));
  PYDL_CHECK(Value, length > 0 || (length == 0 && size == 0), "split: the size must be positive, got ", length);
  std::vector<int64_t> lengths(size ? (size - 1) / length : 0, length);
  lengths.push_back(size - length * static_cast<int64_t>(lengths.size()));
  return split(x, lengths, axis);
}

std::vector<Tensor> chunk(const Tensor& x, int64_t chunks, int64_t axis) {
  PYDL_CHECK(Value, chunks > 0, "chunk: chunks must be positive, got ", chunks);
  const int64_t size = x.size(existing_axis("chunk", x, axis));
  return size ? split(x, (size - 1) / chunks + 1, axis) : split(x, std::vector<int64_t>(chunks, 0), axis);
}

std::vector<Tensor> unbind(const Tensor& x, int64_t axis) {
  const int d = existing_axis("unbind", x, axis);
  return parts_of("unbind", x, d, std::vector<int64_t>(x.size(d), 1), true);
}

}  // namespace pydl
