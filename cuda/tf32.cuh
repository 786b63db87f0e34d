// Floats as tensor cores take them. In TF32 they read the high 19 bits of a float and drop the rest.
#pragma once

#include "cuda/device.cuh"

namespace pydl::cuda::tf32 {

// Adds 0.36 to 0.72 of the last place that tensor cores keep, so that they round without bias. cvt.rna takes three
// instructions, and adding to the bits would wrap a NaN around.
__device__ __forceinline__ uint32_t nudged(float x) { return __float_as_uint(x * (1 + 0.72f * 0x1p-11f)); }

// x is high_part(x) + low_part(x). The low part is not finite if x is not, or if x rounds to infinity.
__device__ __forceinline__ uint32_t high_part(float x) { return (__float_as_uint(x) + 0x1000) & 0xffffe000; }
__device__ __forceinline__ float low_part(float x) { return x - __uint_as_float(high_part(x)); }

}  // namespace pydl::cuda::tf32
