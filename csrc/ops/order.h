// Ops whose results are positions.
#pragma once

#include "ops/random.h"
#include "ops/reduce.h"

namespace pydl {

// The largest or smallest value so far along an axis.
Indexed running_extremum(bool largest, const Tensor& x, int64_t axis);

Tensor randperm(int64_t count, Device device, Generator* generator);

}  // namespace pydl
