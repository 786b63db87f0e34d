#include "ops/derivatives.h"

#include <cfloat>
#include <numbers>

#include "kernels/map_formulas.h"
#include "ops/copy.h"
#include "ops/elementwise.h"
#include "ops/launch.h"

namespace pydl {
namespace {

using enum MapOp;
using Int = IntegerOp;
using At = const Point&;
constexpr int A = kUsesA, B = kUsesB, C = kUsesC, Y = kUsesY;

Tensor sigmoid(const Tensor& x) { return map(Sigmoid, x); }
Tensor rsqrt(const Tensor& x) { return map(Rsqrt, x); }

// 1 + sign * x^2
Tensor one_plus_square(const Tensor& x, double sign = 1) { return map3(AddMul, Term(1), x, x, sign); }
// factor * g * exp(sign * x^2)
Tensor gaussian(double factor, const Tensor& g, const Tensor& x, double sign) {
  return product(factor, g, exp(product(sign, x, x)));
}

constexpr Derivative kZero{0, [](At x) { return zeros(x.g.sizes(), x.g); }};
constexpr Derivative kOne{0, [](At x) { return x.g; }};

// The derivative of an activation is a fused op of the gradient and its input or result.
template <MapOp grad>
constexpr Derivative kFromInput{A, [](At x) { return map(grad, x.g, x.a, x.p, x.q); }};
template <MapOp grad>
constexpr Derivative kFromResult{Y, [](At x) { return map(grad, x.g, x.y); }};
// Such an op is linear in the gradient.
template <MapOp grad>
constexpr Derivative kItself{B, [](At x) { return map(grad, x.g, x.b, x.p, x.q); }};

template <MapOp grad>
constexpr Derivative kItself3{B | C, [](At x) { return map3(grad, x.g, x.b, x.c, x.p, x.q); }};

constexpr MapRule ternary(MapOp op, const char* name, Derivative da, Derivative db, Derivative dc) {
  return {op, name, da, db, {}, false, dc};
}

// A tie shares the gradient.
Tensor unless_beaten(const Tensor& g, const Tensor& smaller, const Tensor& larger) {
  return pick(lt(smaller, larger), 0, pick(eq(smaller, larger), g * 0.5, g));
}

Tensor power_by_base(At x) {
  if (x.b.is_number()) {
    const double power = item(x.b).as<double>();
    if (is_small_power(power)) return times_power(power, x.g, x.a, power - 1);
    return power == 0 ? kZero.compute(x) : product(power, map(Pow, x.a, Term(power - 1)), x.g);
  }
  const Tensor power = to(x.b, x.g.dtype());
  return pick(eq(power, 0), 0, product(x.g, power, map(Pow, x.a, power - 1)));
}

// An input in the type of the result. A function of a number alone would have the default dtype.
Tensor typed(const Tensor& input, At x) {
  return input.is_number() ? full({}, item(input), x.g.dtype(), {}) : to(input, x.g.dtype());
}

Tensor power_by_exponent(At x) {
  if (const double number = x.a.is_number() ? item(x.a).as<double>() : 0; number > 0)
    return product(x.g, x.y, std::log(number));
  const Tensor base = typed(x.a, x);
  return pick(eq(base, 0) * le(0, x.b), 0, product(x.g, x.y, log(base)));
}

// The shares of a and of b in logaddexp, to the base exp(p).
template <bool kTwo>
constexpr MapRule log_add_exp(MapOp op, const char* name) {
  constexpr double kLog = kTwo ? std::numbers::ln2 : 1;
  return {op,
          name,
          {A | B, [](At x) { return map3(LogAddExpGrad, x.g, x.a, x.b, kLog); }},
          {A | B, [](At x) { return map3(LogAddExpGrad, x.g, x.b, x.a, kLog); }}};
}

Tensor share_curvature(At x, double sign) { return map3(LogAddExpGrad, product(x.g, x.y, sign * x.p), x.c, x.b, x.p); }

// Fmax and Fmin give all of the gradient to a, unless b is a number that beats it.
Tensor first_wins(bool largest, At x) { return (largest ? le(x.b, x.a) : le(x.a, x.b)) + ne(x.b, x.b); }

template <bool kLargest>
constexpr MapRule ignoring_nan(MapOp op, const char* name, IntegerOp integer) {
  return {op,
          name,
          {A | B, [](At x) { return pick(first_wins(kLargest, x), x.g, 0); }},
          {A | B, [](At x) { return pick(first_wins(kLargest, x), 0, x.g); }},
          integer};
}

Tensor sinc_slope(At x) {
  return x.g * ((map(Cos, x.a * std::numbers::pi) - map(Sinc, x.a)) / pick(eq(x.a, 0), INFINITY, x.a));
}

Tensor trigamma_slope(At x) {
  using std::numbers::pi;
  const Tensor negative = lt(x.a, 0), angle = pi * pick(negative, x.a - map(Round, x.a), 0.5);
  const Tensor poles = pick(negative, times_power(pi * pi * pi, map(Cos, angle), map(Sin, angle), -3), 0);
  return product(-2, x.g, map(Zeta, pick(negative, 1 - x.a, x.a), {}, 3) + poles);
}

Tensor mish_slope(At x) {
  const Tensor t = map(Tanh, map(Softplus, x.a, {}, 1, INFINITY));
  return x.g * (t + map(TanhGrad, map(Silu, x.a), t));
}

// The gradient of p - a * b, where that is not negative.
Tensor hinge_slope(At x, const Tensor& other) {
  return map(ClampGrad, product(-1, x.g, other), map3(AddMul, Term(x.p), x.a, x.b, -1), 0, INFINITY);
}

// The b of xlogy, with 1 where the result is 0 by convention alone.
Tensor xlogy_argument(At x) { return pick(eq(x.a, 0) * (le(x.b, 0) + eq(x.b, INFINITY)), 1, typed(x.b, x)); }

// The derivative of Bce by its target.
Tensor log_odds_against(const Tensor& p) {
  return map(Clamp, map(Log1p, -p), {}, -100, INFINITY) - map(Clamp, log(p), {}, -100, INFINITY);
}

Tensor variance_of(const Tensor& p) { return map(Clamp, p * (1 - p), {}, formula::kSmallestVariance, INFINITY); }

Tensor bce_curvature(At x) {
  const Tensor variance = variance_of(x.b);
  const Tensor slope = map(ClampGrad, 1 - 2 * x.b, x.b * (1 - x.b), formula::kSmallestVariance, INFINITY);
  return x.g * (x.a - x.y * slope) / variance;
}

Tensor huber_curvature(At x, double sign) {
  return map(ClampGrad, product(x.g, x.a, sign * x.q), x.b - x.c, -x.p, x.p);
}

// The second derivative of x * sigmoid(u(x)), from u and its first two derivatives.
Tensor gated_curvature(const Tensor& x, const Tensor& u, const Term& du, const Term& ddu) {
  const Tensor s = sigmoid(u);
  return s * (1 - s) * (2 * du + x * (ddu + du * du * (1 - 2 * s)));
}

Tensor gelu_tanh_curvature(const Tensor& x) {
  using formula::kGeluCubic, formula::kGeluLinear;
  return gated_curvature(x, x * (kGeluLinear + kGeluCubic * x * x), kGeluLinear + 3 * kGeluCubic * x * x,
                         6 * kGeluCubic * x);
}

// clang-format off
constexpr MapRule kRules[] = {
  {Sinc, "sinc", {A, sinc_slope}},
  {Erfc, "erfc", {A, [](At x) { return gaussian(-2 * std::numbers::inv_sqrtpi, x.g, x.a, -1); }}},
  {Erfinv, "erfinv", {Y, [](At x) { return gaussian(0.5 / std::numbers::inv_sqrtpi, x.g, x.y, 1); }}},
  {Lgamma, "lgamma", {A, [](At x) { return x.g * map(Digamma, x.a); }}},
  {Digamma, "digamma", {A, [](At x) { return x.g * map(Trigamma, x.a); }}},
  {Trigamma, "trigamma", {A, trigamma_slope}},
  {Zeta, "zeta", {A, [](At x) { return product(-x.p, x.g, map(Zeta, x.a, {}, x.p + 1)); }}},
  {Neg, "neg", {0, [](At x) { return -x.g; }}, {}, Int::Neg},
  {Abs, "abs", {A, [](At x) { return map3(SignGrad, x.g, x.a, Term(0)); }}, {}, Int::Abs},
  {Sign, "sign", kZero, {}, Int::Sign},
  {Reciprocal, "reciprocal", {Y, [](At x) { return times_power(-1, x.g, x.y, 2); }}},
  {Sqrt, "sqrt", {Y, [](At x) { return times_power(0.5, x.g, x.y, -1); }}},
  {Rsqrt, "rsqrt", {Y, [](At x) { return times_power(-0.5, x.g, x.y, 3); }}},
  {Exp, "exp", {Y, [](At x) { return x.g * x.y; }}},
  {Exp2, "exp2", {Y, [](At x) { return product(x.y, std::numbers::ln2, x.g); }}},
  {Expm1, "expm1", {Y, [](At x) { return x.g * (x.y + 1); }}},
  {Log, "log", {A, [](At x) { return x.g / x.a; }}},
  {Log1p, "log1p", kFromInput<Log1pGrad>},
  {Log2, "log2", {A, [](At x) { return times_power(std::numbers::log2e, x.g, x.a, -1); }}},
  {Log10, "log10", {A, [](At x) { return times_power(std::numbers::log10e, x.g, x.a, -1); }}},
  {Sin, "sin", {A, [](At x) { return x.g * map(Cos, x.a); }}},
  {Cos, "cos", {A, [](At x) { return product(-1, x.g, map(Sin, x.a)); }}},
  {Tan, "tan", {Y, [](At x) { return x.g * one_plus_square(x.y); }}},
  {Asin, "asin", {A, [](At x) { return x.g * rsqrt(one_plus_square(x.a, -1)); }}},
  {Acos, "acos", {A, [](At x) { return product(-1, x.g, rsqrt(one_plus_square(x.a, -1))); }}},
  {Atan, "atan", {A, [](At x) { return x.g / one_plus_square(x.a); }}},
  {Sinh, "sinh", {A, [](At x) { return x.g * map(Cosh, x.a); }}},
  {Cosh, "cosh", {A, [](At x) { return x.g * map(Sinh, x.a); }}},
  {Tanh, "tanh", kFromResult<TanhGrad>},
  {Asinh, "asinh", {A, [](At x) { return x.g / hypot(x.a, Term(1)); }}},
  {Acosh, "acosh", {A, [](At x) { return product(x.g, rsqrt(x.a - 1), rsqrt(x.a + 1)); }}},
  {Atanh, "atanh", {A, [](At x) { return x.g / ((1 - x.a) * (1 + x.a)); }}},
  {Erf, "erf", {A, [](At x) { return gaussian(2 * std::numbers::inv_sqrtpi, x.g, x.a, -1); }}},
  {Floor, "floor", kZero, {}, {}, true},
  {Ceil, "ceil", kZero, {}, {}, true},
  {Round, "round", kZero, {}, {}, true},
  {Trunc, "trunc", kZero, {}, {}, true},
  {Frac, "frac", kOne},
  {Sigmoid, "sigmoid", kFromResult<SigmoidGrad>},
  {Logit, "logit", {A, [](At x) { return x.g / map(SigmoidGrad, Term(1), x.a); }}},
  {LogSigmoid, "logsigmoid", {A, [](At x) { return map3(LogisticGrad, x.g, x.a, Term(1), -1); }}},
  {Relu, "relu", kFromResult<ReluGrad>, {}, Int::Relu},
  {LeakyRelu, "leaky_relu", kFromInput<LeakyReluGrad>},
  {Elu, "elu", kFromInput<EluGrad>},
  {Celu, "celu", kFromInput<CeluGrad>},
  {Gelu, "gelu", kFromInput<GeluGrad>},
  {GeluTanh, "gelu", kFromInput<GeluTanhGrad>},
  {Silu, "silu", kFromInput<SiluGrad>},
  {Mish, "mish", {A, mish_slope}},
  {Softplus, "softplus", kFromInput<SoftplusGrad>},
  {Softsign, "softsign", {A, [](At x) { return times_power(1, x.g, map(Abs, x.a) + 1, -2); }}},
  {Threshold, "threshold", {A, [](At x) { return map(BandGrad, x.g, x.a, x.p, NAN); }}},
  {Hardtanh, "hardtanh", kFromInput<BandGrad>},
  {Hardsigmoid, "hardsigmoid", kFromInput<HardsigmoidGrad>},
  {Hardswish, "hardswish", kFromInput<HardswishGrad>},
  {Hardshrink, "hardshrink", kFromInput<ShrinkGrad>},
  {Softshrink, "softshrink", kFromInput<ShrinkGrad>},
  {Clamp, "clamp", kFromInput<ClampGrad>},

  {Add, "add", kOne, {0, [](At x) { return x.p == 1 ? x.g : x.g * x.p; }}, Int::Add},
  {Mul, "mul", {B, [](At x) { return x.g * x.b; }}, {A, [](At x) { return x.g * x.a; }}, Int::Mul},
  {Div, "div", {B, [](At x) { return x.g / x.b; }}, {A | B, [](At x) { return product(-1, x.g, x.a / x.b / x.b); }}},
  {Pow, "pow", {A | B, power_by_base}, {A | B | Y, power_by_exponent}, Int::Pow},
  {TimesPower, "pow", kItself<TimesPower>,
   {A | B, [](At x) { return times_power(x.p * x.q, x.g * x.a, x.b, x.q - 1); }}},
  {Maximum, "maximum", {A | B, [](At x) { return unless_beaten(x.g, x.a, x.b); }},
                       {A | B, [](At x) { return unless_beaten(x.g, x.b, x.a); }}, Int::Maximum},
  {Minimum, "minimum", {A | B, [](At x) { return unless_beaten(x.g, x.b, x.a); }},
                       {A | B, [](At x) { return unless_beaten(x.g, x.a, x.b); }}, Int::Minimum},
  ignoring_nan<true>(Fmax, "fmax", Int::Maximum),
  ignoring_nan<false>(Fmin, "fmin", Int::Minimum),
  {Heaviside, "heaviside", kZero, kZero, Int::Heaviside},
  {Fmod, "fmod", kOne, {A | B, [](At x) { return -x.g * trunc_divide(x.a, x.b); }}, Int::Fmod},
  {Remainder, "remainder", kOne, {A | B, [](At x) { return -x.g * map(FloorDivide, x.a, x.b); }}, Int::Remainder},
  {FloorDivide, "floor_divide", kZero, kZero, Int::FloorDivide},
  {Atan2, "atan2", {A | B, [](At x) { return x.g * x.b / (x.a * x.a + x.b * x.b); }},
                   {A | B, [](At x) { return -x.g * x.a / (x.a * x.a + x.b * x.b); }}},
  {CopySign, "copysign",
   {A | B, [](At x) { return x.g * map(Sign, typed(x.a, x)) * map(CopySign, Term(1), x.b); }}, kZero},
  {Hypot, "hypot", {A | Y, [](At x) { return map3(HypotGrad, x.g, x.a, x.y); }},
                   {B | Y, [](At x) { return map3(HypotGrad, x.g, x.b, x.y); }}},
  log_add_exp<false>(LogAddExp, "logaddexp"),
  log_add_exp<true>(LogAddExp2, "logaddexp2"),
  {XLogY, "xlogy", {A | B, [](At x) { return x.g * log(xlogy_argument(x)); }},
                   {A | B, [](At x) { return x.g * x.a / xlogy_argument(x); }}},
  {NanToNum, "nan_to_num", {A, [](At x) {
     const double largest = x.g.dtype() == DType::Float32 ? FLT_MAX : DBL_MAX;
     return map(ClampGrad, x.g, x.a, -largest, largest);
   }}},
  {Prelu, "prelu", {A | B, [](At x) { return pick(lt(0, x.a), x.g, x.g * x.b); }},
                   {A, [](At x) { return x.g * map(Hardtanh, x.a, {}, -INFINITY, 0); }}},
  {Gate, "glu", kItself<Gate>, {A | B, [](At x) { return map3(GateGrad, x.g, x.a, x.b); }}},
  {SquaredError, "mse_loss", {A | B, [](At x) { return map3(HuberGrad, x.g, x.a, x.b, INFINITY, 2); }},
                             {A | B, [](At x) { return map3(HuberGrad, x.g, x.b, x.a, INFINITY, 2); }}},
  {AbsoluteError, "l1_loss", {A | B, [](At x) { return map3(SignGrad, x.g, x.a, x.b); }},
                             {A | B, [](At x) { return map3(SignGrad, x.g, x.b, x.a); }}},
  {Huber, "huber_loss", {A | B, [](At x) { return map3(HuberGrad, x.g, x.a, x.b, x.p, x.q); }},
                        {A | B, [](At x) { return map3(HuberGrad, x.g, x.b, x.a, x.p, x.q); }}},
  {Hinge, "hinge_loss", {A | B, [](At x) { return hinge_slope(x, x.b); }},
   {A | B, [](At x) { return hinge_slope(x, x.a); }}},
  {Logistic, "binary_cross_entropy_with_logits", {A | B, [](At x) { return map3(LogisticGrad, x.g, x.a, x.b, 1); }},
                                                 {A, [](At x) { return product(-1, x.g, x.a); }}},
  {Bce, "binary_cross_entropy", {A | B, [](At x) { return map3(BceGrad, x.g, x.a, x.b); }},
                                {A, [](At x) { return x.g * log_odds_against(x.a); }}},
  {Apart, "isclose", kZero, kZero},

  {ReluGrad, "relu_backward", kItself<ReluGrad>, kZero},
  {SigmoidGrad, "sigmoid_backward", kItself<SigmoidGrad>, {A | B, [](At x) { return x.g * x.a * (1 - 2 * x.b); }}},
  {TanhGrad, "tanh_backward", kItself<TanhGrad>, {A | B, [](At x) { return -2 * x.g * x.a * x.b; }}},
  {LeakyReluGrad, "leaky_relu_backward", kItself<LeakyReluGrad>, kZero},
  {EluGrad, "elu_backward", kItself<EluGrad>, {B | Y, [](At x) { return pick(lt(0, x.b), 0, x.g * x.y); }}},
  {CeluGrad, "celu_backward", kItself<CeluGrad>, {B | Y, [](At x) { return pick(lt(0, x.b), 0, x.g * x.y / x.p); }}},
  {GeluGrad, "gelu_backward", kItself<GeluGrad>,
   {A | B, [](At x) { return x.g * x.a * formula::kNormalPeak * exp(-0.5 * x.b * x.b) * (2 - x.b * x.b); }}},
  {GeluTanhGrad, "gelu_backward", kItself<GeluTanhGrad>,
   {A | B, [](At x) { return x.g * x.a * gelu_tanh_curvature(x.b); }}},
  {SiluGrad, "silu_backward", kItself<SiluGrad>,
   {A | B, [](At x) { return x.g * x.a * gated_curvature(x.b, x.b, 1, 0); }}},
  {SoftplusGrad, "softplus_backward", kItself<SoftplusGrad>,
   {B | Y, [](At x) { return pick(lt(x.q, x.b * x.p), 0, product(x.g, x.y, x.p) * sigmoid(x.b * -x.p)); }}},
  {Log1pGrad, "log1p_backward", kItself<Log1pGrad>,
   {B | Y, [](At x) { return map(Log1pGrad, product(-1, x.g, x.y), x.b); }}},
  {BandGrad, "hardtanh_backward", kItself<BandGrad>, kZero},
  {HardsigmoidGrad, "hardsigmoid_backward", kItself<HardsigmoidGrad>, kZero},
  {HardswishGrad, "hardswish_backward", kItself<HardswishGrad>,
   {A | B, [](At x) { return map(HardsigmoidGrad, product(x.g, x.a, 2), x.b); }}},
  {ShrinkGrad, "shrink_backward", kItself<ShrinkGrad>, kZero},
  {ClampGrad, "clamp_backward", kItself<ClampGrad>, kZero},

  ternary(Product, "mul", {B | C, [](At x) { return product(x.g, x.b, x.c); }},
                          {A | C, [](At x) { return product(x.g, x.a, x.c); }},
                          {A | B, [](At x) { return product(x.g, x.a, x.b); }}),
  ternary(AddMul, "addcmul", kOne, {C, [](At x) { return product(x.g, x.c, x.p); }},
                                   {B, [](At x) { return product(x.g, x.b, x.p); }}),
  ternary(AddDiv, "addcdiv", kOne, {C, [](At x) { return x.g * x.p / x.c; }},
                                   {B | C, [](At x) { return product(x.g, x.b / x.c / x.c, -x.p); }}),
  ternary(Lerp, "lerp", {C, [](At x) { return x.g * (1 - typed(x.c, x)); }}, {C, [](At x) { return x.g * x.c; }},
                        {A | B, [](At x) { return x.g * (x.b - x.a); }}),
  ternary(SignGrad, "abs_backward", kItself3<SignGrad>, kZero, kZero),
  ternary(HypotGrad, "hypot_backward", kItself3<HypotGrad>,
          {A | C, [](At x) { return map3(HypotGrad, x.g, x.a, x.c); }},
          {C | Y, [](At x) { return map3(HypotGrad, -x.g, x.y, x.c); }}),
  ternary(LogAddExpGrad, "logaddexp_backward", kItself3<LogAddExpGrad>,
          {B | C | Y, [](At x) { return share_curvature(x, 1); }},
          {B | C | Y, [](At x) { return share_curvature(x, -1); }}),
  ternary(GateGrad, "glu_backward", kItself3<GateGrad>, {A | C, [](At x) { return map3(GateGrad, x.g, x.a, x.c); }},
          {C | Y, [](At x) { return product(x.g, x.y, 1 - 2 * sigmoid(x.c)); }}),
  ternary(HuberGrad, "huber_loss_backward", kItself3<HuberGrad>,
          {A | B | C, [](At x) { return huber_curvature(x, 1); }},
          {A | B | C, [](At x) { return huber_curvature(x, -1); }}),
  ternary(LogisticGrad, "binary_cross_entropy_with_logits_backward", kItself3<LogisticGrad>,
          {A | B, [](At x) { return product(product(x.p, x.g, x.a), sigmoid(x.b), sigmoid(-x.b)); }},
          {A, [](At x) { return product(-x.p, x.g, x.a); }}),
  ternary(BceGrad, "binary_cross_entropy_backward", kItself3<BceGrad>, {A | B | Y, bce_curvature},
          {A | B, [](At x) { return product(-1, x.g, x.a) / variance_of(x.b); }}),
};
// clang-format on

constexpr bool in_order() {
  int next = 0;
  for (const MapRule& rule : kRules)
    if (static_cast<int>(rule.op) != next++) return false;
  return next == static_cast<int>(Count);
}
static_assert(in_order(), "kRules lists every MapOp in order");

}  // namespace

const MapRule& rule_of(MapOp op) { return kRules[static_cast<int>(op)]; }

}  // namespace pydl
