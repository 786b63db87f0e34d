// Ops that order values and give their positions; declared in reduce.h.
#include "kernels/sort.h"

#include "ops/copy.h"
#include "ops/elementwise.h"
#include "ops/index.h"
#include "ops/launch.h"
#include "ops/layout.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace pydl {
namespace {

// The values came from `x` at the indices along `axis`, which has the sizes `kept` before any axis is dropped.
Indexed record_picked(const char* op, const Tensor& x, int axis, const Dims& kept, const Indexed& out) {
  record(op, out.values, {x}, {out.indices}, [axis, kept](Backward& b) {
    b.give(0, scatter_(zeros(b.input_sizes(0), b.grad), axis, reshape(b.saved(0), kept), reshape(b.grad, kept), false));
  });
  return out;
}

Indexed empty_indexed(const Dims& sizes, const Tensor& x) {
  return {Tensor::empty(sizes, x.dtype(), x.device()), Tensor::empty(sizes, DType::Int64, x.device())};
}

}  // namespace

Indexed arg_extremum(bool largest, const Tensor& x, int64_t axis, bool keepdim) {
  const char* op = largest ? "max" : "min";
  const int d = wrap_axis(op, axis, x.dim());
  const Lanes lanes = lanes_of(x.sizes(), d);
  PYDL_CHECK(Index, lanes.length > 0, op, ": cannot reduce an axis of size 0 in shape ", x.sizes());
  const Dims kept = x.sizes().with(d, 1);
  Dims sizes = kept;
  if (!keepdim && x.dim()) sizes.erase(d);
  const Indexed out = empty_indexed(sizes, x);
  const Tensor values = as_contiguous(x);
  if (x.numel())
    launch(op, x, ArgReduce{largest, x.dtype(), values.data(), out.values.data(), out.indices.data<int64_t>(), lanes});
  return record_picked(op, x, d, kept, out);
}

Indexed sort(const Tensor& x, int64_t axis, bool descending, std::optional<int64_t> k) {
  const char* op = k ? "topk" : "sort";
  const int d = wrap_axis(op, axis, x.dim());
  const int64_t length = lanes_of(x.sizes(), d).length, count = k.value_or(length);
  PYDL_CHECK(Value, count >= 0 && count <= length, "topk: k is ", count, " but dim ", d, " has size ", length);
  const Tensor rows = as_contiguous(transpose(x.alias(), d, -1));
  Indexed out = empty_indexed(x.dim() ? rows.sizes().with(x.dim() - 1, count) : Dims{}, x);
  if (out.values.numel())
    launch(op, x,
           Sort{descending, x.dtype(), rows.data(), out.values.data(), out.indices.data<int64_t>(), x.numel() / length,
                length, count});
  for (Tensor* part : {&out.values, &out.indices}) *part = as_contiguous(transpose(*part, d, -1)).alias();
  return record_picked(op, x, d, out.values.sizes(), out);
}

Tensor searchsorted(const Tensor& sorted, const Tensor& values, bool right) {
  const int last = sorted.dim() - 1;
  PYDL_CHECK(Value,
             last == 0 || (last > 0 && values.dim() == sorted.dim() &&
                           sorted.sizes().slice(0, last) == values.sizes().slice(0, last)),
             "searchsorted: the sequence of shape ", sorted.sizes(), " must have one axis, or match the values ",
             values.sizes(), " on all but the last");
  const Device device = common_device("searchsorted", {sorted, values});
  const DType dtype = result_type(sorted, values);
  const Tensor haystack = as_contiguous(to(sorted.alias(), dtype));
  const Tensor needles = as_contiguous(to(values.alias(), dtype, device));
  Tensor out = Tensor::empty(values.sizes(), DType::Int64, device);
  const int64_t rows = sorted.sizes().slice(0, last).product();
  if (out.numel())
    launch("searchsorted", out,
           SearchSorted{right, dtype, haystack.data(), needles.data(), out.data<int64_t>(), rows, sorted.size(-1),
                        out.numel() / rows});
  return out;
}

}  // namespace pydl
