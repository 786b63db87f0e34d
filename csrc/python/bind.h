// The means to add functions and Tensor methods to the module.
#pragma once

#include <pybind11/typing.h>

#include "python/casters.h"

namespace pydl::python {

using namespace pybind11::literals;

// Sets `Tensor.name`.
void add_method(const char* name, const py::cpp_function& function);
// Sets `module.name`, and lists it in `__all__` unless it is private.
void add_public(py::module_& module, const char* name, const py::handle& object);

// The annotations name every argument, the tensor included.
template <class F, class... Extra>
void method(const char* name, F&& f, const Extra&... extra) {
  add_method(name, py::cpp_function(std::forward<F>(f), py::name(name), extra...));
}

template <class F, class... Extra>
void function(py::module_& module, const char* name, F&& f, const Extra&... extra) {
  add_public(module, name, py::cpp_function(std::forward<F>(f), py::name(name), py::scope(module), extra...));
}

// Both `pydl.name(x, ...)` and `x.name(...)`.
template <class F, class... Extra>
void both(py::module_& module, const char* name, F&& f, const Extra&... extra) {
  const py::cpp_function bound(std::forward<F>(f), py::name(name), py::scope(module), py::arg("input"), extra...);
  add_public(module, name, bound);
  add_method(name, bound);
}

void property(const char* name, const py::cpp_function& get, const py::object& set = py::none());

using In = const Tensor&;
using MaybeDType = std::optional<DType>;
using MaybeDevice = std::optional<Device>;

inline Tensor converted(const Tensor& x, MaybeDType dtype) { return dtype ? to(x, *dtype) : x; }

using TensorTuple = py::typing::Tuple<Tensor, py::ellipsis>;

inline TensorTuple as_tuple(const std::vector<Tensor>& tensors) { return py::tuple(py::cast(tensors)); }

}  // namespace pydl::python
