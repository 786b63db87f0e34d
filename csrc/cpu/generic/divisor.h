// Division of many numbers by one, as a multiplication.
#pragma once

#include "core/compiler.h"

namespace pydl::cpu::generic {

PYDL_INLINE uint64_t high_product(uint64_t a, uint64_t b) { return static_cast<uint64_t>(__uint128_t{a} * b >> 64); }

class Divisor {
 public:
  PYDL_INLINE explicit Divisor(uint64_t value = 1) : value_(value), inverse_(~uint64_t{0} / value) {}

  // Turns `number` into the quotient, and returns the remainder.
  PYDL_INLINE uint64_t peel(uint64_t& number) const {
    const uint64_t estimate = high_product(number, inverse_), rest = number - estimate * value_;
    const uint64_t short_by = rest >= value_;  // never more than 1
    number = estimate + short_by;
    return rest - (value_ & (0 - short_by));
  }

 private:
  uint64_t value_, inverse_;
};

}  // namespace pydl::cpu::generic
