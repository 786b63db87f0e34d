#include "cpu/backend.h"
#include "cpu/tables.h"

namespace pydl::cpu::PYDL_COPY {

// Constant, because code that ran at load time could hold instructions that this CPU lacks.
constinit const RealKernels kernels = RealKernels::of<Backend>();

}  // namespace pydl::cpu::PYDL_COPY
