#pragma once

#include "cuda/device.cuh"

namespace pydl::cuda {

// e^x in two instructions, with 0 in place of a denormal. The relative error is about (2 + |x|) / 2^23, which suits
// terms whose largest has x = 0.
__device__ __forceinline__ float fast_exp(float x) {
  x *= 1.44269504f;
#if defined(PYDL_EMULATED)
  return x < -126 ? 0 : exp2f(x);
#else
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#endif
}

}  // namespace pydl::cuda
