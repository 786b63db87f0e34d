// Subscripts, gather and scatter, and looking values up.
#include "ops/elementwise.h"
#include "ops/lookup.h"
#include "ops/scatter_reduce.h"
#include "ops/subscript.h"
#include "python/bind.h"
#include "python/conversion.h"

namespace pydl::python {
namespace {

using Kind = Subscript::Kind;

Subscript load_subscript(py::handle object) {
  PyObject* pointer = object.ptr();
  if (is_tensor(object)) return {.kind = Kind::Tensor, .tensor = unwrap(object)};
  if (object.is_none()) return {Kind::NewAxis};
  if (pointer == Py_Ellipsis) return {Kind::Ellipsis};
  if (PySlice_Check(pointer)) {
    Py_ssize_t start, stop, step;
    if (PySlice_Unpack(pointer, &start, &stop, &step) < 0) throw py::error_already_set();
    return {Kind::Slice, start, stop, step};
  }
  if (int64_t index; load(object, index)) return {Kind::Integer, index};
  PYDL_CHECK(
      Index,
      PyBool_Check(pointer) || is_array_scalar(object) || (PySequence_Check(pointer) && !PyUnicode_Check(pointer)),
      "only integers, slices, None, ... and integer or bool tensors are valid indices, got ", type_name(object));
  const Tensor index = copy_data(object, {});
  return {.kind = Kind::Tensor,
          .tensor = index.numel() == 0 && is_floating(index.dtype()) ? to(index, DType::Int64) : index};
}

std::vector<Subscript> load_subscripts(const py::object& key) {
  if (!PyTuple_Check(key.ptr())) return {load_subscript(key)};
  std::vector<Subscript> subscripts;
  subscripts.reserve(PyTuple_GET_SIZE(key.ptr()));
  for (const py::handle entry : key) subscripts.push_back(load_subscript(entry));
  return subscripts;
}

// Binds a write as `name_`, and as `name` into a copy.
template <class... Arguments, class... Extra>
void bind_write(py::module_& module, const std::string& name, Tensor (*op)(Into, In, Arguments...),
                const Extra&... extra) {
  const auto into = [op](Into place) {
    return [=](In x, Arguments... arguments) { return op(place, x, arguments...); };
  };
  method((name + "_").c_str(), into(Into::Self), "self"_a, extra...);
  both(module, name.c_str(), into(Into::Copy), extra...);
}

Tensor scatter_values(Into into, In x, int64_t axis, In index, const std::optional<Operand>& source,
                      std::optional<Scalar> value) {
  PYDL_CHECK(Type, source.has_value() != value.has_value(), "scatter: expected either src or value");
  return scatter(into, x, axis, index, source ? Tensor(*source) : Tensor::number(*value), false);
}

Tensor scatter_sums(Into into, In x, int64_t axis, In index, In source) {
  return scatter(into, x, axis, index, source, true);
}

Tensor add_slices(Into into, In x, int64_t axis, In index, In source, Scalar alpha) {
  return index_add(into, x, axis, index, alpha.as<double>() == 1 ? source : source * Tensor::number(alpha));
}

Tensor fill_slices(Into into, In x, int64_t axis, In index, const Operand& value) {
  return index_fill(into, x, axis, index, value);
}

Tensor put_values(Into into, In x, const py::sequence& indices, In values, bool accumulate) {
  return set_item(into, x, load_subscripts(py::tuple(indices)), values, accumulate);
}

void bind_writes(py::module_& module) {
  bind_write(module, "scatter", scatter_values, "dim"_a, "index"_a, "src"_a = py::none(), "value"_a = py::none());
  bind_write(module, "scatter_add", scatter_sums, "dim"_a, "index"_a, "src"_a);
  bind_write(module, "scatter_reduce", scatter_reduce, "dim"_a, "index"_a, "src"_a, "reduce"_a, py::kw_only(),
             "include_self"_a = true,
             R"(`scatter`, where the values for one place give their "sum", "prod", "mean", "amax" or "amin".)");
  bind_write(module, "index_reduce", index_reduce, "dim"_a, "index"_a, "source"_a, "reduce"_a, py::kw_only(),
             "include_self"_a = true, "`index_add` with one of the reductions of `scatter_reduce`.");
  bind_write(module, "index_add", add_slices, "dim"_a, "index"_a, "source"_a, "alpha"_a = 1);
  bind_write(module, "index_copy", index_copy, "dim"_a, "index"_a, "source"_a,
             "Copies the i-th slice of `source` to the slice `index[i]` of axis `dim`.");
  bind_write(module, "index_fill", fill_slices, "dim"_a, "index"_a, "value"_a,
             "Fills the slices `index` of axis `dim`.");
  bind_write(module, "index_put", put_values, "indices"_a, "values"_a, "accumulate"_a = false);
  bind_write(module, "masked_scatter", masked_scatter, "mask"_a, "source"_a,
             "Replaces the elements where `mask` is true with the first elements of `source`, in order.");
  both(
      module, "select_scatter",
      [](In x, const Operand& source, int64_t axis, int64_t index) { return select_scatter(x, source, axis, index); },
      "src"_a, "dim"_a, "index"_a, "A copy with `select(dim, index)` replaced.");
  both(
      module, "slice_scatter",
      [](In x, In source, int64_t axis, std::optional<int64_t> start, std::optional<int64_t> end, int64_t step) {
        return slice_scatter(x, source, axis, {Kind::Slice, start.value_or(0), end.value_or(INT64_MAX), step});
      },
      "src"_a, "dim"_a = 0, "start"_a = py::none(), "end"_a = py::none(), "step"_a = 1,
      "A copy with a slice of axis `dim` replaced.");
}

void bind_reads(py::module_& module) {
  both(module, "gather", gather, "dim"_a, "index"_a);
  both(module, "index_select", index_select, "dim"_a, "index"_a);
  both(module, "take", take_flat, "index"_a, "Elements of the flattened input, in the shape of `index`.");
  both(module, "take_along_dim", take_along, "indices"_a, "dim"_a = py::none(),
       "`gather`, with the other axes broadcast; without `dim`, on the flattened input.");
  both(module, "masked_select", masked_select, "mask"_a,
       "A vector of the elements where `mask` is true; the two broadcast.");
  both(
      module, "nonzero",
      [](In x, bool as_tuple) -> py::object {
        return as_tuple ? py::tuple(py::cast(nonzero_positions(x))) : wrap(nonzero(x));
      },
      py::kw_only(), "as_tuple"_a = false);
  both(module, "argwhere", nonzero, "The positions of the non-zero elements, (count, input.ndim).");
  function(
      module, "bucketize",
      [](const Operand& x, In boundaries, bool as_int32, bool right) {
        return bucketize(x, boundaries, as_int32, right);
      },
      "input"_a, "boundaries"_a, py::kw_only(), "out_int32"_a = false, "right"_a = false,
      "For each element, how many of the ascending `boundaries` are below it (with `right`, not above it).");
  function(
      module, "isin",
      [](const Operand& x, const Operand& candidates, bool, bool invert) { return isin(x, candidates, invert); },
      "elements"_a, "test_elements"_a, py::kw_only(), "assume_unique"_a = false, "invert"_a = false,
      "Whether each element is among `test_elements`.");
}

}  // namespace

void bind_indexing(py::module_& module) {
  method(
      "__getitem__", [](In self, const py::object& key) { return get_item(self, load_subscripts(key)); }, "self"_a,
      "key"_a);
  method(
      "__setitem__",
      [](In self, const py::object& key, const py::object& value) {
        Operand source;
        if (!load(value, source)) source = copy_data(value, self.dtype());
        set_item(Into::Self, self, load_subscripts(key), source, false);
      },
      "self"_a, "key"_a, "value"_a);
  bind_reads(module);
  bind_writes(module);
}

}  // namespace pydl::python
