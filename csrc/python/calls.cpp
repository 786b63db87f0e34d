// Two kinds of call that choose between Python functions, and would each cost a frame if written in Python.

#include "python/bind.h"

// It needs Python.h first.
#include <structmember.h>

#include <bit>

namespace pydl::python {
namespace {

using FastFunction = PyObject* (*)(PyObject*, PyObject* const*, Py_ssize_t, PyObject*);
constexpr int kFast = METH_FASTCALL | METH_KEYWORDS;

// _Switch(usual, rare) calls `rare` if given `out=` or `layout=`, or while `always` is set, and otherwise `usual`.
// Switches wrap the package's functions and live as long as the process, so the collector need not know them.
struct Switch {
  PyObject base;
  vectorcallfunc call;
  PyObject *usual, *rare, *attributes;
  PyMethodDef definition;  // of `as_builtin`
  char always;
};

bool is_rare(const Switch& self, PyObject* keywords) {
  bool rare = self.always;
  for (Py_ssize_t i = 0; keywords && i < PyTuple_GET_SIZE(keywords); ++i)
    if (PyObject* keyword = PyTuple_GET_ITEM(keywords, i); PyUnicode_IS_ASCII(keyword)) {
      const std::string_view name(static_cast<const char*>(PyUnicode_DATA(keyword)), PyUnicode_GET_LENGTH(keyword));
      rare |= name == "out" || name == "layout";
    }
  return rare;
}

PyObject* call_switch(PyObject* object, PyObject* const* args, size_t count, PyObject* keywords) {
  const auto& self = *reinterpret_cast<Switch*>(object);
  return PyObject_Vectorcall(is_rare(self, keywords) ? self.rare : self.usual, args, count, keywords);
}

PyObject* call_as_builtin(PyObject* object, PyObject* const* args, Py_ssize_t count, PyObject* keywords) {
  const auto& self = *reinterpret_cast<Switch*>(object);
  if (is_rare(self, keywords)) return PyObject_Vectorcall(self.rare, args, count, keywords);
  return std::bit_cast<FastFunction>(PyCFunction_GET_FUNCTION(self.usual))(PyCFunction_GET_SELF(self.usual), args,
                                                                           count, keywords);
}

// The switch as a built-in function, which the interpreter calls by its quickest path. None unless `usual` is one too.
PyObject* as_builtin(PyObject* object, PyObject*) {
  auto& self = *reinterpret_cast<Switch*>(object);
  if (!PyCFunction_Check(self.usual) || PyCFunction_GET_FLAGS(self.usual) != kFast) Py_RETURN_NONE;
  self.definition = *reinterpret_cast<PyCFunctionObject*>(self.usual)->m_ml;
  self.definition.ml_meth = std::bit_cast<PyCFunction>(&call_as_builtin);
  return PyCFunction_New(&self.definition, object);
}

PyObject* new_switch(PyTypeObject* type, PyObject* args, PyObject*) {
  PyObject *usual, *rare;
  if (!PyArg_UnpackTuple(args, "_Switch", 2, 2, &usual, &rare)) return nullptr;
  auto* self = reinterpret_cast<Switch*>(type->tp_alloc(type, 0));
  if (!self) return nullptr;
  self->call = call_switch;
  self->usual = Py_NewRef(usual);
  self->rare = Py_NewRef(rare);
  return &self->base;
}

void free_switch(PyObject* object) {
  const auto& self = *reinterpret_cast<Switch*>(object);
  for (PyObject* member : {self.usual, self.rare, self.attributes}) Py_XDECREF(member);
  PyTypeObject* type = Py_TYPE(object);
  type->tp_free(object);
  Py_DECREF(type);
}

// Calling a _Forwarder calls its `forward`, or its `_forward_with_hooks` if its `_call_hooks` are not empty.
PyObject* call_forwarder(PyObject* self, PyObject* args, PyObject* keywords) {
  static PyObject* const kHooks = PyUnicode_InternFromString("_call_hooks");
  static PyObject* const kMethods[] = {PyUnicode_InternFromString("forward"),
                                       PyUnicode_InternFromString("_forward_with_hooks")};
  const auto hooks = py::reinterpret_steal<py::object>(PyObject_GetAttr(self, kHooks));
  const int hooked = hooks ? PyObject_IsTrue(hooks.ptr()) : -1;
  if (hooked < 0) return nullptr;
  const auto method = py::reinterpret_steal<py::object>(PyObject_GetAttr(self, kMethods[hooked]));
  return method ? PyObject_Call(method.ptr(), args, keywords) : nullptr;
}

void add_type(py::module_& module, const char* name, PyType_Spec& spec) {
  const auto type = py::reinterpret_steal<py::object>(PyType_FromSpec(&spec));
  if (!type) throw py::error_already_set();
  module.attr(name) = type;
}

}  // namespace

void bind_calls(py::module_& module) {
  static PyMemberDef members[] = {{"__vectorcalloffset__", T_PYSSIZET, offsetof(Switch, call), READONLY},
                                  {"__dictoffset__", T_PYSSIZET, offsetof(Switch, attributes), READONLY},
                                  {"always", T_BOOL, offsetof(Switch, always)},
                                  {}};
  static PyGetSetDef properties[] = {{"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict}, {}};
  static PyMethodDef methods[] = {{"as_builtin", as_builtin, METH_NOARGS}, {}};
  static PyType_Slot switch_slots[] = {{Py_tp_new, reinterpret_cast<void*>(new_switch)},
                                       {Py_tp_dealloc, reinterpret_cast<void*>(free_switch)},
                                       {Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
                                       {Py_tp_members, members},
                                       {Py_tp_methods, methods},
                                       {Py_tp_getset, properties},
                                       {}};
  static PyType_Spec switch_spec{"pydl._C._Switch", sizeof(Switch), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL,
                                 switch_slots};
  add_type(module, "_Switch", switch_spec);

  static PyType_Slot forwarder_slots[] = {{Py_tp_call, reinterpret_cast<void*>(call_forwarder)}, {}};
  static PyType_Spec forwarder_spec{"pydl._C._Forwarder", sizeof(PyObject), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
                                    forwarder_slots};
  add_type(module, "_Forwarder", forwarder_spec);
}

}  // namespace pydl::python
