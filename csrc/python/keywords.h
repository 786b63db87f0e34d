// A quicker way to keyword arguments than pybind11's, which makes a string of every parameter's name in each call.
#pragma once

#include <pybind11/pybind11.h>

namespace pydl::python {

// If `object` is a function of pybind11, has it turn keywords into positions before pybind11 sees them.
void speed_up_keywords(pybind11::handle object);

}  // namespace pydl::python
