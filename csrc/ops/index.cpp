#include "ops/index.h"

#include "ops/copy.h"
#include "ops/elementwise.h"
#include "ops/launch.h"
#include "ops/layout.h"
#include "ops/reduce.h"
#include "ops/selection.h"
#include "ops/view.h"

namespace pydl {
namespace {

// As in PyTorch, some ops take an index of the wrong type for an IndexError.
void check_index(const char* op, const Tensor& index, ErrorKind kind = ErrorKind::Type) {
  if (index.dtype() != DType::Int64 && index.dtype() != DType::Int32)
    fail(kind, op, ": indices must be int64 or int32, got ", index.dtype(), "; convert them with .long()");
}

IndexedAxis indexed_axis(const Tensor& source, int d, const Selection& selection) {
  PYDL_CHECK(Index, source.size(d) > 0, selection.op, ": no index fits dim ", d, " of shape ", source.sizes());
  return {source.size(d), source.stride(d), selection.wraps};
}

// The distance in `source` that the indices stand for, at each point. This checks them.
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

// The one index that a kernel goes by.
struct Lookup {
  IndexedAxis axis;
  Tensor index;
};

Lookup lookup_in(const Tensor& source, const Selection& selection) {
  if (selection.indices.size() > 1 || !checked_numel(selection.sizes)) return {kOffsets, offsets_in(source, selection)};
  const Dims& axes = selection.runs_along;
  return {indexed_axis(source, std::find(axes.begin(), axes.end(), -1) - axes.begin(), selection),
          to(selection.indices[0], DType::Int64, source.device())};
}

Dims all_axes_but(int ndim, int axis) {
  Dims axes;
  for (int d = 0; d < ndim; ++d) axes.push_back(d == axis ? -1 : d);
  return axes;
}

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

// result[i, j] = x[index[i], j], for axis 0. With `as_subscript`, the index is taken as it would be in x[index].
Selection whole_slices(const char* op, const Tensor& x, int64_t axis, const Tensor& index, bool as_subscript = false) {
  check_index(op, index, as_subscript ? ErrorKind::Index : ErrorKind::Type);
  if (!as_subscript) check_same_device(op, x, index);
  if (index.dim() > 1)
    fail(as_subscript ? ErrorKind::Value : ErrorKind::Index, op, ": the index must be a vector, got shape ",
         index.sizes());
  const int d = wrap_axis(op, axis, x.dim());
  const Tensor column = reshape(index, Dims::filled(x.dim(), 1).with(d, index.numel()));
  return {op, x.sizes().with(d, index.numel()), all_axes_but(x.dim(), d), {column}, as_subscript};
}

// `x`, broadcast to `sizes`, as a vector.
Tensor flattened(const Tensor& x, const Dims& sizes) {
  const Tensor whole = x.sizes() == sizes ? x : expand(x, sizes);
  return whole.dim() == 1 ? whole : reshape(whole, {whole.numel()});
}

// result[i] = vector[index[i]].
Selection elements(const char* op, const Tensor& index) { return {op, index.sizes(), {-1}, {index}, true}; }

// The true elements of a mask, once it is broadcast to `sizes` and flattened.
Selection masked_elements(const char* op, const Tensor& mask, const Dims& sizes) {
  PYDL_CHECK(Type, mask.dtype() == DType::Bool, op, ": the mask must be bool, got ", mask.dtype());
  const Tensor places = nonzero(flattened(mask, sizes));
  return elements(op, places.alias({places.numel()}, {1}, 0));
}

Tensor put_scattered(Into into, const Tensor& x, const Scattering& write, bool accumulate) {
  return shaped_as(into, x, put(into, write.target, write.selection, write.values, accumulate));
}

}  // namespace

Scattering points_from(const char* op, const Tensor& x, int64_t axis, const Tensor& index, const Tensor& source) {
  const Tensor target = at_least_1d(x);
  if (index.numel() == 0 && index.dim() != x.dim()) {
    const Dims none = Dims::filled(target.dim(), 0);
    return {target, along_axis(op, target, axis, Tensor::empty(none, DType::Int64, x.device())), Tensor::number(0)};
  }
  Scattering write{target, along_axis(op, target, axis, at_least_1d(index)), source};
  if (source.is_number()) return write;
  PYDL_CHECK(Type, source.dtype() == x.dtype(), op, ": src is ", source.dtype(), " but self is ", x.dtype());
  const Dims& sizes = write.selection.sizes;
  Tensor& values = write.values = at_least_1d(source);
  for (int d = 0; d < target.dim(); ++d) {
    PYDL_CHECK(Value, values.dim() == target.dim() && values.size(d) >= sizes[d], op, ": src of shape ", source.sizes(),
               " does not cover the index of shape ", index.sizes());
    if (values.size(d) > sizes[d]) values = narrow(values, d, 0, sizes[d]);
  }
  return write;
}

Scattering slices_from(const char* op, const Tensor& x, int64_t axis, const Tensor& index, const Tensor& source,
                       bool as_subscript) {
  const Tensor target = at_least_1d(x);
  const Scattering write{target, whole_slices(op, target, axis, index, as_subscript), at_least_1d(source)};
  PYDL_CHECK(Value, write.values.sizes() == write.selection.sizes, op, ": source has shape ", source.sizes(),
             " but should have ", write.selection.sizes);
  PYDL_CHECK(Type, as_subscript || source.dtype() == x.dtype(), op, ": source is ", source.dtype(), " but self is ",
             x.dtype());
  return write;
}

void write_selection(const Tensor& self, const Selection& selection, const Tensor& values, std::optional<Merge> merge,
                     bool guarded) {
  const Lookup lookup = lookup_in(self, selection);
  if (!checked_numel(selection.sizes)) return;
  const Tensor index = may_overlap(self, lookup.index, false) ? clone(lookup.index) : lookup.index;
  const Tensor source = is_host_scalar(values) ? values
                                               : to(values.alias(), self.dtype(), self.device(), MemoryFormat::Preserve,
                                                    may_overlap(self, values, false));
  LoopBuilder loop(selection.sizes);
  loop.add(self.data(), running_strides(self, selection)).add_input(source).add(index);
  // The CPU has already raised for offsets that are bad.
  guarded &= selection.indices.size() == 1 || !self.device().is_cpu();
  launch(
      selection.op, self,
      Put{merge.has_value(), self.dtype(), loop.finish(true), true, lookup.axis, merge.value_or(Merge::Sum), guarded});
}

Tensor take(const Tensor& x, const Selection& selection) {
  const Lookup lookup = lookup_in(x, selection);
  const Tensor out = Tensor::empty(selection.sizes, x.dtype(), x.device());
  if (out.numel()) {
    LoopBuilder loop(selection.sizes);
    loop.add(out).add(x.data(), running_strides(x, selection)).add(lookup.index);
    launch(selection.op, out, Take{lookup.axis, x.dtype(), loop.finish(true)});
  }
  return record_selection(out, {x}, {}, selection, [](Backward& b, const Selection& chosen) {
    b.give(0, put(Into::Own, zeros(b.input_sizes(0), b.grad), chosen, b.grad, true));
  });
}

Tensor put(Into into, const Tensor& x, const Selection& selection, const Tensor& values, bool accumulate) {
  PYDL_CHECK(Value, broadcasts_to(values.sizes(), selection.sizes), selection.op, ": values of shape ", values.sizes(),
             " do not broadcast to the indexed shape ", selection.sizes);
  if (values.is_number()) check_fits(selection.op, item(values), x.dtype());
  const Tensor out = written(selection.op, into, x, [&](const Tensor& target) {
    write_selection(target, selection, values, accumulate ? std::optional(Merge::Sum) : std::nullopt,
                    into == Into::Self);
  });
  return record_selection(out, {x, values}, {}, selection, [accumulate](Backward& b, const Selection& chosen) {
    if (b.needs(0)) b.give(0, accumulate ? b.grad : put(Into::Copy, b.grad, chosen, Tensor::number(0), false));
    if (b.needs(1)) b.give(1, take(b.grad, chosen));
  });
}

Tensor gather(const Tensor& x, int64_t axis, const Tensor& index) {
  if (index.dim() == 0) return squeeze(gather(x, axis, unsqueeze(index, 0)), {});
  const Tensor source = at_least_1d(x);
  return take(source, along_axis("gather", source, axis, index));
}

Tensor take_along(const Tensor& x, const Tensor& index, std::optional<int64_t> axis) {
  const char* op = "take_along_dim";
  if (!axis) return take_flat(x, flattened(index, index.sizes()));
  PYDL_CHECK(Value, x.dim() == index.dim(), op, ": input ", x.sizes(), " and indices ", index.sizes(),
             " differ in rank");
  const int d = wrap_axis(op, *axis, x.dim());
  if (x.dim() == 0) return take_flat(x, index);
  check_index(op, index);
  check_same_device(op, x, index);
  const Dims sizes = broadcast_sizes(op, x.sizes().with(d, 1), index.sizes());
  const Dims whole = sizes.with(d, x.size(d));
  return take(whole == x.sizes() ? x : expand(x, whole), {op, sizes, all_axes_but(x.dim(), d), {index}, true});
}

Tensor take_flat(const Tensor& x, const Tensor& index) {
  check_index("take", index, ErrorKind::Index);
  constexpr int64_t kWorthCopying = 4096, kPerIndex = 64;  // elements
  if (x.is_contiguous() || x.numel() < kWorthCopying + kPerIndex * index.numel())
    return take(flattened(x, x.sizes()), elements("take", index));
  // Taking from one repeated element checks the indices as they were given.
  take(expand(full({1}, false, DType::Bool, x.device()), {x.numel()}), elements("take", index));
  Selection places{"take", index.sizes(), Dims::filled(x.dim(), -1), std::vector(x.dim(), to(index, DType::Int64)),
                   true};
  for (int d = x.dim() - 1; d > 0; --d) {
    const Tensor size = Tensor::number(x.size(d));
    places.indices[d - 1] = map(MapOp::FloorDivide, places.indices[d], size);
    places.indices[d] = map(MapOp::Remainder, places.indices[d], size);
  }
  return take(x, places);
}

Tensor index_select(const Tensor& x, int64_t axis, const Tensor& index) {
  if (x.dim() == 0) return reshape(index_select(unsqueeze(x, 0), axis, index), {});
  return take(x, whole_slices("index_select", x, axis, index));
}

Tensor scatter(Into into, const Tensor& x, int64_t axis, const Tensor& index, const Tensor& source, bool accumulate) {
  return put_scattered(into, x, points_from(accumulate ? "scatter_add" : "scatter", x, axis, index, source),
                       accumulate);
}

Tensor index_add(Into into, const Tensor& x, int64_t axis, const Tensor& index, const Tensor& source) {
  return put_scattered(into, x, slices_from("index_add", x, axis, index, source), true);
}

Tensor index_copy(Into into, const Tensor& x, int64_t axis, const Tensor& index, const Tensor& source) {
  return put_scattered(into, x, slices_from("index_copy", x, axis, index, source, true), false);
}

Tensor index_fill(Into into, const Tensor& x, int64_t axis, const Tensor& index, const Tensor& value) {
  const Tensor target = at_least_1d(x);
  return put_scattered(into, x, {target, whole_slices("index_fill", target, axis, index, true), value}, false);
}

Tensor masked_select(const Tensor& x, const Tensor& mask) {
  const Dims sizes = broadcast_sizes("masked_select", x.sizes(), mask.sizes());
  return take(flattened(x, sizes), masked_elements("masked_select", mask, sizes));
}

Tensor masked_scatter(Into into, const Tensor& x, const Tensor& mask, const Tensor& source) {
  const char* op = "masked_scatter";
  const Dims sizes = broadcast_sizes(op, x.sizes(), mask.sizes());
  PYDL_CHECK(Value, into == Into::Copy || sizes == x.sizes(), op, "_: a result of shape ", sizes, " does not fit ",
             x.sizes());
  const Selection selection = masked_elements(op, mask, sizes);
  const int64_t count = selection.sizes[0];
  PYDL_CHECK(Value, source.numel() >= count, op, ": the mask selects ", count, " elements, but source has ",
             source.numel());
  const Tensor values = slice(flattened(source, source.sizes()), 0, 0, count, 1);
  if (into != Into::Copy && x.is_contiguous()) return put(Into::Own, flattened(x, sizes), selection, values, false), x;
  const Tensor out = view(put(Into::Copy, flattened(x, sizes), selection, values, false), sizes);
  return into == Into::Copy ? out : copy_(x, out);
}

Tensor embedding(const Tensor& ids, const Tensor& weight, std::optional<int64_t> padding) {
  check_index("embedding", ids);
  check_same_device("embedding", ids, weight);
  PYDL_CHECK(Value, weight.dim() == 2, "embedding: weight must have 2 axes, got shape ", weight.sizes());
  PYDL_CHECK(Value, !padding || (*padding >= -weight.size(0) && *padding < weight.size(0)), "embedding: padding_idx ",
             *padding, " is out of range for size ", weight.size(0));
  Selection rows{"embedding", ids.sizes(), {-1, ids.dim()}, {unsqueeze(ids, -1)}, false};
  rows.sizes.push_back(weight.size(1));
  return record_selection(take(weight.alias(), rows), {weight}, {}, rows,
                          [padding](Backward& b, const Selection& chosen) {
                            const Tensor grad = put(Into::Own, zeros(b.input_sizes(0), b.grad), chosen, b.grad, true);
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
