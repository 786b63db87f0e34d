// Formulas are templates over the value type: a SIMD vector on the CPU, a float on the GPU. This gives plain
// numbers the vocabulary that cpu/simd gives vectors. Conditions combine with & and |, never && and ||.
#pragma once

#include <cmath>
#include <type_traits>
#include <utility>

#include "core/compiler.h"

namespace pydl::formula {

// clang-format off
using std::abs, std::acos, std::asin, std::atan, std::ceil, std::cos, std::cosh, std::erf, std::exp,
    std::expm1, std::floor, std::fmod, std::log, std::log10, std::log1p, std::log2, std::pow, std::rint, std::sin,
    std::sinh, std::sqrt, std::tan, std::tanh, std::trunc;
// clang-format on

template <class T>
PYDL_INLINE T select(bool condition, T a, T b) {
  return condition ? a : b;
}

template <class Enum, class F, int... kValues>
void with_constant(Enum value, F&& f, std::integer_sequence<int, kValues...>) {
  (void)((static_cast<int>(value) == kValues &&
          (f(std::integral_constant<Enum, static_cast<Enum>(kValues)>{}), true)) ||
         ...);
}

// Calls `f` with `value` as a std::integral_constant. The enum ends with Count.
template <class Enum, class F>
void with_constant(Enum value, F&& f) {
  with_constant(value, f, std::make_integer_sequence<int, static_cast<int>(Enum::Count)>{});
}

}  // namespace pydl::formula
