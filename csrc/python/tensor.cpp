// A tensor's attributes, and its conversions to other dtypes, devices and Python values.
#include "ops/launch.h"
#include "python/bind.h"
#include "python/conversion.h"

namespace pydl::python {
namespace {

// The whole list, or its entry for one axis.
py::object whole_or_entry(const char* op, const Dims& values, std::optional<int64_t> axis, bool as_shape) {
  if (!axis) return as_shape ? to_python(Shape{values}) : to_python(values);
  PYDL_CHECK(Index, !values.empty(), op, ": dim ", *axis, " was given, but the tensor has no axes");
  return py::int_(values[wrap_axis(op, *axis, values.size())]);
}

Tensor convert(In self, const py::args& arguments, MaybeDevice device, MaybeDType dtype, bool, bool copy,
               std::optional<MemoryFormat> format) {
  int flags = 0;  // non_blocking, then copy
  for (const py::handle argument : arguments) {
    if (DType type; load(argument, type)) {
      dtype = type;
    } else if (is_tensor(argument)) {
      dtype = unwrap(argument).dtype();
      device = unwrap(argument).device();
    } else if (PyBool_Check(argument.ptr())) {
      if (flags++) copy = argument.ptr() == Py_True;
    } else if (!argument.is_none()) {
      PYDL_CHECK(Type, load(argument, device.emplace()), "to: expected a device, a dtype or a tensor, got ",
                 type_name(argument));
    }
  }
  return to(self, dtype.value_or(self.dtype()), device.value_or(self.device()), format.value_or(MemoryFormat::Preserve),
            copy);
}

void bind_attributes() {
  property("shape", [](In self) { return Shape{self.sizes()}; });
  property("ndim", [](In self) { return self.dim(); });
  property("dtype", [](In self) { return self.dtype(); });
  property("device", [](In self) { return self.device(); });
  property("is_cuda", [](In self) { return !self.device().is_cpu(); });
  using Axis = std::optional<int64_t>;
  method(
      "size", [](In self, Axis axis) { return whole_or_entry("size", self.sizes(), axis, true); }, "self"_a,
      "dim"_a = py::none());
  method(
      "stride", [](In self, Axis axis) { return whole_or_entry("stride", self.strides(), axis, false); }, "self"_a,
      "dim"_a = py::none());
  method("dim", [](In self) { return self.dim(); }, "self"_a);
  method("numel", [](In self) { return self.numel(); }, "self"_a);
  method("storage_offset", [](In self) { return self.offset(); }, "self"_a);
  method("element_size", [](In self) { return item_size(self.dtype()); }, "self"_a);
  method("data_ptr", [](In self) { return reinterpret_cast<uintptr_t>(self.data()); }, "self"_a);
  method("is_floating_point", [](In self) { return is_floating(self.dtype()); }, "self"_a);
  method("is_contiguous", has_format, "self"_a, "memory_format"_a = MemoryFormat::Contiguous);
  method(
      "__len__",
      [](In self) {
        PYDL_CHECK(Type, self.dim() > 0, "len() of a 0-d tensor");
        return self.size(0);
      },
      "self"_a);
}

void bind_values() {
  method("item", item, "self"_a);
  method("tolist", to_list, "self"_a);
  method("__float__", [](In self) { return item(self).as<double>(); }, "self"_a);
  method(
      "__int__", [](In self) { return py::int_(py::handle(reinterpret_cast<PyObject*>(&PyLong_Type))(item(self))); },
      "self"_a);
  method(
      "__bool__",
      [](In self) {
        PYDL_CHECK(Value, self.numel() == 1, "the truth of a tensor of shape ", self.sizes(),
                   " is ambiguous; use .any() or .all()");
        return item(self).as<bool>();
      },
      "self"_a);
  method(
      "__index__",
      [](In self) {
        PYDL_CHECK(Type, self.numel() == 1 && !is_floating(self.dtype()),
                   "only an integer tensor with one element can be an index");
        return item(self).integer;
      },
      "self"_a);
}

}  // namespace

void bind_tensor(py::module_& module) {
  bind_attributes();
  bind_values();
  method("to", convert, "self"_a, "device"_a = py::none(), "dtype"_a = py::none(), "non_blocking"_a = false,
         "copy"_a = false, "memory_format"_a = py::none());
  method("cpu", [](In self) { return to(self, self.dtype(), {}); }, "self"_a);
  method("type_as", [](In self, In other) { return to(self, other.dtype(), other.device()); }, "self"_a, "other"_a);
  static constexpr const char* kCasts[kDTypes] = {"bool", "byte", "int", "long", "float", "double"};
  for (int i = 0; i < kDTypes; ++i)
    method(kCasts[i], [i](In self) { return to(self, static_cast<DType>(i)); }, "self"_a);
  method("contiguous", contiguous, "self"_a, "memory_format"_a = MemoryFormat::Contiguous);
  both(module, "clone", pydl::clone, py::kw_only(), "memory_format"_a = MemoryFormat::Preserve);
  method(
      "copy_", [](In self, const Operand& source, bool) { return copy_(self, source); }, "self"_a, "src"_a,
      "non_blocking"_a = false);
  method("zero_", [](In self) { return copy_(self, Tensor::number(0)); }, "self"_a);
  method(
      "fill_",
      [](In self, const Operand& value) {
        PYDL_CHECK(Value, value.dim() == 0, "fill_: the value must be a number, got shape ", value.sizes());
        return copy_(self, value);
      },
      "self"_a, "value"_a);
}

}  // namespace pydl::python
