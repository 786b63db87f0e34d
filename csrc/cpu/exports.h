// What each instruction-set copy offers to the generic kernels.
#pragma once

#include "core/compiler.h"

namespace pydl::cpu {

// to[column * to_pitch + row] = from[row * from_pitch + column], for elements as wide as the copy's `real`.
struct Tile {
  const void* from;
  void* to;
  int64_t from_pitch, to_pitch;
  int64_t rows, columns;
};

#define PYDL_DECLARE_COPY(copy)          \
  namespace copy {                       \
  void transpose_tile(const Tile& tile); \
  }

PYDL_DECLARE_COPY(baseline)
PYDL_DECLARE_COPY(avx2)
PYDL_DECLARE_COPY(avx512)
PYDL_DECLARE_COPY(float64)

#undef PYDL_DECLARE_COPY

}  // namespace pydl::cpu
