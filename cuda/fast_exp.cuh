#pragma once

#include "cuda/ptx_math.cuh"

namespace pydl::cuda {

// e^x in two instructions, with 0 in place of a denormal. The relative error is about (2 + |x|) / 2^23, which suits
// terms whose largest has x = 0.
__device__ __forceinline__ float fast_exp(float x) { return ptx::exp2(x * 1.44269504f); }

}  // namespace pydl::cuda
