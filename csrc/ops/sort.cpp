// Ops that order values and give their positions; declared in reduce.h and statistics.h.
#include "kernels/sort.h"

#include <cmath>

#include "kernels/statistics.h"
#include "ops/arrange.h"
#include "ops/copy.h"
#include "ops/elementwise.h"
#include "ops/index.h"
#include "ops/launch.h"
#include "ops/layout.h"
#include "ops/statistics.h"
#include "ops/view.h"

namespace pydl {
namespace {

// The values came from `x` at the indices along `axis`, which has the sizes `kept` before any axis is dropped.
Indexed record_picked(const char* op, const Tensor& x, int axis, const Dims& kept, const Indexed& out) {
  record(op, out.values, {x}, {out.indices}, [axis, kept](Backward& b) {
    b.give(0, scatter(Into::Own, zeros(b.input_sizes(0), b.grad), axis, reshape(b.saved(0), kept),
                      reshape(b.grad, kept), false));
  });
  return out;
}

Indexed empty_indexed(const Dims& sizes, const Tensor& x) {
  return {Tensor::empty(sizes, x.dtype(), x.device()), Tensor::empty(sizes, DType::Int64, x.device())};
}

Indexed one_for_each_lane(const Tensor& x, int axis, bool keepdim) {
  Dims sizes = x.sizes().with(axis, 1);
  if (!keepdim && x.dim()) sizes.erase(axis);
  return empty_indexed(sizes, x);
}

// The values of `x` with `axis` and the last one swapped, in row-major order.
Tensor swapped(const Tensor& x, int axis) {
  if (axis >= x.dim() - 1) return as_contiguous(x);
  const auto swap = [&](const Dims& dims) { return dims.with(axis, dims.back()).with(x.dim() - 1, dims[axis]); };
  return as_contiguous(x.alias(swap(x.sizes()), swap(x.strides()), x.offset()));
}

// The ranks from `skip` up to `end` of each lane, with `axis` still last.
Indexed sorted_rows(const char* op, const Tensor& x, int axis, bool descending, int64_t end, int64_t skip = 0) {
  const Tensor rows = swapped(x, axis);
  const int64_t length = x.dim() ? rows.size(-1) : 1;
  const Indexed out = empty_indexed(x.dim() ? rows.sizes().with(x.dim() - 1, end - skip) : Dims{}, x);
  if (out.values.numel())
    launch(op, x,
           Sort{descending, x.dtype(), rows.data(), out.values.data(), out.indices.data<int64_t>(), x.numel() / length,
                length, end, skip});
  return out;
}

// One element of each lane, which choose(OneOfEach) picks.
template <class Choose>
Indexed choose_one(const char* op, const Tensor& x, int64_t axis, bool keepdim, const Choose& choose) {
  const int d = wrap_axis(op, axis, x.dim());
  const int64_t length = x.dim() ? x.size(d) : 1;
  PYDL_CHECK(Index, length > 0, op, ": axis ", axis, " of shape ", x.sizes(), " is empty");
  const Indexed out = one_for_each_lane(x, d, keepdim);
  if (x.numel()) {
    const Tensor rows = as_contiguous(d < x.dim() - 1 ? movedim(x.alias(), {d}, {-1}) : x);
    choose(
        OneOfEach{x.dtype(), rows.data(), out.values.data(), out.indices.data<int64_t>(), x.numel() / length, length});
  }
  return record_picked(op, x, d, x.sizes().with(d, 1), out);
}

}  // namespace

Indexed arg_extremum(bool largest, const Tensor& x, int64_t axis, bool keepdim) {
  const char* op = largest ? "max" : "min";
  const int d = wrap_axis(op, axis, x.dim());
  const Lanes lanes = lanes_of(x.sizes(), d);
  PYDL_CHECK(Index, lanes.length > 0, op, ": cannot reduce an axis of size 0 in shape ", x.sizes());
  const Indexed out = one_for_each_lane(x, d, keepdim);
  const Tensor values = as_contiguous(x);
  if (x.numel())
    launch(op, x, ArgReduce{largest, x.dtype(), values.data(), out.values.data(), out.indices.data<int64_t>(), lanes});
  return record_picked(op, x, d, x.sizes().with(d, 1), out);
}

Indexed sort(const Tensor& x, int64_t axis, bool descending, std::optional<int64_t> k) {
  const char* op = k ? "topk" : "sort";
  const int d = wrap_axis(op, axis, x.dim());
  const int64_t length = lanes_of(x.sizes(), d).length, count = k.value_or(length);
  PYDL_CHECK(Value, count >= 0 && count <= length, "topk: k is ", count, " but dim ", d, " has size ", length);
  const Indexed rows = sorted_rows(op, x, d, descending, x.dim() ? count : 1);
  const Indexed out{swapped(rows.values, d), swapped(rows.indices, d)};
  return record_picked(op, x, d, out.values.sizes(), out);
}

Tensor argsort(const Tensor& x, int64_t axis, bool descending) {
  const int d = wrap_axis("argsort", axis, x.dim());
  return swapped(sorted_rows("argsort", x, d, descending, x.dim() ? x.size(d) : 1).indices, d);
}

Indexed kthvalue(const Tensor& x, int64_t k, int64_t axis, bool keepdim) {
  const int64_t length = lanes_of(x.sizes(), wrap_axis("kthvalue", axis, x.dim())).length;
  PYDL_CHECK(Value, length == 0 || (k >= 1 && k <= length), "kthvalue: k must be from 1 to ", length, ", got ", k);
  return choose_one("kthvalue", x, axis, keepdim, [&](const OneOfEach& c) {
    launch("kthvalue", x, Sort{false, c.dtype, c.x, c.values, c.indices, c.rows, c.length, k, k - 1});
  });
}

Indexed median(const Tensor& x, int64_t axis, bool keepdim) {
  return choose_one("median", x, axis, keepdim, [&](const OneOfEach& job) { launch("median", x, Median{job}); });
}

Tensor median_of_all(const Tensor& x) {
  if (x.numel() == 0) return sum(x) * NAN;
  const Tensor values = dense_values(x);
  const Tensor out = median(values.alias({x.numel()}, {1}, values.offset()), 0, false).values;
  return record("median", out, {x}, {x, out},
                [](Backward& b) { b.give(0, share_among_ties(b.saved(0), b.saved(1), b.grad, {})); });
}

Tensor quantile(const Tensor& x, const Tensor& q, std::optional<int64_t> axis, bool keepdim, Interpolation how) {
  check_real_operands("quantile", x);
  PYDL_CHECK(Value, q.dim() <= 1, "quantile: q must be 0-D or 1-D, got shape ", q.sizes());
  const Tensor fractions = q.is_number() ? full({}, item(q), x.dtype(), {}) : to(q, x.dtype());
  PYDL_CHECK(Value, item(truth(false, le(0, fractions) * le(fractions, 1), {}, false)).integer,
             "quantile: q must lie in [0, 1]");
  const int d = wrap_axis("quantile", axis.value_or(0), x.dim());
  const Tensor lanes = axis && x.dim() ? movedim(x, {d}, {-1}) : reshape(x, {x.numel()});
  const int64_t last = lanes.size(-1) - 1;
  PYDL_CHECK(Index, last >= 0, "quantile: there are no elements to rank in shape ", x.sizes());
  const Tensor ranks = fractions * Tensor::number(last);
  // One rank that the host knows needs only its two neighbours sorted.
  const bool known = is_host_scalar(ranks);
  const int64_t first = known ? lesser(item(ranks).as<int64_t>(), last) : 0,
                end = known ? lesser(first + 1, last) + 1 : last + 1;
  const Indexed sorted = sorted_rows("quantile", lanes, lanes.dim() - 1, false, end, first);
  record_picked("quantile", lanes, lanes.dim() - 1, sorted.values.sizes(), sorted);
  const auto at = [&](MapOp rounding) {
    const Tensor places = map(MapOp::Minimum, to(map(rounding, ranks.alias()), DType::Int64), Tensor::number(last));
    return known ? narrow(sorted.values, -1, item(places).integer - first, 1) : index_select(sorted.values, -1, places);
  };
  using enum Interpolation;
  Tensor result = at(how == Higher ? MapOp::Ceil : how == Nearest ? MapOp::Round : MapOp::Floor);
  if (how == Linear || how == Midpoint)
    result = map3(MapOp::Lerp, result, at(MapOp::Ceil), how == Linear ? map(MapOp::Frac, ranks) : Tensor::number(0.5));
  result = pick(truth(true, ne(lanes, lanes), Dims{-1}, true), NAN, result);
  Dims sizes = q.sizes();
  for (int i = 0; i < x.dim(); ++i)
    if (const bool stays = axis && i != d; stays || keepdim) sizes.push_back(stays ? x.size(i) : 1);
  return reshape(movedim(result, {-1}, {0}), sizes);
}

Indexed mode(const Tensor& x, int64_t axis, bool keepdim) {
  return choose_one("mode", x, axis, keepdim, [&](const OneOfEach& job) { launch("mode", x, Mode{job}); });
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
