// The rarer reductions, order statistics, counting, norms and distances.
#include "ops/statistics.h"

#include <algorithm>
#include <variant>

#include "ops/copy.h"
#include "ops/elementwise.h"
#include "python/bind.h"
#include "python/conversion.h"

namespace pydl::python {
namespace {

using Axis = std::optional<int64_t>;

py::object one_or_tuple(const std::vector<Tensor>& results) {
  return results.size() == 1 ? wrap(results[0]) : py::object(as_tuple(results));
}

void bind_order(py::module_& module) {
  both(
      module, "argsort", [](In x, int64_t axis, bool descending, bool) { return argsort(x, axis, descending); },
      "dim"_a = -1, "descending"_a = false, py::kw_only(), "stable"_a = false,
      "The indices that sort along `dim`. Equal elements always keep their order.");
  both(module, "kthvalue", kthvalue, "k"_a, "dim"_a = -1, "keepdim"_a = false,
       "The k-th smallest element along `dim`, counting from 1, as the named pair (values, indices).");
  both(
      module, "median",
      [](In x, Axis axis, bool keepdim) {
        return axis ? to_python(median(x, *axis, keepdim)) : wrap(median_of_all(x));
      },
      "dim"_a = py::none(), "keepdim"_a = false,
      "The lower median of all elements, or along `dim` the named pair (values, indices). NaN spreads.");
  both(
      module, "quantile",
      [](In x, const py::object& q, Axis axis, bool keepdim, std::string_view interpolation) {
        constexpr std::string_view kNames[] = {"linear", "lower", "higher", "nearest", "midpoint"};
        const auto* found = std::ranges::find(kNames, interpolation);
        PYDL_CHECK(Value, found != std::end(kNames),
                   "quantile: interpolation must be linear, lower, higher, nearest or midpoint, got '", interpolation,
                   "'");
        Operand fractions;
        if (!load(q, fractions)) fractions = to(copy_data(q, x.dtype()), x.dtype(), x.device());
        return quantile(x, fractions, axis, keepdim, static_cast<Interpolation>(found - kNames));
      },
      "q"_a, "dim"_a = py::none(), "keepdim"_a = false, py::kw_only(), "interpolation"_a = "linear",
      "The q-th quantiles along `dim`, or of all elements. A vector `q` adds a first axis. NaN spreads.");
  both(module, "mode", mode, "dim"_a = -1, "keepdim"_a = false,
       "The smallest of the most frequent elements along `dim`, as the named pair (values, indices).");
}

void bind_counting(py::module_& module) {
  both(
      module, "count_nonzero", [](In x, const Axes& axes) { return sum(to(x, DType::Bool), axes); },
      "dim"_a = py::none());
  both(
      module, "unique",
      [](In x, bool, bool inverse, bool counts, Axis axis) {
        return one_or_tuple(unique(x, axis, false, inverse, counts));
      },
      "sorted"_a = true, "return_inverse"_a = false, "return_counts"_a = false, "dim"_a = py::none(),
      "The distinct elements, or slices along `dim`, in order; on request also where each went and how often it came.");
  both(
      module, "unique_consecutive",
      [](In x, bool inverse, bool counts, Axis axis) { return one_or_tuple(unique(x, axis, true, inverse, counts)); },
      "return_inverse"_a = false, "return_counts"_a = false, "dim"_a = py::none(),
      "`unique`, for runs of equal neighbours and without sorting.");
  both(
      module, "bincount",
      [](In x, const OptionalTensor& weights, int64_t least) { return bincount(x, weights, least); },
      "weights"_a = py::none(), "minlength"_a = 0,
      "How often each integer from 0 up occurs in a vector, or the sum of its `weights`.");
  both(module, "histc", histc, "bins"_a = 100, "min"_a = 0.0, "max"_a = 0.0,
       "Counts in `bins` equal bins from `min` to `max`; if those are equal, over the data's range.");
}

void bind_lengths(py::module_& module) {
  both(
      module, "norm",
      [](In x, const std::optional<std::variant<double, std::string>>& order, const Axes& axes, bool keepdim,
         MaybeDType dtype) {
        const std::string* name = order ? std::get_if<std::string>(&*order) : nullptr;
        PYDL_CHECK(Value, !name || *name == "fro", "norm: p must be a number or \"fro\", got '", *name, "'");
        return norm(converted(x, dtype), order && !name ? std::get<double>(*order) : 2, axes, keepdim);
      },
      "p"_a = "fro", "dim"_a = py::none(), "keepdim"_a = false, py::kw_only(), "dtype"_a = py::none(),
      "The vector p-norm over the axes `dim`, by default all. Its gradient at zero is zero.");
  both(module, "renorm", renorm, "p"_a, "dim"_a, "maxnorm"_a,
       "Scales down each slice along `dim` whose p-norm is above `maxnorm`.");
  function(
      module, "cdist",
      [](In a, In b, double p, std::string_view how) {
        constexpr const char *kIfMany = "use_mm_for_euclid_dist_if_necessary", *kAlways = "use_mm_for_euclid_dist",
                             *kNever = "donot_use_mm_for_euclid_dist";
        PYDL_CHECK(Value, how == kIfMany || how == kAlways || how == kNever, "cdist: compute_mode must be ", kIfMany,
                   ", ", kAlways, " or ", kNever, ", got '", how, "'");
        const auto many = [](In x) { return x.dim() >= 2 && x.size(-2) > 25; };
        return cdist(a, b, p, how == kIfMany ? many(a) || many(b) : how == kAlways);
      },
      "x1"_a, "x2"_a, "p"_a = 2.0, "compute_mode"_a = "use_mm_for_euclid_dist_if_necessary",
      "The p-norm distance between every row of x1 (..., M, D) and every row of x2 (..., N, D), as (..., M, N).\n\n"
      "For p = 2 and more than 25 rows it uses a matrix product, which is faster but less exact for close points.");
  function(module, "_pairwise_distance", pairwise_distance, "x1"_a, "x2"_a, "p"_a, "eps"_a, "keepdim"_a);
  function(module, "pdist", pdist, "input"_a, "p"_a = 2.0, "The distance of each row of (N, D) from each later one.");
}

}  // namespace

void bind_statistics(py::module_& module) {
  both(
      module, "nansum",
      [](In x, const Axes& axes, bool keepdim, MaybeDType dtype) {
        const bool loses_nan = dtype && !is_floating(*dtype);
        return converted(
            nansum(converted(loses_nan ? masked_fill(x, ne(x, x), Tensor::number(0)) : x, dtype), axes, keepdim),
            dtype);
      },
      "dim"_a = py::none(), "keepdim"_a = false, py::kw_only(), "dtype"_a = py::none(), "`sum`, with NaN as zero.");
  both(
      module, "aminmax",
      [](In x, const Axes& axes, bool keepdim) {
        static const py::handle type = py::object(py::module_::import("pydl._tuples").attr("MinMax")).release();
        return type(extremum(false, x, axes, keepdim), extremum(true, x, axes, keepdim));
      },
      py::kw_only(), "dim"_a = py::none(), "keepdim"_a = false, "The named pair (min, max).");
  both(module, "cov", covariance, py::kw_only(), "correction"_a = 1,
       "The covariance matrix of variables (V, N) with N observations each; of a vector, its variance.");
  both(
      module, "diff",
      [](In x, int64_t n, int64_t axis, const OptionalTensor& before, const OptionalTensor& after) {
        return diff(x, n, axis, before, after);
      },
      "n"_a = 1, "dim"_a = -1, "prepend"_a = py::none(), "append"_a = py::none(),
      "Differences of neighbours along `dim`, taken `n` times.");
  bind_order(module);
  bind_counting(module);
  bind_lengths(module);
}

}  // namespace pydl::python
