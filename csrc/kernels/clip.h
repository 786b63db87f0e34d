// Contracts of gradient clipping, over many arrays at once.
#pragma once

#include "core/compiler.h"

namespace pydl {

struct Array {
  void* data;
  int64_t count;  // positive
};

// *norm = the root of the sum of all the squares, which must not overflow or vanish for any float32 input.
struct JointNorm {
  const Array* arrays;  // on the host
  int64_t count;        // positive
  void* norm;
};

// Multiplies every element by formula::clip_factor(*norm, limit). No arrays overlap.
struct ClipToNorm {
  const Array* arrays;  // on the host
  int64_t count;        // positive
  const void* norm;
  double limit;
};

namespace formula {

// At most 1, and 1 for a norm that is infinite or NaN.
template <class T>
PYDL_INLINE T clip_factor(T norm, T limit) {
  const T factor = limit / (norm + T(1e-6));
  return factor < 1 && norm - norm == 0 ? factor : 1;
}

}  // namespace formula
}  // namespace pydl
