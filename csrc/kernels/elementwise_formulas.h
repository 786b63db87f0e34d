// What each elementwise op computes, for both devices.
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

template <class T>
PYDL_INLINE T normal_cdf(T x) {
  return T(0.5) + T(0.5) * erf(x * T(0.70710678118654752));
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
inline constexpr double kHuge = 1e17;  // beside which 1 is nothing, while float32 still holds its square
inline constexpr double kSmallestVariance = 1e-12;

// atan2(y, x)
template <class T>
PYDL_INLINE T direction(T y, T x) {
  const T acute = atan(select(abs(y) == abs(x), select(y == T(0), T(0), T(1)), abs(y / x)));
  return times_sign(select(times_sign(T(1), x) < T(0), T(kPi) - acute, acute), y);
}

// sqrt(a^2 + b^2). Values beyond `limit` or below its reciprocal are scaled by `step`, a power of two.
template <class T>
PYDL_INLINE T length(T a, T b, T step, T limit) {
  const T sum = abs(a) + abs(b);
  const auto large = sum > limit, small = sum * limit < T(1);
  const T in = select(large, T(1) / step, select(small, step, T(1))), x = a * in, y = b * in;
  const T result = sqrt(x * x + y * y) * select(large, step, select(small, T(1) / step, T(1)));
  return select((abs(a) == T(INFINITY)) | (abs(b) == T(INFINITY)), T(INFINITY), result);
}

// The tanh form of GELU is x * sigmoid(x * (kGeluLinear + kGeluCubic * x^2)).
inline constexpr double kGeluLinear = 1.5957691216057308;
inline constexpr double kGeluCubic = kGeluLinear * 0.044715;
inline constexpr double kNormalPeak = 0.3989422804014327;  // 1 / sqrt(2 pi)

// Whether a truncated division with this remainder has to step down once more to reach the floor.
template <class T>
PYDL_INLINE auto rounded_up(T remainder, T divisor) {
  return ((remainder < T(0)) & (divisor > T(0))) | ((remainder > T(0)) & (divisor < T(0)));
}

// Python's a // b: exact where floor(a / b) would round the wrong way.
template <class T>
PYDL_INLINE T floor_divide(T a, T b) {
  const T remainder = fmod(a, b);
  const T quotient = rint((a - remainder) / b) - select(rounded_up(remainder, b), T(1), T(0));
  return select(b == T(0), a / b, quotient);
}

// clang-format off
template <MapOp op, class T>
PYDL_INLINE T map(T a, [[maybe_unused]] T b, [[maybe_unused]] T c, [[maybe_unused]] T p, [[maybe_unused]] T q) {
  using Op = MapOp;
  if constexpr (op == Op::Neg) return -a;
  else if constexpr (op == Op::Abs) return abs(a);
  else if constexpr (op == Op::Sign) return select(a > T(0), T(1), select(a < T(0), T(-1), T(0)));
  else if constexpr (op == Op::Reciprocal) return T(1) / a;
  else if constexpr (op == Op::Sqrt) return sqrt(a);
  else if constexpr (op == Op::Rsqrt) return T(1) / sqrt(a);
  else if constexpr (op == Op::Exp) return exp(a);
  else if constexpr (op == Op::Exp2) return exp2(a);
  else if constexpr (op == Op::Expm1) return expm1(a);
  else if constexpr (op == Op::Log) return log(a);
  else if constexpr (op == Op::Log1p) return log1p(a);
  else if constexpr (op == Op::Log2) return log2(a);
  else if constexpr (op == Op::Log10) return log10(a);
  else if constexpr (op == Op::Sin) return sin(a);
  else if constexpr (op == Op::Cos) return cos(a);
  else if constexpr (op == Op::Tan) return tan(a);
  else if constexpr (op == Op::Asin) return asin(a);
  else if constexpr (op == Op::Acos) return acos(a);
  else if constexpr (op == Op::Atan) return atan(a);
  else if constexpr (op == Op::Sinh) return sinh(a);
  else if constexpr (op == Op::Cosh) return cosh(a);
  else if constexpr (op == Op::Tanh) return tanh(a);
  else if constexpr (op == Op::Asinh) {
    const T x = abs(a), rest = x * x / (T(1) + sqrt(T(1) + x * x));
    return times_sign(log1p(select(x > T(kHuge), x, x + rest)) + select(x > T(kHuge), T(kLogOfTwo), T(0)), a);
  }
  else if constexpr (op == Op::Acosh) {
    const T x = a - T(1), rest = select(x < T(0), T(NAN), sqrt(x * (x + T(2))));
    return log1p(select(x > T(kHuge), x, x + rest)) + select(x > T(kHuge), T(kLogOfTwo), T(0));
  }
  else if constexpr (op == Op::Atanh) return times_sign(T(0.5) * log1p(T(2) * (abs(a) / (T(1) - abs(a)))), a);
  else if constexpr (op == Op::Erf) return erf(a);
  else if constexpr (op == Op::Floor) return floor(a);
  else if constexpr (op == Op::Ceil) return ceil(a);
  else if constexpr (op == Op::Round) return rint(a);
  else if constexpr (op == Op::Trunc) return trunc(a);
  else if constexpr (op == Op::Frac) return a - trunc(a);
  else if constexpr (op == Op::Sigmoid) return sigmoid(a);
  else if constexpr (op == Op::Logit) return log(a / (T(1) - a));
  else if constexpr (op == Op::LogSigmoid) return minimum(a, T(0)) - log1p(exp(-abs(a)));
  else if constexpr (op == Op::Relu) return relu(a);
  else if constexpr (op == Op::LeakyRelu) return select(a > T(0), a, a * p);
  else if constexpr (op == Op::Elu) return select(a > T(0), a, p * expm1(a));
  else if constexpr (op == Op::Celu) return select(a > T(0), a, p * expm1(a / p));
  else if constexpr (op == Op::Gelu) return a * normal_cdf(a);
  else if constexpr (op == Op::GeluTanh) return a * sigmoid(a * (T(kGeluLinear) + T(kGeluCubic) * a * a));
  else if constexpr (op == Op::Silu) return a * sigmoid(a);
  else if constexpr (op == Op::Softplus) return select(a * p > q, a, log1p(exp(a * p)) / p);
  else if constexpr (op == Op::Threshold) return select(a <= p, q, a);
  else if constexpr (op == Op::Hardsigmoid) return clamp(a + T(3), T(0), T(6)) * T(1. / 6);
  else if constexpr (op == Op::Hardswish) return a * (clamp(a + T(3), T(0), T(6)) * T(1. / 6));
  else if constexpr (op == Op::Hardshrink) return select(abs(a) <= p, T(0), a);
  else if constexpr (op == Op::Softshrink) return a - clamp(a, -p, p);
  else if constexpr (op == Op::Hardtanh || op == Op::Clamp) return clamp(a, p, q);
  else if constexpr (op == Op::Add) return a + p * b;
  else if constexpr (op == Op::Mul) return a * b;
  else if constexpr (op == Op::Div) return a / b;
  else if constexpr (op == Op::Pow) return pow(a, b);
  else if constexpr (op == Op::Maximum) return maximum(a, b);
  else if constexpr (op == Op::Minimum) return minimum(a, b);
  else if constexpr (op == Op::Fmod) return fmod(a, b);
  else if constexpr (op == Op::Remainder) {
    const T remainder = fmod(a, b);
    return select(rounded_up(remainder, b), remainder + b, remainder);
  }
  else if constexpr (op == Op::FloorDivide) return floor_divide(a, b);
  else if constexpr (op == Op::Atan2) return direction(a, b);
  else if constexpr (op == Op::CopySign) return times_sign(abs(a), b);
  else if constexpr (op == Op::Hypot) return length(a, b, p, q);
  else if constexpr (op == Op::LogAddExp) return maximum(a, b) + log1p(exp(select(a == b, T(0), -abs(a - b))));
  else if constexpr (op == Op::XLogY) return select((a == T(0)) & (b == b), T(0), a * log(b));
  else if constexpr (op == Op::NanToNum)
    return select(a != a, b, select(a == T(INFINITY), p, select(a == T(-INFINITY), q, a)));
  else if constexpr (op == Op::Prelu) return select(a > T(0), a, a * b);
  else if constexpr (op == Op::SquaredError) return (a - b) * (a - b);
  else if constexpr (op == Op::Huber) {
    const T limited = clamp(a - b, -p, p);
    return limited * (a - b - T(0.5) * limited) * q;
  }
  else if constexpr (op == Op::Logistic) return select(a > T(0), T(1) - b, -b) * a + log1p(exp(-abs(a)));
  else if constexpr (op == Op::Bce) {  // NaN unless both are probabilities
    const T loss = (b - T(1)) * maximum(log1p(-a), T(-100)) - b * maximum(log(a), T(-100));
    return select((b >= T(0)) & (b <= T(1)), loss, T(NAN));
  }
  else if constexpr (op == Op::ReluGrad) return select(b <= T(0), T(0), a);
  else if constexpr (op == Op::SigmoidGrad) return a * b * (T(1) - b);
  else if constexpr (op == Op::TanhGrad) return a * (T(1) - b * b);
  else if constexpr (op == Op::LeakyReluGrad) return select(b > T(0), a, a * p);
  else if constexpr (op == Op::EluGrad) return select(b > T(0), a, a * p * exp(b));
  else if constexpr (op == Op::CeluGrad) return select(b > T(0), a, a * exp(b / p));
  else if constexpr (op == Op::GeluGrad) return a * (normal_cdf(b) + b * T(kNormalPeak) * exp(T(-0.5) * b * b));
  else if constexpr (op == Op::GeluTanhGrad) {
    const T s = sigmoid(b * (T(kGeluLinear) + T(kGeluCubic) * b * b));
    return a * (s + b * s * (T(1) - s) * (T(kGeluLinear) + T(3 * kGeluCubic) * b * b));
  }
  else if constexpr (op == Op::SiluGrad) {
    const T s = sigmoid(b);
    return a * s * (T(1) + b * (T(1) - s));
  }
  else if constexpr (op == Op::SoftplusGrad) return select(b * p > q, a, a * sigmoid(b * p));
  else if constexpr (op == Op::BandGrad) return select((b <= p) | (b >= q), T(0), a);
  else if constexpr (op == Op::HardsigmoidGrad) return select(abs(b) >= T(3), T(0), a * T(1. / 6));
  else if constexpr (op == Op::HardswishGrad)
    return select(b <= T(-3), T(0), select(b >= T(3), a, a * (b * T(1. / 3) + T(0.5))));
  else if constexpr (op == Op::ShrinkGrad) return select(abs(b) <= p, T(0), a);
  else if constexpr (op == Op::ClampGrad) return select((b >= p) & (b <= q), a, T(0));
  else if constexpr (op == Op::Product) return a * b * c;
  else if constexpr (op == Op::AddMul) return a + p * (b * c);
  else if constexpr (op == Op::AddDiv) return a + p * (b / c);
  else if constexpr (op == Op::Lerp) return select(c < T(0.5), a, b) + select(c < T(0.5), c, c - T(1)) * (b - a);
  else if constexpr (op == Op::HuberGrad) return a * (clamp(b - c, -p, p) * q);
  else if constexpr (op == Op::LogisticGrad) {
    const T tail = sigmoid(-abs(b));
    return a * select(b > T(0), T(1) - c - tail, tail - c);
  }
  else {
    static_assert(op == Op::BceGrad);
    return a * (b - c) / maximum(b * (T(1) - b), T(kSmallestVariance));
  }
}
// clang-format on

// A negative power is the truncated fraction, as in PyTorch.
PYDL_INLINE uint64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
  uint64_t result = 1;
  for (uint64_t square = base; exponent; exponent >>= 1, square *= square)
    if (exponent & 1) result *= square;
  return result;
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
  else if constexpr (divides(op)) {
    if (b == 0) return T(0);
    // The smallest int64 over -1 would trap.
    const uint64_t quotient = b == -1 ? 0 - ua : a / b;
    const int64_t remainder = b == -1 ? 0 : a % b;
    const bool step = rounded_up(remainder, b);
    if constexpr (op == Op::Fmod) return wrap(remainder);
    else if constexpr (op == Op::Remainder) return wrap(step ? remainder + b : remainder);
    else if constexpr (op == Op::FloorDivide) return wrap(quotient - step);
    else return wrap(quotient);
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
