// The contract of many copies at once, which a GPU makes in few launches.
#pragma once

#include "kernels/elementwise.h"

namespace pydl {

// The copies may run in any order.
struct Copies {
  const Copy* copies;  // on the host
  int64_t count;
};

}  // namespace pydl
