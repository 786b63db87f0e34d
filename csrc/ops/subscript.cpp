#include "ops/subscript.h"

#include "ops/copy.h"
#include "ops/elementwise.h"
#include "ops/launch.h"
#include "ops/layout.h"
#include "ops/view.h"

namespace pydl {
namespace {

using Kind = Subscript::Kind;

bool is_mask(const Tensor& index) { return index.dtype() <= DType::UInt8; }

int axes_used(const Subscript& subscript) {
  if (subscript.kind == Kind::Tensor) return is_mask(subscript.tensor) ? subscript.tensor.dim() : 1;
  return subscript.kind == Kind::Integer || subscript.kind == Kind::Slice;
}

// What is left once integers, slices and new axes have been applied as views.
struct Remainder {
  Tensor view;
  std::vector<std::pair<int, Tensor>> indices;  // the first axis that each one covers
};

struct Range {
  int64_t start, count, step;
};

Range range_in(int64_t size, const Subscript& range) {
  PYDL_CHECK(Value, range.step > 0, "a slice's step must be positive, got ", range.step, "; use flip to reverse");
  const auto clip = [size](int64_t at) { return std::clamp<int64_t>(at < 0 ? at + size : at, 0, size); };
  const int64_t start = clip(range.start), stop = clip(range.stop);
  return {start, stop > start ? (stop - start - 1) / range.step + 1 : 0, range.step};
}

Tensor sliced(const Tensor& x, int axis, Range range) {
  return range.count == x.size(axis) ? x : slice(x, axis, range.start, range.count, range.step);
}

// A copy of `x` with `source` in the place of a slice. What a run of neighbours replaces is not copied first.
Tensor replaced(const char* op, const Tensor& x, int axis, Range range, const Tensor& source) {
  const Dims sizes = x.sizes().with(axis, range.count);
  PYDL_CHECK(Value, broadcasts_to(source.sizes(), sizes), op, ": src of shape ", source.sizes(),
             " does not fit the slice of shape ", sizes);
  const Tensor out = empty_like(x), values = physical(out), old = physical(x).alias();
  const int64_t end = range.start + range.count;
  if (range.step > 1 || 4 * range.count < x.size(axis))
    copy_values(values, old);
  else
    for (const Range kept : {Range{0, range.start, 1}, Range{end, x.size(axis) - end, 1}})
      if (kept.count) copy_values(sliced(values, axis, kept), sliced(old, axis, kept));
  copy_values(sliced(values, axis, range), source);
  return record(op, out, {x, source}, {}, [=](Backward& b) {
    if (b.needs(0)) b.give(0, replaced(op, b.grad, axis, range, Tensor::number(0)));
    if (b.needs(1)) b.give(1, sliced(b.grad, axis, range));
  });
}

// With `merge`, the axes under a mask become one where they can, since one index is cheaper than several.
Remainder apply_views(const Tensor& x, std::span<const Subscript> subscripts, bool merge) {
  int skipped = x.dim();
  for (const Subscript& subscript : subscripts) skipped -= axes_used(subscript);
  PYDL_CHECK(Index, skipped >= 0, "too many indices for a tensor of shape ", x.sizes());
  Remainder rest{x};
  int axis = 0;
  for (const Subscript& subscript : subscripts) {
    const Tensor& index = subscript.tensor;
    if (subscript.kind == Kind::Integer) {
      rest.view = select(rest.view, axis, subscript.start);
    } else if (subscript.kind == Kind::Slice) {
      rest.view = sliced(rest.view, axis, range_in(rest.view.size(axis), subscript));
      ++axis;
    } else if (subscript.kind == Kind::NewAxis) {
      rest.view = unsqueeze(rest.view, axis++);
    } else if (subscript.kind == Kind::Ellipsis) {
      axis += std::exchange(skipped, 0);
    } else if (!is_mask(index)) {
      PYDL_CHECK(Index, !is_floating(index.dtype()), "tensors used as indices must be integer or bool, got ",
                 index.dtype());
      if (index.dim() == 0)
        rest.view = select(rest.view, axis, item(index).integer);
      else
        rest.indices.emplace_back(axis++, index);
    } else if (index.dim() == 0) {
      rest.view = unsqueeze(rest.view, axis);
      rest.indices.emplace_back(axis++, unsqueeze(index, 0));
    } else {
      PYDL_CHECK(Index, index.sizes() == rest.view.sizes().slice(axis, axis + index.dim()), "a mask of shape ",
                 index.sizes(), " does not match a tensor of shape ", rest.view.sizes(), " from dim ", axis);
      const bool merges = merge && rest.view.is_contiguous() && index.numel() > 0;
      if (merges) rest.view = flatten(rest.view, axis, axis + index.dim() - 1);
      rest.indices.emplace_back(axis, merges ? flatten(index, 0, -1) : index);
      axis += merges ? 1 : index.dim();
    }
  }
  return rest;
}

// The indices broadcast together. Their axes stand in place of the indexed ones if those are neighbours, else first.
Selection selection_of(const Remainder& rest) {
  Selection selection{"index", {}, Dims::filled(rest.view.dim(), 0), {}, true};
  for (auto [axis, index] : rest.indices)
    for (const Tensor& positions : is_mask(index) ? nonzero_positions(index) : std::vector{index}) {
      selection.runs_along[axis++] = -1;
      selection.indices.push_back(positions);
    }
  Dims common;
  for (const Tensor& index : selection.indices) {
    try {
      common = broadcast_sizes("index", common, index.sizes());
    } catch (const Error& error) {
      throw Error(ErrorKind::Index, error.what());
    }
  }
  const int first = rest.indices[0].first, count = static_cast<int>(selection.indices.size());
  const int position = selection.runs_along.slice(first, first + count) == Dims::filled(count, -1) ? first : 0;
  for (int d = 0; d < rest.view.dim(); ++d) {
    if (d == position) selection.sizes.append(common);
    if (selection.runs_along[d] < 0) continue;
    selection.runs_along[d] = selection.sizes.size();
    selection.sizes.push_back(rest.view.size(d));
  }
  for (Tensor& index : selection.indices)
    for (int d = position + common.size(); d < selection.sizes.size(); ++d) index = unsqueeze(index, -1);
  return selection;
}

// An assigned value may have extra leading axes of size 1.
Tensor without_leading_ones(Tensor value, int ndim) {
  while (value.dim() > ndim && value.size(0) == 1) value = squeeze(value, Dims{0});
  return value;
}

}  // namespace

Tensor get_item(const Tensor& x, std::span<const Subscript> subscripts) {
  const Remainder rest = apply_views(x, subscripts, true);
  if (!rest.indices.empty()) return take(rest.view, selection_of(rest));
  return rest.view.is(x) ? view(x, x.sizes()) : rest.view;
}

Tensor set_item(Into into, const Tensor& given, std::span<const Subscript> subscripts, const Tensor& value,
                bool accumulate) {
  const Tensor x = into == Into::Copy ? clone(given) : given;
  const Remainder rest = apply_views(x, subscripts, value.dim() > 0);
  const bool only_masks = std::ranges::all_of(rest.indices, [](const auto& index) { return is_mask(index.second); });
  if (rest.indices.empty()) {
    const Tensor source = without_leading_ones(value, rest.view.dim());
    accumulate ? map_(MapOp::Add, rest.view, source, 1) : copy_(rest.view, source);
  } else if (rest.indices.size() == 1 && only_masks && value.dim() == 0 && !accumulate) {
    // This needs no count of the mask, which on a GPU would be a wait.
    auto [axis, mask] = rest.indices[0];
    while (axis + mask.dim() < rest.view.dim()) mask = unsqueeze(mask, -1);
    masked_fill_(rest.view, to(mask, DType::Bool, x.device()), value);
  } else {
    const Selection selection = selection_of(rest);
    put(into == Into::Self && !only_masks ? Into::Self : Into::Own, rest.view, selection,
        without_leading_ones(value, selection.sizes.size()), accumulate);
  }
  return x;
}

Tensor slice_scatter(const Tensor& x, const Tensor& source, int64_t axis, const Subscript& range) {
  PYDL_CHECK(Index, x.dim() > 0, "slice_scatter: a tensor without axes has no slices");
  const int d = wrap_axis("slice_scatter", axis, x.dim());
  return replaced("slice_scatter", x, d, range_in(x.size(d), range), source);
}

Tensor select_scatter(const Tensor& x, const Tensor& source, int64_t axis, int64_t index) {
  const char* op = "select_scatter";
  const Dims sizes = select(physical(x).alias(), axis, index).sizes();
  PYDL_CHECK(Value, broadcasts_to(source.sizes(), sizes), op, ": src of shape ", source.sizes(),
             " does not fit the slice of shape ", sizes);
  const int d = wrap_axis(op, axis, x.dim());
  const Tensor whole = source.sizes() == sizes ? source : expand(source, sizes);
  return replaced(op, x, d, {index < 0 ? index + x.size(d) : index, 1, 1}, unsqueeze(whole, d));
}

}  // namespace pydl
