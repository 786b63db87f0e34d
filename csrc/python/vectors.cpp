#include "python/bind.h"

namespace pydl::python {

void bind_vectors(py::module_&) {}

}  // namespace pydl::python
