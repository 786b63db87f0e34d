// dtype, device and memory_format.
#include <charconv>

#include "python/bind.h"

namespace pydl::python {
namespace {

struct DTypeObject {
  DType value;
};
struct DeviceObject {
  Device value;
};
struct FormatObject {
  MemoryFormat value;
};

constexpr const char* kFormatNames[] = {"contiguous_format", "channels_last", "preserve_format"};
py::handle dtypes[kDTypes], formats[std::size(kFormatNames)], cpu_device;

template <class Enum, size_t kCount>
bool load_singleton(py::handle object, const py::handle (&singletons)[kCount], Enum& out) {
  for (size_t i = 0; i < kCount; ++i)
    if (object.is(singletons[i])) return out = static_cast<Enum>(i), true;
  return false;
}

Device parse_device(std::string_view text) {
  if (text == "cpu" || text == "cpu:0") return {};
  Device device{DeviceType::Cuda};
  const char* end = text.data() + text.size();
  const bool numbered =
      text.starts_with("cuda:") && std::from_chars(text.data() + 5, end, device.index).ptr == end && device.index >= 0;
  PYDL_CHECK(Value, text == "cuda" || numbered, "unknown device \"", text, "\"; expected cpu, cuda or cuda:N");
  return device;
}

bool load_unresolved(py::handle object, Device& out) {
  if (PyUnicode_Check(object.ptr()))
    out = parse_device(object.cast<std::string_view>());
  else if (py::isinstance<DeviceObject>(object))
    out = object.cast<const DeviceObject&>().value;
  else if (PyLong_CheckExact(object.ptr()))
    out = parse_device("cuda:" + std::string(py::str(object)));
  else
    return false;
  return true;
}

std::string device_name(const DeviceObject& device) { return (std::ostringstream() << device.value).str(); }

void bind_dtype(py::module_& module) {
  py::class_<DTypeObject> type(module, "dtype", "The type of a tensor's elements.");
  type.def_property_readonly("is_floating_point", [](DTypeObject self) { return is_floating(self.value); })
      .def_property_readonly("itemsize", [](DTypeObject self) { return item_size(self.value); })
      .def_property_readonly("name", [](DTypeObject self) { return name_of(self.value); })
      .def("__reduce__", [](DTypeObject self) { return name_of(self.value); })
      .def("__repr__", [](DTypeObject self) { return std::string("pydl.") + name_of(self.value); });
  add_public(module, "dtype", type);
  for (int i = 0; i < kDTypes; ++i) {
    const auto value = static_cast<DType>(i);
    add_public(module, name_of(value), dtypes[i] = py::cast(DTypeObject{value}).release());
  }
}

void bind_device(py::module_& module) {
  py::class_<DeviceObject> type(module, "device", "Where a tensor lives: \"cpu\", \"cuda\" or \"cuda:N\".");
  type.def(py::init([](const py::object& name, std::optional<int> index) {
             DeviceObject device;
             PYDL_CHECK(Type, load_unresolved(name, device.value), "device: expected a string, got ", type_name(name));
             return index ? DeviceObject{parse_device(device_name(device) + ":" + std::to_string(*index))} : device;
           }),
           "type"_a, "index"_a = py::none())
      .def_property_readonly("type", [](DeviceObject self) { return self.value.is_cpu() ? "cpu" : "cuda"; })
      .def_property_readonly(
          "index",
          [](DeviceObject self) { return self.value.index < 0 ? std::nullopt : std::optional(self.value.index); })
      .def("__eq__",
           [](DeviceObject self, const py::object& other) {
             return py::isinstance<DeviceObject>(other) && self.value == other.cast<DeviceObject>().value;
           })
      .def("__hash__", [](DeviceObject self) { return self.value.is_cpu() ? 0 : self.value.index + 2; })
      .def("__reduce__",
           [](DeviceObject self) -> py::tuple {
             return py::make_tuple(py::type::of<DeviceObject>(), py::make_tuple(device_name(self)));
           })
      .def("__str__", device_name)
      .def("__repr__", [](DeviceObject self) {
        const std::string index = self.value.index < 0 ? "" : ", index=" + std::to_string(self.value.index);
        return std::string("device(type='") + (self.value.is_cpu() ? "cpu'" : "cuda'") + index + ")";
      });
  add_public(module, "device", type);
  cpu_device = py::cast(DeviceObject{}).release();
}

void bind_memory_format(py::module_& module) {
  py::class_<FormatObject> type(module, "memory_format", "The order of a tensor's elements in memory.");
  type.def("__reduce__", [](FormatObject self) { return kFormatNames[static_cast<int>(self.value)]; })
      .def("__repr__",
           [](FormatObject self) { return std::string("pydl.") + kFormatNames[static_cast<int>(self.value)]; });
  add_public(module, "memory_format", type);
  for (size_t i = 0; i < std::size(formats); ++i)
    add_public(module, kFormatNames[i], formats[i] = py::cast(FormatObject{static_cast<MemoryFormat>(i)}).release());
}

}  // namespace

bool load(py::handle object, DType& out) {
  // Python's own types stand for the dtypes that hold them.
  const auto is = [&](PyTypeObject& type) { return object.ptr() == reinterpret_cast<PyObject*>(&type); };
  out = is(PyFloat_Type) ? DType::Float64 : is(PyLong_Type) ? DType::Int64 : DType::Bool;
  return load_singleton(object, dtypes, out) || is(PyFloat_Type) || is(PyLong_Type) || is(PyBool_Type);
}

bool load(py::handle object, MemoryFormat& out) { return load_singleton(object, formats, out); }

bool load(py::handle object, Device& out) {
  if (object.is(cpu_device)) return out = {}, true;
  return load_unresolved(object, out) && (out = resolve(out), true);
}

py::object to_python(DType dtype) { return py::reinterpret_borrow<py::object>(dtypes[static_cast<int>(dtype)]); }

py::object to_python(MemoryFormat format) {
  return py::reinterpret_borrow<py::object>(formats[static_cast<int>(format)]);
}

py::object to_python(Device device) {
  return device.is_cpu() ? py::reinterpret_borrow<py::object>(cpu_device) : py::cast(DeviceObject{device});
}

void bind_types(py::module_& module) {
  add_public(module, "Size", py::module_::import("pydl._tuples").attr("Size"));
  bind_dtype(module);
  bind_device(module);
  bind_memory_format(module);
}

}  // namespace pydl::python
