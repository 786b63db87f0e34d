// The Python type of tensors. It is made with Python's own API rather than as a pybind11 class, so that wrapping a
// result costs one allocation, and a tensor keeps its Python object, subclass and attributes across calls.
#pragma once

#include <pybind11/pybind11.h>

#include "core/tensor.h"

namespace pydl::python {

namespace py = pybind11;

struct TensorObject {
  PyObject_HEAD;
  Tensor tensor;
  PyObject* attributes;
  PyObject* weak_references;
};

extern PyTypeObject* tensor_type;
void create_tensor_type(py::module_& module);

inline bool is_tensor(py::handle object) { return PyObject_TypeCheck(object.ptr(), tensor_type); }
inline const Tensor& unwrap(py::handle object) { return reinterpret_cast<TensorObject*>(object.ptr())->tensor; }

// Shows the garbage collector the hooks and the backward function that only `tensor` keeps alive.
int visit_callbacks(const Tensor& tensor, visitproc visit, void* arg);

// The tensor's object, or a new one of `type`; None for an undefined tensor.
py::object wrap(const Tensor& tensor, PyTypeObject* type = tensor_type);

}  // namespace pydl::python
