// Subscripts, gather and scatter.
#include "ops/elementwise.h"
#include "ops/index.h"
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

// Binds an in-place op as `name_`, and as `name` on a copy.
template <class... Arguments, class... Extra>
void bind_with_copy(py::module_& module, const std::string& name, Tensor (*op)(In, Arguments...),
                    const Extra&... extra) {
  method((name + "_").c_str(), op, "self"_a, extra...);
  both(module, name.c_str(), [op](In x, Arguments... arguments) { return op(clone(x), arguments...); }, extra...);
}

Tensor scatter_values(In x, int64_t axis, In index, const std::optional<Operand>& source, std::optional<Scalar> value) {
  PYDL_CHECK(Type, source.has_value() != value.has_value(), "scatter: expected either src or value");
  return scatter_(x, axis, index, source ? Tensor(*source) : Tensor::number(*value), false);
}

Tensor scatter_sums(In x, int64_t axis, In index, In source) { return scatter_(x, axis, index, source, true); }

Tensor add_slices(In x, int64_t axis, In index, In source, Scalar alpha) {
  return index_add_(x, axis, index, alpha.as<double>() == 1 ? source : source * Tensor::number(alpha));
}

Tensor put_values(In x, const py::sequence& indices, In values, bool accumulate) {
  set_item(x, load_subscripts(py::tuple(indices)), values, accumulate);
  return x;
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
        set_item(self, load_subscripts(key), source, false);
      },
      "self"_a, "key"_a, "value"_a);
  both(module, "gather", gather, "dim"_a, "index"_a);
  both(module, "index_select", index_select, "dim"_a, "index"_a);
  bind_with_copy(module, "scatter", scatter_values, "dim"_a, "index"_a, "src"_a = py::none(), "value"_a = py::none());
  bind_with_copy(module, "scatter_add", scatter_sums, "dim"_a, "index"_a, "src"_a);
  bind_with_copy(module, "index_add", add_slices, "dim"_a, "index"_a, "source"_a, "alpha"_a = 1);
  bind_with_copy(module, "index_put", put_values, "indices"_a, "values"_a, "accumulate"_a = false);
  both(
      module, "nonzero",
      [](In x, bool as_tuple) -> py::object {
        return as_tuple ? py::tuple(py::cast(nonzero_positions(x))) : wrap(nonzero(x));
      },
      py::kw_only(), "as_tuple"_a = false);
}

}  // namespace pydl::python
