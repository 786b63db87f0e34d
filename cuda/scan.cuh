// Running sums and products for other kernels to build on.
#pragma once

#include "cuda/backend.h"
#include "kernels/reduce.h"

namespace pydl::cuda {

// As the Scan contract, but `x` may be of another type than `out`, which is int64 or floating point.
void scan(const Context& context, bool product, DType from, const void* x, DType to, void* out, const Lanes& lanes);

}  // namespace pydl::cuda
