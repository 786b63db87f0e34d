// How Python values become the arguments of ops, and back.
#pragma once

#include <pybind11/stl.h>

#include <optional>

#include "ops/copy.h"
#include "ops/reduce.h"
#include "python/tensor_object.h"

namespace pydl::python {

// A tensor, or None as an undefined one.
struct OptionalTensor : Tensor {
  OptionalTensor(const Tensor& tensor = {}) : Tensor(tensor) {}
};

// A tensor, a number or a NumPy array.
struct Operand : Tensor {
  Operand(const Tensor& tensor = {}) : Tensor(tensor) {}
};

// Sizes on their way out as a `Size`.
struct Shape : Dims {};

// Each returns false, with no Python error set, if the object is not of the kind.
bool load(py::handle object, Tensor& out);
bool load(py::handle object, OptionalTensor& out);
bool load(py::handle object, Operand& out);
bool load(py::handle object, Scalar& out);
bool load(py::handle object, int64_t& out);
bool load(py::handle object, Dims& out);  // one integer, or a sequence of them
bool load(py::handle object, DType& out);
bool load(py::handle object, Device& out);  // resolved; a string or a GPU's index will do
bool load(py::handle object, MemoryFormat& out);
bool load(py::handle object, Indexed& out);

inline py::object to_python(const Tensor& tensor) { return wrap(tensor); }
py::object to_python(const Scalar& value);
py::object to_python(const Dims& values);
py::object to_python(const Shape& sizes);
py::object to_python(DType dtype);
py::object to_python(Device device);
py::object to_python(MemoryFormat format);
py::object to_python(const Indexed& pair);

// Sizes or axes given either as separate arguments or as one sequence.
Dims load_sizes(const char* op, const py::args& arguments);

const char* type_name(py::handle object);
[[noreturn]] void refuse_as_tensor(py::handle object);

template <class T>
struct Caster {
  bool load(py::handle object, bool) {
    if (python::load(object, value)) return true;
    // pybind11's own message would print every argument, weights and all.
    if constexpr (std::is_same_v<T, Tensor> || std::is_same_v<T, OptionalTensor>) refuse_as_tensor(object);
    return false;
  }
  static py::handle cast(const T& from, py::return_value_policy, py::handle) { return to_python(from).release(); }

  operator T*() { return &value; }
  operator T&() { return value; }
  operator T&&() && { return std::move(value); }
  template <class U>
  using cast_op_type = py::detail::movable_cast_op_type<U>;

  T value{};
};

}  // namespace pydl::python

// The two names are the type's spelling in signatures, as an argument and as a result.
#define PYDL_CASTER(Type, argument, result)                                 \
  template <>                                                               \
  struct pybind11::detail::type_caster<Type> : pydl::python::Caster<Type> { \
    static constexpr auto name = io_name(argument, result);                 \
  }

PYDL_CASTER(pydl::Tensor, "pydl._C.Tensor", "pydl._C.Tensor");
PYDL_CASTER(pydl::python::OptionalTensor, "pydl._C.Tensor | None", "pydl._C.Tensor | None");
PYDL_CASTER(pydl::python::Operand, "pydl._C.Tensor | float", "pydl._C.Tensor");
PYDL_CASTER(pydl::Scalar, "float", "typing.Any");
PYDL_CASTER(pydl::Dims, "int | collections.abc.Sequence[int]", "tuple[int, ...]");
PYDL_CASTER(pydl::python::Shape, "pydl._tuples.Size", "pydl._tuples.Size");
PYDL_CASTER(pydl::DType, "pydl._C.dtype", "pydl._C.dtype");
PYDL_CASTER(pydl::Device, "pydl._C.device | str | int", "pydl._C.device");
PYDL_CASTER(pydl::MemoryFormat, "pydl._C.memory_format", "pydl._C.memory_format");
PYDL_CASTER(pydl::Indexed, "pydl._tuples.Indexed", "pydl._tuples.Indexed");
