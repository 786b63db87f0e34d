// An object made by `__new__` alone holds no value. pybind11 would give its methods uninitialised memory, which it
// gets from the class's `operator_new`; so that hook raises instead. Constructors and unpickling do not use it.
#include "python/unconstructed.h"

#include "core/error.h"

namespace pydl::python {

namespace py = pybind11;

void refuse_unconstructed(py::module_& module) {
  for (const auto [name, member] : py::dict(module.attr("__dict__"))) {
    if (PyModule_Check(member.ptr())) {
      auto inner = py::reinterpret_borrow<py::module_>(member);
      refuse_unconstructed(inner);
    } else if (PyType_Check(member.ptr())) {
      if (auto* bound = py::detail::get_type_info(reinterpret_cast<PyTypeObject*>(member.ptr())))
        bound->operator_new = [](size_t) -> void* {
          fail(ErrorKind::Type, "the object was made by __new__ alone, and its __init__ has not been called");
        };
    }
  }
}

}  // namespace pydl::python
