#include "ops/scatter_reduce.h"

#include <cmath>

#include "ops/elementwise.h"
#include "ops/selection.h"

namespace pydl {
namespace {

Tensor identity_of(Merge merge, DType dtype) {
  if (merge == Merge::Sum || merge == Merge::Product) return Tensor::number(merge == Merge::Sum ? 0 : 1);
  if (is_floating(dtype)) return Tensor::number(merge == Merge::Max ? -HUGE_VAL : HUGE_VAL);
  return Tensor::number(merge == Merge::Max ? INT64_MIN : INT64_MAX);
}

// `x` with a number at the selection.
Tensor filled(Into into, const Tensor& x, const Selection& selection, int value) {
  return put(into, x, selection, Tensor::number(value), false);
}

// At each point of the selection, the sum of the `values` that go to the same place in a tensor of `sizes`.
Tensor sums_met(const Dims& sizes, const Selection& selection, const Tensor& values) {
  return take(put(Into::Own, zeros(sizes, values), selection, values, true), selection);
}

Tensor merge_into(Into into, const Tensor& x, const Selection& selection, const Tensor& values, Merge merge,
                  bool include_self);

// The values that tie share the gradient.
void extremum_gradient(Backward& b, const Selection& selection, bool include_self) {
  const Tensor best = b.saved(2), wins = to(eq(b.saved(1), take(best, selection)), best.dtype());
  Tensor stays = to(eq(b.saved(0), best), best.dtype());
  if (!include_self) filled(Into::Own, stays, selection, 0);
  const Tensor ties = put(Into::Copy, stays, selection, wins, true);
  const Tensor share = b.grad / clamp_(ties, Tensor::number(1), {});
  if (b.needs(0)) b.give(0, share * stays);
  if (b.needs(1)) b.give(1, take(share, selection) * wins);
}

// Each factor's gradient is the product of the others. A factor of 0 cannot be divided out, so those are kept apart.
void product_gradient(Backward& b, const Selection& selection, bool include_self) {
  const Tensor x = b.saved(0), values = b.saved(1);
  if (b.needs(0)) {
    const Tensor gradient = merge_into(Into::Copy, b.grad, selection, values, Merge::Product, true);
    b.give(0, include_self ? gradient : filled(Into::Copy, gradient, selection, 0));
  }
  if (!b.needs(1)) return;
  const Tensor is_zero = eq(values, 0), factors = pick(is_zero, 1, values), naughts = pick(is_zero, values, 0);
  const Tensor rest =
      take(b.grad * merge_into(Into::Copy, x, selection, factors, Merge::Product, include_self), selection);
  const Tensor own = to(is_zero, DType::Int64), others = sums_met(x.sizes(), selection, own) - own;
  // The value of a lone other zero is of use only to the second derivative.
  const Tensor lone = sums_met(x.sizes(), selection, naughts) - naughts;
  b.give(1, rest / factors * pick(eq(others, 0), 1, pick(eq(others, 1), lone, 0)));
}

Tensor merge_into(Into into, const Tensor& x, const Selection& selection, const Tensor& values, Merge merge,
                  bool include_self) {
  const bool keeps = merge != Merge::Sum && tracks(TensorList{x, values});
  const Tensor before = !keeps ? Tensor() : into == Into::Copy ? x : clone(x);
  // The first of two writes would change what the second reads.
  const bool shared = into != Into::Copy && may_overlap(x, values, false);
  const Tensor source = shared ? clone(values) : values;
  Selection places = selection;
  if (into != Into::Copy && may_overlap(x, places.indices[0], false)) places.indices[0] = clone(places.indices[0]);
  // Both writes are guarded, because a GPU raises the first one's fault only later.
  const Tensor out = written(places.op, into, x, [&](const Tensor& target) {
    if (!include_self) write_selection(target, places, identity_of(merge, x.dtype()), {}, into == Into::Self);
    write_selection(target, places, source, merge, into == Into::Self);
  });
  const bool extreme = merge == Merge::Max || merge == Merge::Min;
  const Tensor best = keeps && extreme ? clone(out.alias()) : Tensor();  // the caller may go on writing to `out`
  return record_selection(out, {x, source}, {before, keeps ? source : Tensor(), best}, places,
                          [=](Backward& b, const Selection& chosen) {
                            if (extreme) return extremum_gradient(b, chosen, include_self);
                            if (merge == Merge::Product) return product_gradient(b, chosen, include_self);
                            if (b.needs(0)) b.give(0, include_self ? b.grad : filled(Into::Copy, b.grad, chosen, 0));
                            if (b.needs(1)) b.give(1, take(b.grad, chosen));
                          });
}

// How many values each element of `x` is the mean of. It has size 1 along the axes on which that cannot vary.
Tensor counts_of(const Tensor& x, Selection selection, bool include_self, bool guarded) {
  Tensor& index = selection.indices[0];
  Dims sizes = x.sizes();
  for (int d = 0; d < x.dim(); ++d)
    if (selection.runs_along[d] >= 0 && sizes[d] > 1 && selection.sizes[d] == sizes[d] &&
        (index.size(d) == 1 || index.stride(d) == 0)) {
      selection.sizes[d] = sizes[d] = 1;
      index = slice(index, d, 0, 1, 1);
    }
  const Tensor counts = full(sizes, 1, x.dtype(), x.device());
  if (!include_self) write_selection(counts, selection, Tensor::number(0), {}, guarded);
  write_selection(counts, selection, Tensor::number(1), Merge::Sum, guarded);
  return counts;
}

Tensor reduce_into(Into into, const Tensor& x, const Scattering& write, std::string_view reduce, bool include_self) {
  const auto& [target, selection, values] = write;
  const bool mean = reduce == "mean";
  PYDL_CHECK(Value, mean || reduce == "sum" || reduce == "prod" || reduce == "amax" || reduce == "amin", selection.op,
             ": reduce must be one of sum, prod, mean, amax, amin, got '", reduce, "'");
  const Merge merge = reduce == "prod"   ? Merge::Product
                      : reduce == "amax" ? Merge::Max
                      : reduce == "amin" ? Merge::Min
                                         : Merge::Sum;
  if (reduce != "sum" && x.dtype() < DType::Int64) {
    const Scattering wide{to(target, DType::Int64), selection, to(values, DType::Int64)};
    const Tensor out = view(reduce_into(Into::Self, wide.target, wide, reduce, include_self), x.sizes());
    return into == Into::Copy ? to(out, x.dtype()) : copy_(x, out);
  }
  const Tensor counts = mean ? counts_of(target, selection, include_self, into == Into::Self) : Tensor();
  const Tensor out = merge_into(into, target, selection, values, merge, include_self);
  if (mean) map_(is_floating(x.dtype()) ? MapOp::Div : MapOp::FloorDivide, out, counts);
  return shaped_as(into, x, out);
}

}  // namespace

Tensor scatter_reduce(Into into, const Tensor& x, int64_t axis, const Tensor& index, const Tensor& source,
                      std::string_view reduce, bool include_self) {
  return reduce_into(into, x, points_from("scatter_reduce", x, axis, index, source), reduce, include_self);
}

Tensor index_reduce(Into into, const Tensor& x, int64_t axis, const Tensor& index, const Tensor& source,
                    std::string_view reduce, bool include_self) {
  PYDL_CHECK(Value, index.dim() <= 1, "index_reduce: index must be 1-D, got shape ", index.sizes());
  return reduce_into(into, x, slices_from("index_reduce", x, axis, index, source), reduce, include_self);
}

}  // namespace pydl
