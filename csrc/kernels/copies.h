// The contract of many copies at once, which a GPU makes in few launches.
#pragma once

#include "kernels/elementwise.h"

namespace pydl {

// The copies may run in any order, unless they are `ordered`: each may then read what those before it wrote.
// `slices` tells that all write one dense result of that many equal slices, each copy the same places of every slice,
// and that none reads one slice of it to write another.
struct Copies {
  const Copy* copies;  // on the host
  int64_t count;
  int64_t slices = 1;
  bool ordered = false;
};

}  // namespace pydl
