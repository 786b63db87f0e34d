#include "python/tensor_object.h"

#include <structmember.h>

namespace pydl::python {
namespace {

TensorObject& cast(PyObject* self) { return *reinterpret_cast<TensorObject*>(self); }

// An object starts as an empty tensor, which __init__ may replace.
PyObject* create(PyTypeObject* type, PyObject*, PyObject*) {
  try {
    return wrap(Tensor::empty({0}, default_dtype()), type).release().ptr();
  } catch (...) {
    return PyErr_NoMemory();
  }
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(cast(self).attributes);
  return cast(self).tensor ? visit_callbacks(cast(self).tensor, visit, arg) : 0;
}

int clear(PyObject* self) {
  Py_CLEAR(cast(self).attributes);
  return 0;
}

void deallocate(PyObject* self) {
  PyObject_GC_UnTrack(self);
  TensorImpl* impl = cast(self).tensor.impl();
  if (impl && impl->python == self) impl->python = nullptr;
  if (cast(self).weak_references) PyObject_ClearWeakRefs(self);
  clear(self);
  cast(self).tensor.~Tensor();
  PyTypeObject* type = Py_TYPE(self);
  type->tp_free(self);
  Py_DECREF(type);
}

}  // namespace

PyTypeObject* tensor_type = nullptr;

void create_tensor_type(py::module_& module) {
  static PyMemberDef members[] = {{"__dictoffset__", T_PYSSIZET, offsetof(TensorObject, attributes), READONLY},
                                  {"__weaklistoffset__", T_PYSSIZET, offsetof(TensorObject, weak_references), READONLY},
                                  {}};
  static PyGetSetDef properties[] = {{"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict}, {}};
  static char doc[] = "An array of one dtype on one device, which can record the ops applied to it.";
  static PyType_Slot slots[] = {{Py_tp_new, reinterpret_cast<void*>(create)},
                                {Py_tp_dealloc, reinterpret_cast<void*>(deallocate)},
                                {Py_tp_traverse, reinterpret_cast<void*>(traverse)},
                                {Py_tp_clear, reinterpret_cast<void*>(clear)},
                                {Py_tp_members, members},
                                {Py_tp_getset, properties},
                                {Py_tp_doc, doc},
                                {}};
  static PyType_Spec spec{"pydl._C.Tensor", sizeof(TensorObject), 0,
                          Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC, slots};
  tensor_type = reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&spec));
  if (!tensor_type) throw py::error_already_set();
  module.attr("Tensor") = py::handle(reinterpret_cast<PyObject*>(tensor_type));
}

py::object wrap(const Tensor& tensor, PyTypeObject* type) {
  if (!tensor) return py::none();
  // A subclass's object runs Python code while it dies, before `deallocate` forgets it.
  if (auto* known = static_cast<PyObject*>(tensor.impl()->python); known && Py_REFCNT(known) > 0)
    return py::reinterpret_borrow<py::object>(known);
  PyObject* self = type->tp_alloc(type, 0);
  if (!self) throw py::error_already_set();
  new (&cast(self).tensor) Tensor(tensor);
  tensor.impl()->python = self;
  tensor.impl()->number = false;
  return py::reinterpret_steal<py::object>(self);
}

}  // namespace pydl::python
