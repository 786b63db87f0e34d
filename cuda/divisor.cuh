// Division by a number that is fixed for a whole launch, as a multiplication and a shift.
#pragma once

#include "cuda/device.cuh"

namespace pydl::cuda {

// For divisors from 1 and dividends from 0, both below 2^31.
struct Divisor {
  uint32_t value, multiplier, shift;

  Divisor() = default;
  // 2^32 + multiplier is 2^(32 + shift) / divisor, rounded up.
  explicit Divisor(int64_t divisor) : value(static_cast<uint32_t>(divisor)), shift(0) {
    while (int64_t{1} << shift < divisor) ++shift;
    multiplier = static_cast<uint32_t>((((int64_t{1} << shift) - divisor) << 32) / divisor + 1);
  }

  __device__ __forceinline__ int divide(uint32_t dividend) const {
    return (__umulhi(dividend, multiplier) + dividend) >> shift;
  }
};

}  // namespace pydl::cuda
