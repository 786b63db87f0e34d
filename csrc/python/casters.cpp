#include "python/casters.h"

#include "ops/launch.h"
#include "python/conversion.h"

namespace pydl::python {
namespace {

bool load_index(py::handle object, int64_t& out) {
  if (!PyIndex_Check(object.ptr())) return false;
  out = PyNumber_AsSsize_t(object.ptr(), PyExc_OverflowError);
  if (out != -1 || !PyErr_Occurred()) return true;
  const bool overflow = PyErr_ExceptionMatches(PyExc_OverflowError);
  PyErr_Clear();
  if (overflow) throw std::overflow_error("an integer is too large for int64");
  return false;
}

py::object fill_tuple(PyObject* tuple, const Dims& values) {
  if (!tuple) throw py::error_already_set();
  for (int i = 0; i < values.size(); ++i) PyTuple_SET_ITEM(tuple, i, PyLong_FromLongLong(values[i]));
  return py::reinterpret_steal<py::object>(tuple);
}

PyTypeObject* tuple_type(const char* name) {
  return reinterpret_cast<PyTypeObject*>(py::object(py::module_::import("pydl._tuples").attr(name)).release().ptr());
}

}  // namespace

const char* type_name(py::handle object) { return Py_TYPE(object.ptr())->tp_name; }

void refuse_as_tensor(py::handle object) {
  const bool holds_data = PyList_Check(object.ptr()) || py::hasattr(object, "__array__");
  fail(ErrorKind::Type, "expected a Tensor, got ", type_name(object),
       holds_data ? "; convert it with pydl.tensor" : "");
}

bool load(py::handle object, Tensor& out) {
  if (!is_tensor(object)) return false;
  out = unwrap(object);
  return true;
}

bool load(py::handle object, OptionalTensor& out) {
  return object.is_none() || load(object, static_cast<Tensor&>(out));
}

bool load(py::handle object, Operand& out) {
  if (load(object, static_cast<Tensor&>(out))) return true;
  if (Scalar number; load(object, number))
    out = Tensor::number(number);
  else if (is_array(object))
    out = copy_array(object, {});
  return static_cast<bool>(out);
}

bool load(py::handle object, Scalar& out) {
  PyObject* pointer = object.ptr();
  if (PyFloat_Check(pointer)) {
    out = PyFloat_AS_DOUBLE(pointer);
  } else if (PyBool_Check(pointer)) {
    out = pointer == Py_True;
  } else if (int64_t integer; PyLong_Check(pointer) && load_index(object, integer)) {
    out = integer;
  } else if (is_tensor(object) && unwrap(object).numel() == 1) {
    out = item(unwrap(object));
  } else if (is_array_scalar(object)) {
    const py::object plain = object.attr("item")();
    return !is_array_scalar(plain) && load(plain, out);
  } else {
    return false;
  }
  return true;
}

bool load(py::handle object, int64_t& out) { return !PyBool_Check(object.ptr()) && load_index(object, out); }

bool load(py::handle object, Dims& out) {
  out = {};
  int64_t value;
  if (!PyTuple_Check(object.ptr()) && !PyList_Check(object.ptr()) && !PyRange_Check(object.ptr())) {
    if (!load(object, value)) return is_array(object) && load(object.attr("tolist")(), out);
    out.push_back(value);
    return true;
  }
  for (const py::handle entry : object) {
    if (!load(entry, value)) return false;
    out.push_back(value);
  }
  return true;
}

bool load(py::handle, Indexed&) { return false; }

Dims load_sizes(const char* op, const py::args& arguments) {
  Dims sizes;
  PYDL_CHECK(Type, load(arguments.size() == 1 ? py::object(arguments[0]) : py::object(arguments), sizes), op,
             ": expected integers or one sequence of them, got ", std::string(py::repr(arguments)));
  return sizes;
}

py::object to_python(const Scalar& value) {
  if (value.type == DType::Float64) return py::float_(value.real);
  return value.type == DType::Bool ? py::object(py::bool_(value.integer)) : py::object(py::int_(value.integer));
}

py::object to_python(const Dims& values) { return fill_tuple(PyTuple_New(values.size()), values); }

py::object to_python(const Shape& sizes) {
  static PyTypeObject* const type = tuple_type("Size");
  return fill_tuple(type->tp_alloc(type, sizes.size()), sizes);
}

py::object to_python(const Indexed& pair) {
  static PyTypeObject* const type = tuple_type("Indexed");
  py::object values = wrap(pair.values), indices = wrap(pair.indices);
  const auto result = py::reinterpret_steal<py::object>(type->tp_alloc(type, 2));
  if (!result) throw py::error_already_set();
  PyTuple_SET_ITEM(result.ptr(), 0, values.release().ptr());
  PyTuple_SET_ITEM(result.ptr(), 1, indices.release().ptr());
  return result;
}

}  // namespace pydl::python
