#include "python/bind.h"

namespace pydl::python {

void bind_word2vec(py::module_&) {}

}  // namespace pydl::python
