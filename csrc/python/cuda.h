// What the other bindings need of the GPU half. It exists in every build.
#pragma once

#include "python/bind.h"

namespace pydl::python {

void bind_cuda(py::module_& parent);

// Makes `stream`, which may be another library's, wait for the work that is queued on the GPU's current one.
void hand_over(int device, void* stream);

}  // namespace pydl::python
