// Between tensors and Python's lists and NumPy's arrays.
#pragma once

#include "python/casters.h"

namespace pydl::python {

bool is_array(py::handle object);
bool is_array_scalar(py::handle object);

// These share memory.
Tensor borrow_array(py::handle array);
py::object share_as_array(const Tensor& tensor);

// These copy to a new CPU tensor. Without `dtype`, it is the narrowest of ours that holds the values.
Tensor copy_array(py::handle array, std::optional<DType> dtype);
// From a number, a tensor, an array, or sequences of these.
Tensor copy_data(py::handle data, std::optional<DType> dtype);

py::object to_list(const Tensor& tensor);

}  // namespace pydl::python
