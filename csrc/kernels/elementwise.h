// Contracts of the elementwise kernels. Their formulas are in map_formulas.h and elementwise_formulas.h.
#pragma once

#include "kernels/loop.h"

namespace pydl {

// out = in, converted as by static_cast (floating point reaches uint8 by way of int64). A constant fills.
struct Copy {
  DType to, from;
  Loop loop;
};

// Ops up to Clamp have one input, a; those up to ClampGrad also b; the rest also c. For a `Grad` op, a is the incoming
// gradient, and the others are the forward op's result (Relu, Sigmoid, Tanh) or inputs. Those before Neg are
// long and seldom used.
enum class MapOp {
  // clang-format off
  Sinc, Erfc, Erfinv, Lgamma, Digamma, Trigamma, Zeta,
  Neg, Abs, Sign, Reciprocal, Sqrt, Rsqrt, Exp, Exp2, Expm1, Log, Log1p, Log2, Log10, Sin, Cos, Tan, Asin, Acos, Atan,
  Sinh, Cosh, Tanh, Asinh, Acosh, Atanh, Erf, Floor, Ceil, Round, Trunc, Frac, Sigmoid, Logit, LogSigmoid, Relu,
  LeakyRelu, Elu, Celu, Gelu, GeluTanh, Silu, Mish, Softplus, Softsign, Threshold, Hardtanh, Hardsigmoid, Hardswish,
  Hardshrink, Softshrink, Clamp,
  Add, Mul, Div, Pow, TimesPower, Maximum, Minimum, Fmax, Fmin, Heaviside, Fmod, Remainder, FloorDivide, Atan2,
  CopySign, Hypot, LogAddExp, LogAddExp2, XLogY, NanToNum, Prelu, Gate, SquaredError, AbsoluteError, Huber, Hinge,
  Logistic, Bce, Apart,
  ReluGrad, SigmoidGrad, TanhGrad, LeakyReluGrad, EluGrad, CeluGrad, GeluGrad, GeluTanhGrad, SiluGrad, SoftplusGrad,
  Log1pGrad, BandGrad, HardsigmoidGrad, HardswishGrad, ShrinkGrad, ClampGrad,
  Product, AddMul, AddDiv, Lerp, SignGrad, HypotGrad, LogAddExpGrad, GateGrad, HuberGrad, LogisticGrad, BceGrad,
  // clang-format on
  Count
};

PYDL_INLINE constexpr int inputs_of(MapOp op) { return 1 + (op > MapOp::Clamp) + (op > MapOp::ClampGrad); }

// out = formula::map<op>(a, b, c, p, q), all of the kernel's floating-point type.
struct Map {
  MapOp op;
  double p, q;
  Loop loop;
};

// *total = (the sum of the results of `map`) / divisor, with an error that does not grow with their number. The results
// have no memory: the loop's first operand is a constant that has the strides of a dense tensor.
struct MapTotal {
  Map map;
  void* total;
  double divisor;
};

// Ops up to Not have one input.
enum class IntegerOp {
  // clang-format off
  Neg, Abs, Sign, Relu, Not,
  Add, Mul, Pow, Maximum, Minimum, Heaviside, Fmod, Remainder, FloorDivide, TruncDivide, And, Or, Xor, ShiftLeft,
  ShiftRight,
  // clang-format on
  Count
};

PYDL_INLINE constexpr bool is_binary(IntegerOp op) { return op > IntegerOp::Not; }
PYDL_INLINE constexpr bool divides(IntegerOp op) { return op >= IntegerOp::Fmod && op <= IntegerOp::TruncDivide; }

// out = formula::integer_map<op>(a, b, p), all of the bool or integer `dtype`. If the op divides, a zero in b
// is reported as Fault::DivisionByZero.
struct IntegerMap {
  IntegerOp op;
  DType dtype;
  int64_t p;
  Loop loop;
};

enum class CompareOp { Equal, NotEqual, Less, LessEqual, Count };

// out (bool) = a op b, with both inputs of `dtype`.
struct Compare {
  CompareOp op;
  DType dtype;
  Loop loop;
};

// out = condition (bool) ? a : b, with the operands in that order and out, a and b of `dtype`.
struct Where {
  DType dtype;
  Loop loop;
};

// out[i] = start + i * step for i < count: in int64 if both are integers, else in double, then cast to `dtype`.
struct Arange {
  DType dtype;
  void* out;
  int64_t count;
  Scalar start, step;
};

}  // namespace pydl
