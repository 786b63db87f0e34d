// The kernels of each instruction-set copy.
#pragma once

#include "kernels/table.h"

namespace pydl::cpu {

#define PYDL_DECLARE_TABLE(copy)    \
  namespace copy {                  \
  extern const RealKernels kernels; \
  }

PYDL_DECLARE_TABLE(baseline)
PYDL_DECLARE_TABLE(avx2)
PYDL_DECLARE_TABLE(avx512)
PYDL_DECLARE_TABLE(float64)

#undef PYDL_DECLARE_TABLE

}  // namespace pydl::cpu
