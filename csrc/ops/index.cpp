#include "ops/index.h"

#include "kernels/index.h"
#include "ops/copy.h"
#include "ops/elementwise.h"
#include "ops/launch.h"
#include "ops/layout.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace pydl {
namespace {

void check_index(const char* op, const Tensor& index) {
  PYDL_CHECK(Type, index.dtype() == DType::Int64 || index.dtype() == DType::Int32, op,
             ": indices must be int64 or int32, got ", index.dtype(), "; convert them with .long()");
}

IndexedAxis indexed_axis(const Tensor& source, int d, const Selection& selection) {
  PYDL_CHECK(Index, source.size(d) > 0, selection.op, ": no index fits dim ", d, " of shape ", source.sizes());
  return {source.size(d), source.stride(d), selection.wraps};
}

// The distance in `source` that the indices stand for, at each point. This is where they are checked.
Tensor offsets_in(const Tensor& source, const Selection& selection) {
  Tensor offsets = Tensor::number(0);
  auto next = selection.indices.begin();
  for (int d = 0; d < source.dim(); ++d) {
    if (selection.runs_along[d] >= 0) continue;
    const Tensor index = to(*next++, DType::Int64, source.device());
    const Tensor sum =
        Tensor::empty(broadcast_sizes(selection.op, offsets.sizes(), index.sizes()), DType::Int64, source.device());
    if (sum.numel()) {
      LoopBuilder loop(sum.sizes());
      loop.add(sum).add_input(offsets).add(index);
      launch(selection.op, sum, IndexOffsets{indexed_axis(source, d, selection), loop.finish()});
    }
    offsets = sum;
  }
  return offsets;
}

Dims running_strides(const Tensor& source, const Selection& selection) {
  Dims strides = Dims::filled(selection.sizes.size(), 0);
  for (int d = 0; d < source.dim(); ++d)
    if (selection.runs_along[d] >= 0) strides[selection.runs_along[d]] = source.stride(d);
  return strides;
}

// The indices go through the tape's saved values, so that changes to them are caught.
template <class Rule>
Tensor record_selection(const Tensor& out, TensorList inputs, const Selection& selection, Rule rule) {
  if (!is_floating(out.dtype()) || !tracks(inputs)) return out;
  Selection bare = selection;
  std::fill(bare.indices.begin(), bare.indices.end(), Tensor());
  record_always(selection.op, out, inputs, selection.indices, [bare, rule](Backward& b) {
    Selection restored = bare;
    for (size_t i = 0; i < restored.indices.size(); ++i) restored.indices[i] = b.saved(i);
    rule(b, restored);
  });
  return out;
}

Dims all_axes_but(int ndim, int axis) {
  Dims axes;
  for (int d = 0; d < ndim; ++d) axes.push_back(d == axis ? -1 : d);
  return axes;
}

Tensor at_least_1d(const Tensor& x) { return x.dim() ? x : unsqueeze(x, 0); }

// result[i, j] = x[index[i, j], j], for axis 0.
Selection along_axis(const char* op, const Tensor& x, int64_t axis, const Tensor& index) {
  check_index(op, index);
  check_same_device(op, x, index);
  const int d = wrap_axis(op, axis, x.dim());
  bool fits = index.dim() == x.dim();
  for (int i = 0; fits && i < x.dim(); ++i) fits = i == d || index.size(i) <= x.size(i);
  PYDL_CHECK(Value, fits, op, ": an index of shape ", index.sizes(), " does not fit shape ", x.sizes(),
             "; it needs as many axes, and apart from dim ", d, " none longer");
  return {op, index.sizes(), all_axes_but(x.dim(), d), {index}, false};
}

// result[i, j] = x[index[i], j], for axis 0.
Selection whole_slices(const char* op, const Tensor& x, int64_t axis, const Tensor& index) {
  check_index(op, index);
  check_same_device(op, x, index);
  PYDL_CHECK(Index, index.dim() <= 1, op, ": the index must be a vector, got shape ", index.sizes());
  const int d = wrap_axis(op, axis, x.dim());
  const Tensor column = reshape(index, Dims::filled(x.dim(), 1).with(d, index.numel()));
  return {op, x.sizes().with(d, index.numel()), all_axes_but(x.dim(), d), {column}, false};
}

}  // namespace

Tensor take(const Tensor& x, const Selection& selection) {
  // A lone index is checked as it is used.
  const bool lone = selection.indices.size() == 1 && checked_numel(selection.sizes);
  const Dims& axes = selection.runs_along;
  const IndexedAxis axis = lone ? indexed_axis(x, std::find(axes.begin(), axes.end(), -1) - axes.begin(), selection)
                                : IndexedAxis{INT64_MAX, 1, false};
  const Tensor index = lone ? to(selection.indices[0], DType::Int64, x.device()) : offsets_in(x, selection);
  const Tensor out = Tensor::empty(selection.sizes, x.dtype(), x.device());
  if (out.numel()) {
    LoopBuilder loop(selection.sizes);
    loop.add(out).add(x.data(), running_strides(x, selection)).add(index);
    launch(selection.op, out, Take{axis, x.dtype(), loop.finish(true)});
  }
  return record_selection(out, {x}, selection, [](Backward& b, const Selection& chosen) {
    b.give(0, put_(zeros(b.input_sizes(0), b.grad), chosen, b.grad, true));
  });
}

Tensor put_(const Tensor& self, const Selection& selection, const Tensor& values, bool accumulate) {
  PYDL_CHECK(Value, broadcasts_to(values.sizes(), selection.sizes), selection.op, ": values of shape ", values.sizes(),
             " do not broadcast to the indexed shape ", selection.sizes);
  if (values.is_number()) check_fits(selection.op, item(values), self.dtype());
  const Tensor offsets = offsets_in(self, selection);
  begin_write(selection.op, self);
  if (checked_numel(selection.sizes)) {
    const Tensor source = is_host_scalar(values) ? values
                                                 : to(values.alias(), self.dtype(), self.device(),
                                                      MemoryFormat::Preserve, may_overlap(self, values, false));
    LoopBuilder loop(selection.sizes);
    loop.add(self.data(), running_strides(self, selection)).add_input(source).add(offsets);
    launch(selection.op, self, Put{accumulate, self.dtype(), loop.finish(true), true});
  }
  return record_selection(self, {self, values}, selection, [accumulate](Backward& b, const Selection& chosen) {
    if (b.needs(0)) b.give(0, accumulate ? b.grad : put_(clone(b.grad), chosen, Tensor::number(0), false));
    if (b.needs(1)) b.give(1, take(b.grad, chosen));
  });
}

Tensor gather(const Tensor& x, int64_t axis, const Tensor& index) {
  if (index.dim() == 0) return squeeze(gather(x, axis, unsqueeze(index, 0)), {});
  const Tensor source = at_least_1d(x);
  return take(source, along_axis("gather", source, axis, index));
}

Tensor scatter_(const Tensor& self, int64_t axis, const Tensor& index, const Tensor& source, bool accumulate) {
  const char* op = accumulate ? "scatter_add" : "scatter";
  if (index.numel() == 0 && index.dim() != self.dim()) return self;
  const Tensor target = at_least_1d(self);
  const Selection selection = along_axis(op, target, axis, at_least_1d(index));
  Tensor values = source;
  if (!source.is_number()) {
    PYDL_CHECK(Type, source.dtype() == self.dtype(), op, ": src is ", source.dtype(), " but self is ", self.dtype());
    values = at_least_1d(source);
    for (int d = 0; d < target.dim(); ++d) {
      PYDL_CHECK(Value, values.dim() == target.dim() && values.size(d) >= selection.sizes[d], op, ": src of shape ",
                 source.sizes(), " does not cover the index of shape ", index.sizes());
      if (values.size(d) > selection.sizes[d]) values = narrow(values, d, 0, selection.sizes[d]);
    }
  }
  put_(target, selection, values, accumulate);
  return self;
}

Tensor index_select(const Tensor& x, int64_t axis, const Tensor& index) {
  if (x.dim() == 0) return reshape(index_select(unsqueeze(x, 0), axis, index), {});
  return take(x, whole_slices("index_select", x, axis, index));
}

Tensor index_add_(const Tensor& self, int64_t axis, const Tensor& index, const Tensor& source) {
  const Tensor target = at_least_1d(self), values = at_least_1d(source);
  const Selection selection = whole_slices("index_add", target, axis, index);
  PYDL_CHECK(Value, values.sizes() == selection.sizes, "index_add: source has shape ", source.sizes(),
             " but should have ", selection.sizes);
  PYDL_CHECK(Type, source.dtype() == self.dtype(), "index_add: source is ", source.dtype(), " but self is ",
             self.dtype());
  put_(target, selection, values, true);
  return self;
}

Tensor embedding(const Tensor& ids, const Tensor& weight, std::optional<int64_t> padding) {
  check_index("embedding", ids);
  check_same_device("embedding", ids, weight);
  PYDL_CHECK(Value, weight.dim() == 2, "embedding: weight must have 2 axes, got shape ", weight.sizes());
  PYDL_CHECK(Value, !padding || (*padding >= -weight.size(0) && *padding < weight.size(0)), "embedding: padding_idx ",
             *padding, " is out of range for size ", weight.size(0));
  Selection rows{"embedding", ids.sizes(), {-1, ids.dim()}, {unsqueeze(ids, -1)}, false};
  rows.sizes.push_back(weight.size(1));
  return record_selection(take(weight.alias(), rows), {weight}, rows, [padding](Backward& b, const Selection& chosen) {
    const Tensor grad = put_(zeros(b.input_sizes(0), b.grad), chosen, b.grad, true);
    if (padding) copy_(select(grad, 0, *padding), Tensor::number(0));
    b.give(0, grad);
  });
}

Tensor nonzero(const Tensor& x) {
  const Tensor mask = as_contiguous(to(x, DType::Bool));
  const Tensor out = Tensor::empty({item(sum(mask)).integer, x.dim()}, DType::Int64, x.device());
  if (out.numel() == 0) return out;
  Nonzero contract{mask.data<bool>(), mask.numel(), x.dim(), {}, out.data<int64_t>()};
  std::copy(x.sizes().begin(), x.sizes().end(), contract.sizes);
  launch("nonzero", out, contract);
  return out;
}

std::vector<Tensor> nonzero_positions(const Tensor& x) { return unbind(nonzero(at_least_1d(x)), 1); }

}  // namespace pydl
