// Bad values that only a kernel can see. The CPU raises at once; the GPU records the first one, carries on
// without touching memory that it should not, and raises at the next synchronisation.
#pragma once

#include "core/compiler.h"

namespace pydl {

enum class Fault : int32_t {
  None,
  Index,
  Label,
  Offset,
  DivisionByZero,
  Probability,
  Deviation,
  Weight,
  TooFewWeights
};

// `value` is the index, label or offset that was found, and `limit` the size or the number of classes. For a
// Probability or a Deviation, `value` holds the bits of a double; for TooFewWeights, `limit` is how many are needed.
[[noreturn]] void raise_fault(const char* op, Fault fault, int64_t value, int64_t limit);

}  // namespace pydl
