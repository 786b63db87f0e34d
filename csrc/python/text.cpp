#include "python/bind.h"

namespace pydl::python {

void bind_text(py::module_&) {}

}  // namespace pydl::python
