#pragma once

#include <pybind11/pybind11.h>

namespace pydl::python {

// Makes every class that is already bound in `module` raise when an object of it is used before its __init__.
void refuse_unconstructed(pybind11::module_& module);

}  // namespace pydl::python
