// Integer ops, comparisons, casts, and the small formulas that many kernels use, for both devices.
#pragma once

#include "kernels/elementwise.h"
#include "kernels/scalar_math.h"

namespace pydl::formula {

// These return NaN if either argument is NaN.
template <class T>
PYDL_INLINE T maximum(T a, T b) {
  return select((a > b) | (a != a), a, b);
}
template <class T>
PYDL_INLINE T minimum(T a, T b) {
  return select((a < b) | (a != a), a, b);
}

template <class T>
PYDL_INLINE T relu(T x) {
  return select(x < T(0), T(0), x);
}

template <class T>
PYDL_INLINE T sigmoid(T x) {
  return T(1) / (T(1) + exp(-x));
}

// x, negated if `sign` has its sign bit set.
template <class T>
PYDL_INLINE T times_sign(T x, T sign) {
  return x * std::copysign(T(1), sign);
}

// For bounds that are not NaN. A NaN stays.
template <class T>
PYDL_INLINE T clamp(T x, T low, T high) {
  const T raised = select(x < low, low, x);
  return select(raised > high, high, raised);
}

using std::exp2;
inline constexpr double kLogOfTwo = 0.6931471805599453, kPi = 3.141592653589793;

// Whether a truncated division with this remainder has to step down once more to reach the floor.
template <class T>
PYDL_INLINE auto rounded_up(T remainder, T divisor) {
  return ((remainder < T(0)) & (divisor > T(0))) | ((remainder > T(0)) & (divisor < T(0)));
}

// A negative power is the truncated fraction, as in PyTorch.
PYDL_INLINE uint64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
  uint64_t result = 1;
  for (uint64_t square = base; exponent; exponent >>= 1, square *= square)
    if (exponent & 1) result *= square;
  return result;
}

// The result of an op that divides by b, from those of the truncated division.
template <IntegerOp op, class T>
PYDL_INLINE T divided(T quotient, T remainder, T b) {
  const T step = rounded_up(remainder, b);
  if (op == IntegerOp::Remainder) return remainder + (-step & b);
  if (op == IntegerOp::FloorDivide) return quotient - step;
  return op == IntegerOp::Fmod ? remainder : quotient;
}

// Arithmetic wraps around. A zero divisor gives 0; the kernel reports it.
// clang-format off
template <IntegerOp op, class T>
PYDL_INLINE T integer_map(T left, T right, [[maybe_unused]] int64_t p) {
  using Op = IntegerOp;
  [[maybe_unused]] const int64_t a = left, b = right;
  [[maybe_unused]] const uint64_t ua = a, ub = b, bits = 8 * sizeof(T);
  const auto wrap = [](uint64_t value) { return static_cast<T>(value); };
  if constexpr (op == Op::Neg) return wrap(0 - ua);
  else if constexpr (op == Op::Abs) return wrap(a < 0 ? 0 - ua : ua);
  else if constexpr (op == Op::Sign) return wrap((a > 0) - (a < 0));
  else if constexpr (op == Op::Relu) return wrap(a < 0 ? 0 : ua);
  else if constexpr (op == Op::Not) return wrap(std::is_same_v<T, bool> ? ua ^ 1 : ~ua);
  else if constexpr (op == Op::Add) return wrap(ua + static_cast<uint64_t>(p) * ub);
  else if constexpr (op == Op::Mul) return wrap(ua * ub);
  else if constexpr (op == Op::Pow) return wrap(integer_power(a, b));
  else if constexpr (op == Op::Maximum) return left > right ? left : right;
  else if constexpr (op == Op::Minimum) return left < right ? left : right;
  else if constexpr (op == Op::Heaviside) return a == 0 ? right : T(a > 0);
  else if constexpr (divides(op)) {
    if (b == 0) return T(0);
    // The smallest int64 over -1 would trap.
    return wrap(b == -1 ? divided<op, int64_t>(0 - ua, 0, b) : divided<op>(a / b, a % b, b));
  }
  else if constexpr (op == Op::And) return wrap(ua & ub);
  else if constexpr (op == Op::Or) return wrap(ua | ub);
  else if constexpr (op == Op::Xor) return wrap(ua ^ ub);
  else if constexpr (op == Op::ShiftLeft) return wrap(ub < bits ? ua << ub : 0);
  else {
    static_assert(op == Op::ShiftRight);
    return wrap(a >> (ub < bits ? ub : 63));
  }
}

template <CompareOp op, class T>
PYDL_INLINE bool compare(T a, T b) {
  if constexpr (op == CompareOp::Equal) return a == b;
  else if constexpr (op == CompareOp::NotEqual) return a != b;
  else if constexpr (op == CompareOp::Less) return a < b;
  else return a <= b;
}
// clang-format on

template <class To, class From>
PYDL_INLINE To convert(From value) {
  if constexpr (std::is_same_v<To, uint8_t> && std::is_floating_point_v<From>)
    return static_cast<To>(static_cast<int64_t>(value));
  else
    return static_cast<To>(value);
}

}  // namespace pydl::formula
