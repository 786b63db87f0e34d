// Elementwise functions, their in-place forms, and the operators.
#include "ops/elementwise.h"

#include "ops/derivatives.h"
#include "ops/index.h"
#include "ops/launch.h"
#include "ops/pointwise.h"
#include "python/bind.h"

namespace pydl::python {
namespace {

using Other = const Operand&;
using Binary = std::function<Tensor(const Tensor&, const Tensor&)>;

std::string in_place(const char* name) { return std::string(name) + "_"; }

// The in-place form of an op that has no kernel of its own for it. The op may save its input for backward.
Binary by_assignment(const char* name, const Binary& op) {
  return [=](In self, In other) {
    if (!tracks(TensorList{self, other})) return assign_result(name, self, op(self, other));
    return assign_result(name, self, op(clone(self), may_overlap(self, other, false) ? clone(other) : other));
  };
}

Binary mapped(MapOp op, double p = 0) {
  return [=](In a, In b) { return map(op, a, b, p); };
}

Binary mapped_in_place(MapOp op, double p = 0) {
  return [=](In a, In b) { return map_(op, a, b, p); };
}

// With is_operator, an operand of an unknown kind gives NotImplemented.
void bind_operator(const std::string& name, const Binary& op) {
  method(("__" + name + "__").c_str(), [op](In self, Other other) { return op(self, other); }, "self"_a, "other"_a,
         py::is_operator());
}

void bind_operators(const std::string& name, const Binary& op, const Binary& op_in_place) {
  bind_operator(name, op);
  bind_operator("r" + name, [op](In self, In other) { return op(other, self); });
  bind_operator("i" + name, op_in_place);
}

void bind_binary(py::module_& module, const char* name, const Binary& op, const Binary& op_in_place,
                 const char* second = "other", const char* doc = "") {
  both(module, name, [op](Other a, Other b) { return op(a, b); }, py::arg(second), doc);
  method(in_place(name).c_str(), [op_in_place](In a, Other b) { return op_in_place(a, b); }, "self"_a, py::arg(second));
}

void bind_unary(py::module_& module) {
  using enum MapOp;
  const auto bind = [&](MapOp op, const char* doc) {
    both(module, rule_of(op).name, [op](In x) { return map(op, x); }, doc);
    method(in_place(rule_of(op).name).c_str(), [op](In x) { return map_(op, x); }, "self"_a);
  };
  bind(Sinc, "sin(πx) / (πx), and 1 at 0.");
  bind(Erfc, "1 - erf(x), without the cancellation for large x.");
  bind(Erfinv, "The inverse of `erf`.");
  bind(Lgamma, "The logarithm of the absolute value of the gamma function.");
  bind(Digamma, "The derivative of `lgamma`.");
  for (const MapOp op : {Neg,   Abs,  Sign,  Reciprocal, Sqrt, Rsqrt, Exp,   Expm1, Log,   Log1p, Log2,
                         Log10, Sin,  Cos,   Tan,        Asin, Acos,  Atan,  Sinh,  Cosh,  Tanh,  Erf,
                         Floor, Ceil, Trunc, Sigmoid,    Relu, Exp2,  Asinh, Acosh, Atanh, Frac})
    bind(op, "");
  both(module, "signbit", [](In x) { return signbit(x); }, "Whether each element is negative or -0.");
  const auto round = [](In x, int decimals) {
    if (decimals == 0 || !is_floating(x.dtype())) return map(Round, x);
    const double scale = std::pow(10.0, std::abs(decimals));
    return decimals > 0 ? map(Round, x * scale) / scale : map(Round, x / scale) * scale;
  };
  both(module, "round", round, py::kw_only(), "decimals"_a = 0);
  method(
      "round_", [round](In x, int decimals) { return copy_(x, round(x, decimals)); }, "self"_a, py::kw_only(),
      "decimals"_a = 0);
  both(module, "square", [](In x) { return map(Pow, x, Term(2)); });
  method("square_", [](In x) { return map_(Pow, x, Term(2)); }, "self"_a);
  const auto invert = [](In x) { return integer_map("bitwise_not", IntegerOp::Not, x); };
  both(module, "bitwise_not", invert);
  method("bitwise_not_", [invert](In x) { return copy_(x, invert(x)); }, "self"_a);
  method("__invert__", invert, "self"_a);
  method("__neg__", [](In x) { return -x; }, "self"_a);
  method("__pos__", [](In x) { return x; }, "self"_a);
  method("__abs__", [](In x) { return map(Abs, x); }, "self"_a);
}

Tensor divide(In a, In b, const std::optional<std::string>& rounding, bool in_place) {
  if (rounding == "trunc") return in_place ? by_assignment("div_", trunc_divide)(a, b) : trunc_divide(a, b);
  PYDL_CHECK(Value, !rounding || rounding == "floor", "div: rounding_mode must be None, \"trunc\" or \"floor\", got ",
             *rounding);
  return (in_place ? map_ : map)(rounding ? MapOp::FloorDivide : MapOp::Div, a, b, 0, 0);
}

Tensor detached(In x) { return requires_grad(x) ? x.alias() : x; }

double leading_factor(In factor, double keyword) {
  PYDL_CHECK(Type, factor.dim() == 0 && keyword == 1, "expected one factor: a number first, or else as a keyword");
  return item(factor).as<double>();
}

void bind_arithmetic(py::module_& module) {
  using enum MapOp;
  for (const auto& [name, sign] : {std::pair("add", 1.0), std::pair("sub", -1.0)}) {
    both(
        module, name, [sign](Other a, Other b, double alpha) { return map(Add, a, b, sign * alpha); }, "other"_a,
        py::kw_only(), "alpha"_a = 1);
    // With `scaled`, this is the old spelling add_(alpha, other).
    method(
        in_place(name).c_str(),
        [sign](In a, Other b, const OptionalTensor& scaled, double alpha) {
          return scaled ? map_(Add, a, scaled, sign * leading_factor(b, alpha)) : map_(Add, a, b, sign * alpha);
        },
        "self"_a, "other"_a, "scaled"_a = py::none(), py::kw_only(), "alpha"_a = 1);
    bind_operators(name, mapped(Add, sign), mapped_in_place(Add, sign));
  }
  using Rounding = const std::optional<std::string>&;
  both(
      module, "div", [](Other a, Other b, Rounding mode) { return divide(a, b, mode, false); }, "other"_a,
      py::kw_only(), "rounding_mode"_a = py::none());
  method(
      "div_", [](In a, Other b, Rounding mode) { return divide(a, b, mode, true); }, "self"_a, "other"_a, py::kw_only(),
      "rounding_mode"_a = py::none());
  for (const MapOp op : {Mul, Pow, Maximum, Minimum, Fmod, Remainder, FloorDivide, Atan2, CopySign, LogAddExp, XLogY})
    bind_binary(module, rule_of(op).name, mapped(op), mapped_in_place(op), op == Pow ? "exponent" : "other");
  for (const auto& [op, doc] : {std::pair(Fmax, "`maximum`, where a number beats NaN."),
                                {Fmin, "`minimum`, where a number beats NaN."},
                                {LogAddExp2, "log2(2 ** input + 2 ** other)."}})
    bind_binary(module, rule_of(op).name, mapped(op), mapped_in_place(op), "other", doc);
  const Binary step = [](In a, In b) { return map(Heaviside, detached(a), detached(b)); };
  bind_binary(module, "heaviside", step, by_assignment("heaviside_", step), "values",
              "0 below zero, 1 above it, and `values` at it.");
  const Binary length = [](In a, In b) { return hypot(a, b); };
  bind_binary(module, "hypot", length, by_assignment("hypot_", length));
  for (const auto& [name, op] :
       {std::pair("mul", Mul), {"truediv", Div}, {"floordiv", FloorDivide}, {"mod", Remainder}, {"pow", Pow}})
    bind_operators(name, mapped(op), mapped_in_place(op));
}

void bind_ternary(py::module_& module) {
  using enum MapOp;
  for (const MapOp op : {AddMul, AddDiv}) {
    const auto apply = [op](bool in_place, In a, In b, In c, double value) {
      // A product of integers stays whole.
      if (op == AddMul && !is_floating(promote(promote(a.dtype(), b.dtype()), c.dtype())))
        return (in_place ? map_ : map)(Add, a, b * c, value, 0);
      return (in_place ? map3_ : map3)(op, a, b, c, value, 0);
    };
    both(
        module, rule_of(op).name,
        [apply](In a, Other b, Other c, double value) { return apply(false, a, b, c, value); }, "tensor1"_a,
        "tensor2"_a, py::kw_only(), "value"_a = 1);
    // With `last`, this is the old spelling addcmul_(value, tensor1, tensor2).
    method(
        in_place(rule_of(op).name).c_str(),
        [apply](In a, Other b, Other c, const OptionalTensor& last, double value) {
          return last ? apply(true, a, c, last, leading_factor(b, value)) : apply(true, a, b, c, value);
        },
        "self"_a, "tensor1"_a, "tensor2"_a, "last"_a = py::none(), py::kw_only(), "value"_a = 1);
  }
  both(module, "lerp", [](In a, In b, Other weight) { return map3(Lerp, a, b, weight); }, "end"_a, "weight"_a);
  method("lerp_", [](In a, In b, Other weight) { return map3_(Lerp, a, b, weight); }, "self"_a, "end"_a, "weight"_a);
}

// Formulas whose public forms, with their checks and defaults, are in Python. They compute in floating point.
void bind_formulas(py::module_& module) {
  using enum MapOp;
  for (const MapOp op :
       {Logit, Celu, Mish, Softsign, Threshold, Hardtanh, Hardsigmoid, Hardswish, Hardshrink, Softshrink})
    function(
        module, (std::string("_") + rule_of(op).name).c_str(),
        [op](In x, bool in_place, double p, double q) { return (in_place ? map_ : map)(op, x, {}, p, q); }, "x"_a,
        "in_place"_a = false, "p"_a = 0, "q"_a = 0);
  for (const MapOp op : {LogSigmoid, NanToNum, Prelu, SquaredError, AbsoluteError, Huber, Hinge, Logistic, Bce, Apart})
    function(
        module, (std::string("_") + rule_of(op).name).c_str(),
        [op](In a, const std::optional<Operand>& second, double p, double q, std::string_view reduction) {
          const Tensor b = second.value_or(Tensor());
          PYDL_CHECK(Type, inputs_of(op) == 1 + static_cast<bool>(b), rule_of(op).name, ": expected ", inputs_of(op),
                     " operands");
          return reduction == "none" ? map(op, a, b, p, q) : map_total(op, a, b, p, q, reduction == "mean");
        },
        "a"_a, "b"_a, "p"_a = 0, "q"_a = 0, "reduction"_a = "none");
  function(module, "_glu", glu, "x"_a, "dim"_a);
  function(module, "_channel_prelu", prelu, "x"_a, "weight"_a);
}

void bind_bitwise(py::module_& module) {
  using enum IntegerOp;
  for (const auto& [name, symbol, op] : {std::tuple("bitwise_and", "and", And),
                                         {"bitwise_or", "or", Or},
                                         {"bitwise_xor", "xor", Xor},
                                         {"bitwise_left_shift", "lshift", ShiftLeft},
                                         {"bitwise_right_shift", "rshift", ShiftRight}}) {
    const Binary apply = [name = name, op = op](In a, In b) { return integer_map(name, op, a, b); };
    bind_binary(module, name, apply, by_assignment(name, apply));
    bind_operators(symbol, apply, by_assignment(name, apply));
  }
  for (const auto& [name, op] : {std::pair("logical_and", And), {"logical_or", Or}, {"logical_xor", Xor}}) {
    const Binary apply = [name = name, op = op](In a, In b) {
      return integer_map(name, op, to(a, DType::Bool), to(b, DType::Bool));
    };
    bind_binary(module, name, apply, by_assignment(name, apply));
  }
}

void bind_comparisons(py::module_& module) {
  using enum CompareOp;
  for (const auto& [name, op, swapped] : {std::tuple("eq", Equal, false),
                                          {"ne", NotEqual, false},
                                          {"lt", Less, false},
                                          {"le", LessEqual, false},
                                          {"gt", Less, true},
                                          {"ge", LessEqual, true}}) {
    const Binary apply = [op = op, swapped = swapped](In a, In b) {
      return swapped ? compare(op, b, a) : compare(op, a, b);
    };
    bind_binary(module, name, apply, by_assignment(name, apply));
    bind_operator(name, apply);
  }
  both(module, "isnan", [](In x) { return ne(x, x); });
  both(module, "isposinf", [](In x) { return eq(x, HUGE_VAL); });
  both(module, "isneginf", [](In x) { return eq(x, -HUGE_VAL); });
  both(
      module, "equal", [](In a, In b) { return equal(a, b); }, "other"_a,
      "Whether the shapes and all the elements are the same.");
}

void bind_choices(py::module_& module) {
  using Bound = const std::optional<Operand>&;
  const auto bounded = [](Tensor (*op)(In, In, In)) {
    return [op](In x, Bound low, Bound high) { return op(x, low.value_or(Tensor()), high.value_or(Tensor())); };
  };
  both(module, "clamp", bounded(clamp), "min"_a = py::none(), "max"_a = py::none());
  method("clamp_", bounded(clamp_), "self"_a, "min"_a = py::none(), "max"_a = py::none());
  both(
      module, "masked_fill", [](In x, In mask, Other value) { return masked_fill(x, mask, value); }, "mask"_a,
      "value"_a);
  method(
      "masked_fill_", [](In x, In mask, Other value) { return masked_fill_(x, mask, value); }, "self"_a, "mask"_a,
      "value"_a);
  module.def(
      "where", [](In condition, Other a, Other b) { return where(condition, a, b); }, "condition"_a, "input"_a,
      "other"_a);
  module.def("where", [](In condition) { return as_tuple(nonzero_positions(condition)); }, "condition"_a);
  add_public(module, "where", module.attr("where"));
  function(module, "result_type", [](Other a, Other b) { return result_type(a, b); }, "tensor"_a, "other"_a);
  function(module, "broadcast_shapes", [](const py::args& shapes) {
    Dims sizes;
    for (const py::handle shape : shapes)
      sizes =
          broadcast_sizes("broadcast_shapes", sizes, load_sizes("broadcast_shapes", py::tuple(py::make_tuple(shape))));
    return Shape{sizes};
  });
}

}  // namespace

void bind_elementwise(py::module_& module) {
  for (const auto bind :
       {bind_unary, bind_arithmetic, bind_ternary, bind_formulas, bind_bitwise, bind_comparisons, bind_choices})
    bind(module);
}

}  // namespace pydl::python
