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

// For any size: past 2^31 it falls back on true division.
class WideDivisor {
 public:
  WideDivisor() = default;
  explicit WideDivisor(int64_t divisor) : value_(divisor), narrow_(divisor >> 31 ? 1 : divisor) {}

  __device__ __forceinline__ int64_t divide(int64_t dividend) const {
    return (dividend | value_) >> 31 ? dividend / value_ : narrow_.divide(static_cast<uint32_t>(dividend));
  }

  // Divides `dividend` in place and returns the remainder.
  __device__ __forceinline__ int64_t peel(int64_t& dividend) const {
    const int64_t whole = dividend;
    dividend = divide(whole);
    return whole - dividend * value_;
  }

 private:
  int64_t value_;
  Divisor narrow_;
};

}  // namespace pydl::cuda
