#include "ops/derivatives.h"

#include <numbers>

#include "kernels/elementwise_formulas.h"
#include "ops/copy.h"
#include "ops/elementwise.h"
#include "ops/launch.h"

namespace pydl {
namespace {

using enum MapOp;
using Int = IntegerOp;
using At = const Point&;
constexpr int A = kUsesA, B = kUsesB, Y = kUsesY;

Tensor sigmoid(const Tensor& x) { return map(Sigmoid, x); }
Tensor rsqrt(const Tensor& x) { return map(Rsqrt, x); }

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

// A tie shares the gradient.
Tensor unless_beaten(const Tensor& g, const Tensor& smaller, const Tensor& larger) {
  return pick(lt(smaller, larger), 0, pick(eq(smaller, larger), g * 0.5, g));
}

Tensor power_by_base(At x) {
  if (x.b.is_number()) {
    const double power = item(x.b).as<double>();
    return power == 0 ? kZero.compute(x) : x.g * (power * map(Pow, x.a, Term(power - 1)));
  }
  const Tensor power = to(x.b, x.g.dtype());
  return pick(eq(power, 0), 0, x.g * power * map(Pow, x.a, power - 1));
}

Tensor power_by_exponent(At x) {
  // The logarithm of a number would have the default dtype.
  const Tensor base = x.a.is_number() ? full({}, item(x.a), x.g.dtype(), {}) : to(x.a, x.g.dtype());
  return pick(eq(base, 0) * le(0, x.b), 0, x.g * x.y * log(base));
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
  {Neg, "neg", {0, [](At x) { return -x.g; }}, {}, Int::Neg},
  {Abs, "abs", {A, [](At x) { return x.g * map(Sign, x.a); }}, {}, Int::Abs},
  {Sign, "sign", kZero, {}, Int::Sign},
  {Reciprocal, "reciprocal", {Y, [](At x) { return -x.g * (x.y * x.y); }}},
  {Sqrt, "sqrt", {Y, [](At x) { return x.g / (2 * x.y); }}},
  {Rsqrt, "rsqrt", {Y, [](At x) { return -0.5 * x.g * (x.y * x.y * x.y); }}},
  {Exp, "exp", {Y, [](At x) { return x.g * x.y; }}},
  {Expm1, "expm1", {Y, [](At x) { return x.g * (x.y + 1); }}},
  {Log, "log", {A, [](At x) { return x.g / x.a; }}},
  {Log1p, "log1p", {A, [](At x) { return x.g / (x.a + 1); }}},
  {Log2, "log2", {A, [](At x) { return x.g / (x.a * std::numbers::ln2); }}},
  {Log10, "log10", {A, [](At x) { return x.g / (x.a * std::numbers::ln10); }}},
  {Sin, "sin", {A, [](At x) { return x.g * map(Cos, x.a); }}},
  {Cos, "cos", {A, [](At x) { return -x.g * map(Sin, x.a); }}},
  {Tan, "tan", {Y, [](At x) { return x.g * (1 + x.y * x.y); }}},
  {Asin, "asin", {A, [](At x) { return x.g * rsqrt(1 - x.a * x.a); }}},
  {Acos, "acos", {A, [](At x) { return -x.g * rsqrt(1 - x.a * x.a); }}},
  {Atan, "atan", {A, [](At x) { return x.g / (1 + x.a * x.a); }}},
  {Sinh, "sinh", {A, [](At x) { return x.g * map(Cosh, x.a); }}},
  {Cosh, "cosh", {A, [](At x) { return x.g * map(Sinh, x.a); }}},
  {Tanh, "tanh", kFromResult<TanhGrad>},
  {Erf, "erf", {A, [](At x) { return x.g * (2 * std::numbers::inv_sqrtpi) * exp(-x.a * x.a); }}},
  {Floor, "floor", kZero, {}, {}, true},
  {Ceil, "ceil", kZero, {}, {}, true},
  {Round, "round", kZero, {}, {}, true},
  {Trunc, "trunc", kZero, {}, {}, true},
  {Sigmoid, "sigmoid", kFromResult<SigmoidGrad>},
  {LogSigmoid, "logsigmoid", {A, [](At x) { return x.g * sigmoid(-x.a); }}},
  {Relu, "relu", kFromResult<ReluGrad>, {}, Int::Relu},
  {LeakyRelu, "leaky_relu", kFromInput<LeakyReluGrad>},
  {Elu, "elu", kFromInput<EluGrad>},
  {Gelu, "gelu", kFromInput<GeluGrad>},
  {GeluTanh, "gelu", kFromInput<GeluTanhGrad>},
  {Silu, "silu", kFromInput<SiluGrad>},
  {Softplus, "softplus", {A, [](At x) { return pick(lt(x.q, x.a * x.p), x.g, x.g * sigmoid(x.a * x.p)); }}},
  {Clamp, "clamp", kFromInput<ClampGrad>},

  {Add, "add", kOne, {0, [](At x) { return x.p == 1 ? x.g : x.g * x.p; }}, Int::Add},
  {Mul, "mul", {B, [](At x) { return x.g * x.b; }}, {A, [](At x) { return x.g * x.a; }}, Int::Mul},
  {Div, "div", {B, [](At x) { return x.g / x.b; }}, {A | B, [](At x) { return -x.g * (x.a / x.b / x.b); }}},
  {Pow, "pow", {A | B, power_by_base}, {A | B | Y, power_by_exponent}, Int::Pow},
  {Maximum, "maximum", {A | B, [](At x) { return unless_beaten(x.g, x.a, x.b); }},
                       {A | B, [](At x) { return unless_beaten(x.g, x.b, x.a); }}, Int::Maximum},
  {Minimum, "minimum", {A | B, [](At x) { return unless_beaten(x.g, x.b, x.a); }},
                       {A | B, [](At x) { return unless_beaten(x.g, x.a, x.b); }}, Int::Minimum},
  {Fmod, "fmod", kOne, {A | B, [](At x) { return -x.g * trunc_divide(x.a, x.b); }}, Int::Fmod},
  {Remainder, "remainder", kOne, {A | B, [](At x) { return -x.g * map(FloorDivide, x.a, x.b); }}, Int::Remainder},
  {FloorDivide, "floor_divide", kZero, kZero, Int::FloorDivide},
  {Atan2, "atan2", {A | B, [](At x) { return x.g * x.b / (x.a * x.a + x.b * x.b); }},
                   {A | B, [](At x) { return -x.g * x.a / (x.a * x.a + x.b * x.b); }}},

  {ReluGrad, "relu_backward", kItself<ReluGrad>, kZero},
  {SigmoidGrad, "sigmoid_backward", kItself<SigmoidGrad>, {A | B, [](At x) { return x.g * x.a * (1 - 2 * x.b); }}},
  {TanhGrad, "tanh_backward", kItself<TanhGrad>, {A | B, [](At x) { return -2 * x.g * x.a * x.b; }}},
  {LeakyReluGrad, "leaky_relu_backward", kItself<LeakyReluGrad>, kZero},
  {EluGrad, "elu_backward", kItself<EluGrad>, {B | Y, [](At x) { return pick(lt(0, x.b), 0, x.g * x.y); }}},
  {GeluGrad, "gelu_backward", kItself<GeluGrad>,
   {A | B, [](At x) { return x.g * x.a * formula::kNormalPeak * exp(-0.5 * x.b * x.b) * (2 - x.b * x.b); }}},
  {GeluTanhGrad, "gelu_backward", kItself<GeluTanhGrad>,
   {A | B, [](At x) { return x.g * x.a * gelu_tanh_curvature(x.b); }}},
  {SiluGrad, "silu_backward", kItself<SiluGrad>,
   {A | B, [](At x) { return x.g * x.a * gated_curvature(x.b, x.b, 1, 0); }}},
  {ClampGrad, "clamp_backward", kItself<ClampGrad>, kZero},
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
