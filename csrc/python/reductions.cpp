// Reductions, scans, sorting and matrix products. NumPy's `axis` and `keepdims` work too, as in PyTorch.
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/order.h"
#include "ops/softmax.h"
#include "ops/statistics.h"
#include "ops/view.h"
#include "python/bind.h"

namespace pydl::python {

namespace {

using Axis = std::optional<int64_t>;
using Reducer = std::function<Tensor(const Tensor&, const Axes&, bool)>;

template <class T>
const std::optional<T>& either(const std::optional<T>& dim, const std::optional<T>& axis) {
  PYDL_CHECK(Type, !dim || !axis, "dim and axis are the same argument; give only one");
  return dim ? dim : axis;
}

void bind_reducer(py::module_& module, const char* name, const Reducer& reduce) {
  both(
      module, name,
      [reduce](In x, const Axes& dim, bool keepdim, MaybeDType dtype, const Axes& axis, bool keepdims) {
        return converted(reduce(converted(x, dtype), either(dim, axis), keepdim || keepdims), dtype);
      },
      "dim"_a = py::none(), "keepdim"_a = false, py::kw_only(), "dtype"_a = py::none(), "axis"_a = py::none(),
      "keepdims"_a = false);
}

void bind_spread(py::module_& module, const char* name, decltype(&variance) spread) {
  both(
      module, name,
      [name, spread](In x, const py::object& dim, bool unbiased, bool keepdim, std::optional<double> correction,
                     const Axes& axis, bool keepdims) {
        Axes axes;
        if (PyBool_Check(dim.ptr()))  // var(x, unbiased)
          unbiased = dim.cast<bool>();
        else if (!dim.is_none())
          PYDL_CHECK(Type, load(dim, axes.emplace()), name, ": dim must be an integer or a sequence of them, got ",
                     type_name(dim));
        return spread(x, either(axes, axis), correction.value_or(unbiased), keepdim || keepdims);
      },
      "dim"_a = py::none(), "unbiased"_a = true, "keepdim"_a = false, py::kw_only(), "correction"_a = py::none(),
      "axis"_a = py::none(), "keepdims"_a = false);
}

void bind_extremes(py::module_& module, const std::string& name, bool largest) {
  bind_reducer(module, ("a" + name).c_str(),
               [largest](In x, const Axes& axes, bool keepdim) { return extremum(largest, x, axes, keepdim); });
  both(
      module, ("cum" + name).c_str(), [largest](In x, int64_t dim) { return running_extremum(largest, x, dim); },
      "dim"_a);
  // max(x) is a tensor, max(x, dim) values and indices, and max(x, other) the elementwise maximum.
  both(
      module, name.c_str(),
      [largest](In x, const py::object& dim, bool keepdim, Axis axis, bool keepdims, const OptionalTensor& other) {
        if (other || is_tensor(dim))
          return wrap(map(largest ? MapOp::Maximum : MapOp::Minimum, x, other ? other : unwrap(dim)));
        PYDL_CHECK(Type, dim.is_none() || load(dim, axis.emplace()), "max and min take a dim or a tensor, got ",
                   type_name(dim), "; for a bound, use clamp");
        return axis ? to_python(arg_extremum(largest, x, *axis, keepdim || keepdims))
                    : wrap(extremum(largest, x, {}, false));
      },
      "dim"_a = py::none(), "keepdim"_a = false, py::kw_only(), "axis"_a = py::none(), "keepdims"_a = false,
      "other"_a = py::none());
  both(
      module, ("arg" + name).c_str(),
      [largest](In x, Axis dim, bool keepdim, Axis axis, bool keepdims) {
        if (either(dim, axis)) return arg_extremum(largest, x.alias(), *either(dim, axis), keepdim || keepdims).indices;
        const Tensor index = arg_extremum(largest, flatten(x.alias(), 0, -1), 0, false).indices;
        return keepdim || keepdims ? view(index, Dims::filled(x.dim(), 1)) : index;
      },
      "dim"_a = py::none(), "keepdim"_a = false, py::kw_only(), "axis"_a = py::none(), "keepdims"_a = false);
}

void bind_along_axis(py::module_& module, const char* name, Tensor (*op)(const Tensor&, int64_t)) {
  both(
      module, name,
      [name, op](In x, Axis dim, MaybeDType dtype, Axis axis) {
        PYDL_CHECK(Type, either(dim, axis), name, ": expected a dim");
        return converted(op(converted(x, dtype), *either(dim, axis)), dtype);
      },
      "dim"_a = py::none(), "dtype"_a = py::none(), py::kw_only(), "axis"_a = py::none());
}

void bind_products(py::module_& module) {
  both(module, "matmul", matmul, "other"_a);
  method("__matmul__", [](In a, const Operand& b) { return matmul(a, b); }, "self"_a, "other"_a, py::is_operator());
  method("__rmatmul__", [](In a, const Operand& b) { return matmul(b, a); }, "self"_a, "other"_a, py::is_operator());
  for (const auto& [name, axes] : {std::pair("mm", 2), std::pair("bmm", 3)})
    both(
        module, name,
        [name = name, axes = axes](In a, In b) {
          PYDL_CHECK(Value, a.dim() == axes && b.dim() == axes && (axes == 2 || a.size(0) == b.size(0)), name,
                     ": expected two ", axes == 2 ? "matrices" : "equal batches of matrices", ", got shapes ",
                     a.sizes(), " and ", b.sizes());
          return matmul(a, b);
        },
        "mat2"_a);
}

}  // namespace

void bind_reductions(py::module_& module) {
  bind_reducer(module, "sum", sum);
  bind_reducer(module, "mean", mean);
  bind_reducer(module, "prod", prod);
  bind_reducer(module, "logsumexp", logsumexp);
  bind_reducer(module, "any", [](In x, const Axes& axes, bool keepdim) { return truth(true, x, axes, keepdim); });
  bind_reducer(module, "all", [](In x, const Axes& axes, bool keepdim) { return truth(false, x, axes, keepdim); });
  bind_reducer(module, "nanmean", nanmean);
  bind_spread(module, "var", variance);
  bind_spread(module, "std", deviation);
  bind_extremes(module, "max", true);
  bind_extremes(module, "min", false);
  bind_along_axis(module, "cumsum", cumsum);
  bind_along_axis(module, "cumprod", cumprod);
  bind_along_axis(module, "logcumsumexp", logcumsumexp);
  bind_along_axis(module, "softmax", [](In x, int64_t axis) { return softmax(x, axis, false); });
  bind_along_axis(module, "log_softmax", [](In x, int64_t axis) { return softmax(x, axis, true); });
  // Every sort is stable, and every topk sorted.
  both(
      module, "sort", [](In x, int64_t axis, bool descending, bool) { return sort(x, axis, descending, {}); },
      "dim"_a = -1, "descending"_a = false, "stable"_a = false);
  both(
      module, "topk",
      [](In x, int64_t k, Axis axis, bool largest, bool) { return sort(x, axis.value_or(-1), largest, k); }, "k"_a,
      "dim"_a = py::none(), "largest"_a = true, "sorted"_a = true);
  function(
      module, "searchsorted",
      [](In sorted, const Operand& values, bool right) { return searchsorted(sorted, values, right); },
      "sorted_sequence"_a, "values"_a, py::kw_only(), "right"_a = false);
  bind_products(module);
}

}  // namespace pydl::python
