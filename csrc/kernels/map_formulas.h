// What each MapOp computes, for both devices.
#pragma once

#include "kernels/special_formulas.h"

namespace pydl::formula {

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

template <class T>
PYDL_INLINE T sign(T x) {
  return select(x > T(0), T(1), select(x < T(0), T(-1), T(0)));
}

template <class T>
PYDL_INLINE T reciprocal_root(T x) {
  return T(1) / sqrt(x);
}

// -|a - b|, which is 0 for equal infinities too.
template <class T>
PYDL_INLINE T gap_below(T a, T b) {
  return select(a == b, T(0), -abs(a - b));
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
  if constexpr (op == Op::Sinc) return sinc(a);
  else if constexpr (op == Op::Erfc) return erf_complement(a);
  else if constexpr (op == Op::Erfinv) return erf_inverse(a);
  else if constexpr (op == Op::Lgamma) return log_gamma(a);
  else if constexpr (op == Op::Digamma) return digamma(a);
  else if constexpr (op == Op::Trigamma) return trigamma(a);
  else if constexpr (op == Op::Zeta) return zeta(whole_number(p), a);
  else if constexpr (op == Op::Neg) return -a;
  else if constexpr (op == Op::Abs) return abs(a);
  else if constexpr (op == Op::Sign) return sign(a);
  else if constexpr (op == Op::Reciprocal) return T(1) / a;
  else if constexpr (op == Op::Sqrt) return sqrt(a);
  else if constexpr (op == Op::Rsqrt) return reciprocal_root(a);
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
  else if constexpr (op == Op::LogSigmoid) return at_most(a, T(0)) - log1p_exp(-abs(a));
  else if constexpr (op == Op::Relu) return relu(a);
  else if constexpr (op == Op::LeakyRelu) return select(a > T(0), a, a * p);
  else if constexpr (op == Op::Elu) return select(a > T(0), a, p * expm1(a));
  else if constexpr (op == Op::Celu) return select(a > T(0), a, p * expm1(a / p));
  else if constexpr (op == Op::Gelu) return a * normal_cdf(a);
  else if constexpr (op == Op::GeluTanh) return a * sigmoid(a * (T(kGeluLinear) + T(kGeluCubic) * a * a));
  else if constexpr (op == Op::Silu) return a * sigmoid(a);
  else if constexpr (op == Op::Mish) {
    const T e = exp(at_most(a, T(20))), n = e * (e + T(2));
    return a * (n / (n + T(2)));
  }
  else if constexpr (op == Op::Softplus) return select(a * p > q, a, (relu(a * p) + log1p_exp(-abs(a * p))) / p);
  else if constexpr (op == Op::Softsign) return a / (T(1) + abs(a));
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
  else if constexpr (op == Op::TimesPower) {  // q is a whole number other than 0
    const int power = whole_number(q);
    const T factor = whole_power(b, power < 0 ? -power : power);
    return power < 0 ? p * a / factor : p * a * factor;
  }
  else if constexpr (op == Op::Maximum) return maximum(a, b);
  else if constexpr (op == Op::Minimum) return minimum(a, b);
  else if constexpr (op == Op::Fmax) return select((a >= b) | (b != b), a, b);
  else if constexpr (op == Op::Fmin) return select((a <= b) | (b != b), a, b);
  else if constexpr (op == Op::Heaviside) return select(a == T(0), b, select(a > T(0), T(1), T(0)));
  else if constexpr (op == Op::Fmod) return fmod(a, b);
  else if constexpr (op == Op::Remainder) {
    const T remainder = fmod(a, b);
    return select(rounded_up(remainder, b), remainder + b, remainder);
  }
  else if constexpr (op == Op::FloorDivide) return floor_divide(a, b);
  else if constexpr (op == Op::Atan2) return direction(a, b);
  else if constexpr (op == Op::CopySign) return times_sign(abs(a), b);
  else if constexpr (op == Op::Hypot) return length(a, b, p, q);
  else if constexpr (op == Op::LogAddExp) return maximum(a, b) + log1p_exp(gap_below(a, b));
  else if constexpr (op == Op::LogAddExp2)
    return maximum(a, b) + log1p_fraction(exp2(gap_below(a, b))) * T(1 / kLogOfTwo);
  else if constexpr (op == Op::XLogY) return select((a == T(0)) & (b == b), T(0), a * log(b));
  else if constexpr (op == Op::NanToNum)
    return select(a != a, b, select(a == T(INFINITY), p, select(a == T(-INFINITY), q, a)));
  else if constexpr (op == Op::Prelu) return select(a > T(0), a, a * b);
  else if constexpr (op == Op::Gate) return a * sigmoid(b);
  else if constexpr (op == Op::SquaredError) return (a - b) * (a - b);
  else if constexpr (op == Op::AbsoluteError) return abs(a - b);
  else if constexpr (op == Op::Huber) {
    const T limited = clamp(a - b, -p, p);
    return limited * (a - b - T(0.5) * limited) * q;
  }
  else if constexpr (op == Op::Hinge) return relu(p - a * b);
  else if constexpr (op == Op::Logistic) return select(a > T(0), T(1) - b, -b) * a + log1p_exp(-abs(a));
  else if constexpr (op == Op::Bce) {  // NaN unless both are probabilities
    const T loss = (b - T(1)) * maximum(log1p(-a), T(-100)) - b * maximum(log(a), T(-100));
    return select((b >= T(0)) & (b <= T(1)), loss, T(NAN));
  }
  else if constexpr (op == Op::Apart) {  // 0 if close, for the relative tolerance p and the absolute one q; else 1
    const T error = abs(a - b);
    return select((a == b) | ((error <= q + p * abs(b)) & (error < T(INFINITY))), T(0), T(1));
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
  else if constexpr (op == Op::Log1pGrad) return a / (T(1) + b);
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
  else if constexpr (op == Op::SignGrad) return a * sign(b - c);
  else if constexpr (op == Op::HypotGrad) return a * (b / select(c == T(0), T(INFINITY), c));  // b is a side of c
  else if constexpr (op == Op::LogAddExpGrad) {
    // The share of b, to the base exp(p). Equal infinities have no difference; as in logsumexp, two of -inf have none.
    return a * sigmoid(select((b == c) & (abs(b) == T(INFINITY)), at_most(b, T(0)), (b - c) * p));
  }
  else if constexpr (op == Op::GateGrad) {
    const T s = sigmoid(c);
    return a * b * s * (T(1) - s);
  }
  else if constexpr (op == Op::HuberGrad) return a * (clamp(b - c, -p, p) * q);
  else if constexpr (op == Op::LogisticGrad) {
    const T tail = sigmoid(-abs(b));
    return a * p * select(b > T(0), T(1) - c - tail, tail - c);
  }
  else {
    static_assert(op == Op::BceGrad);
    return a * (b - c) / maximum(b * (T(1) - b), T(kSmallestVariance));
  }
}
// clang-format on

}  // namespace pydl::formula
