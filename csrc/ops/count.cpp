// Distinct values and histograms; declared in statistics.h.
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

Scalar extreme(bool largest, const Tensor& x) { return item(extremum(largest, x, {}, false)); }

Tensor histogram(const char* op, const Tensor& x, int64_t bins, double low = 0, double high = 0) {
  const Tensor counts = full({bins}, 0, DType::Int64, x.device());
  const Tensor values = dense_values(x);
  if (x.numel()) launch(op, x, Histogram{x.dtype(), values.data(), counts.data<int64_t>(), x.numel(), bins, low, high});
  return counts;
}

// The last two are undefined unless they were asked for.
struct Distinct {
  Tensor values, inverse, counts;
};

Tensor true_positions(const Tensor& mask) { return select(nonzero(mask), 1, 0); }

Tensor as_rows(const Tensor& slices) {
  return reshape(slices, {slices.size(0), slices.sizes().slice(1, slices.dim()).product()});
}

Tensor without_repeats(const Tensor& vector) {
  const Tensor values = as_contiguous(vector), out = empty_like(values);
  const Tensor found = Tensor::empty({}, DType::Int64, out.device());
  launch("unique", out, DropRepeats{out.dtype(), values.data(), out.data(), found.data<int64_t>(), out.numel()});
  const Tensor kept = out.alias({item(found).integer}, {1}, 0);
  return 2 * kept.numel() < out.numel() ? clone(kept) : kept;  // which frees the rest
}

// Collapses the runs of equal slices along the first axis.
Distinct runs_of(const Tensor& slices, bool inverse, bool counts) {
  const int64_t length = slices.size(0);
  if (slices.dim() == 1 && length > 0 && !inverse && !counts) return {without_repeats(slices)};
  const Tensor starts = full({length}, true, DType::Bool, slices.device());
  if (length > 1) {
    const Tensor changes = ne(slice(slices, 0, 1, length - 1, 1), slice(slices, 0, 0, length - 1, 1));
    copy_values(slice(starts, 0, 1, length - 1, 1),
                changes.dim() > 1 ? truth(true, as_rows(changes), Dims{1}, false) : changes);
  }
  const Tensor positions = true_positions(starts);
  return {index_select(slices, 0, positions),
          inverse ? map_(MapOp::Add, cumsum(starts, 0), Tensor::number(1), -1) : Tensor(),
          counts ? diff(positions, 1, 0, {}, full({1}, length, DType::Int64, slices.device())) : Tensor()};
}

// Many integers from a narrow range need no sort. On a GPU, learning the range would mean another wait.
std::optional<Distinct> by_counting(const Tensor& x, bool inverse, bool counts) {
  if (!x.device().is_cpu() || category(x.dtype()) != 1 || x.dim() > 1 || x.numel() < 256) return {};
  const int64_t low = extreme(false, x).integer;
  const uint64_t range = static_cast<uint64_t>(extreme(true, x).integer) - static_cast<uint64_t>(low);
  if (range > 2 * static_cast<uint64_t>(x.numel())) return {};
  const Tensor offset = Tensor::number(low), bins = low ? x - offset : x;
  const Tensor all = histogram("unique", bins, static_cast<int64_t>(range) + 1), present = to(all, DType::Bool);
  const Tensor positions = true_positions(present);
  return Distinct{to(positions + offset, x.dtype()),
                  inverse ? index_select(cumsum(present, 0) - 1, 0, to(bins, DType::Int64)) : Tensor(),
                  counts ? index_select(all, 0, positions) : Tensor()};
}

Distinct by_sorting(const Tensor& slices, bool inverse, bool counts) {
  Indexed sorted;
  if (slices.dim() == 1) {
    sorted = sort(slices, 0, false, {});
  } else {
    const Tensor rows = as_rows(slices);
    Tensor order = arange(0, slices.size(0), 1, DType::Int64, slices.device());
    for (int64_t column = rows.numel() ? rows.size(1) - 1 : -1; column >= 0; --column)
      order = index_select(order, 0, argsort(index_select(select(rows, 1, column), 0, order), 0, false));
    sorted = {index_select(slices, 0, order), order};
  }
  Distinct found = runs_of(sorted.values, inverse, counts);
  if (inverse) found.inverse = scatter(Into::Own, empty_like(found.inverse), 0, sorted.indices, found.inverse, false);
  return found;
}

}  // namespace

std::vector<Tensor> unique(const Tensor& x, std::optional<int64_t> axis, bool consecutive, bool inverse, bool counts) {
  PYDL_CHECK(Index, !axis || x.dim() > 0, "unique: a tensor without axes has no dim ", *axis);
  const int d = axis ? wrap_axis("unique", *axis, x.dim()) : 0;
  const Tensor slices = !axis && x.dim() != 1 ? reshape(x.alias(), {x.numel()})
                        : d                   ? movedim(x.alias(), {d}, {0})
                                              : x.alias();
  std::optional<Distinct> found = consecutive ? runs_of(slices, inverse, counts) : by_counting(slices, inverse, counts);
  if (!found) found = by_sorting(slices, inverse, counts);
  std::vector<Tensor> results{d ? movedim(found->values, {0}, {d}) : found->values};
  if (inverse) results.push_back(axis ? found->inverse : view(found->inverse, x.sizes()));
  if (counts) results.push_back(found->counts);
  return results;
}

Tensor bincount(const Tensor& x, const Tensor& weights, int64_t least_length) {
  PYDL_CHECK(Value, x.dim() == 1, "bincount: input must be 1-D, got shape ", x.sizes());
  PYDL_CHECK(Type, category(x.dtype()) == 1, "bincount: input must hold integers, got ", x.dtype());
  const int64_t lowest = lesser(x.numel() ? extreme(false, x).integer : 0, least_length);
  PYDL_CHECK(Value, lowest >= 0, "bincount: values and minlength must not be negative, got ", lowest);
  const int64_t largest = x.numel() ? extreme(true, x).integer : -1;
  PYDL_CHECK(Value, largest < INT64_MAX, "bincount: the value ", largest, " is too large");
  const int64_t bins = greater(largest + 1, least_length);
  if (!weights) return histogram("bincount", x, bins);
  PYDL_CHECK(Value, weights.sizes() == x.sizes(), "bincount: weights must have shape ", x.sizes(), ", got ",
             weights.sizes());
  const Tensor terms = is_floating(weights.dtype()) ? weights : to(weights, DType::Float64);
  return index_add(Into::Own, full({bins}, 0, terms.dtype(), x.device()), 0, to(x, DType::Int64), terms);
}

Tensor histc(const Tensor& x, int64_t bins, double low, double high) {
  check_real_operands("histc", x);
  if (low == high && x.numel()) low = extreme(false, x.alias()).real, high = extreme(true, x.alias()).real;
  if (low == high) --low, ++high;
  PYDL_CHECK(Value, bins > 0 && low < high && std::isfinite((high - low) * static_cast<double>(bins)),
             "histc: expected bins > 0 and a finite range, got ", bins, " bins from ", low, " to ", high);
  // The kernel computes in the type of its input, in which the range must neither vanish nor overflow.
  const float span = (static_cast<float>(high) - static_cast<float>(low)) * static_cast<float>(bins);
  const Tensor values = span > 0 && std::isfinite(span) ? x : to(x.alias(), DType::Float64);
  return to(histogram("histc", values, bins, low, high), x.dtype());
}

}  // namespace pydl
