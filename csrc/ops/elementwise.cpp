#include "ops/elementwise.h"

#include <bit>
#include <cmath>
#include <tuple>

#include "ops/copy.h"
#include "ops/derivatives.h"
#include "ops/launch.h"
#include "ops/layout.h"
#include "ops/view.h"

namespace pydl {
namespace {

const Tensor kAbsent;

// An op's inputs, of which the later ones may be undefined, and its parameters.
struct Arguments {
  const Tensor &a, &b = kAbsent, &c = kAbsent;
  double p = 0, q = 0;
};

// In promotion, a tensor with axes outranks one without, which outranks a number.
int rank_of(const Tensor& x) { return x.is_number() ? 0 : x.dim() == 0 ? 1 : 2; }

DType own_type(const Tensor& x) { return x.is_number() && is_floating(x.dtype()) ? default_dtype() : x.dtype(); }

// Of two operands, the one whose type the result has.
const Tensor& leader(const Tensor& a, const Tensor& b) {
  if (!b) return a;
  const auto standing = [](const Tensor& x) { return std::tuple(category(x.dtype()), rank_of(x), own_type(x)); };
  return standing(a) < standing(b) ? b : a;
}

// An operand as the kernel reads it. A host scalar becomes a constant, which needs no conversion.
Tensor converted(const Tensor& x, DType dtype) {
  return x.dtype() == dtype || is_host_scalar(x) ? x : to(x.alias(), dtype);
}

Dims sizes_for(const char* op, const Arguments& in) {
  if (!in.b) return in.a.sizes();
  return broadcast_sizes(op, in.a.sizes(), in.c ? broadcast_sizes(op, in.b.sizes(), in.c.sizes()) : in.b.sizes());
}

Tensor empty_for(const char* op, DType dtype, const Arguments& in) {
  const TensorList operands{in.a, in.b, in.c};
  return empty_result(sizes_for(op, in), dtype, common_device(op, operands), operands);
}

// Calls run(loop) on `out` and the inputs, which are converted to `dtype`.
template <class Run>
void with_loop(const Tensor& out, DType dtype, const Arguments& in, const Run& run) {
  if (out.numel() == 0) return;
  LoopBuilder loop(out.sizes());
  loop.add(out).add_input(converted(in.a, dtype));
  if (in.b) loop.add_input(converted(in.b, dtype));
  if (in.c) loop.add_input(converted(in.c, dtype));
  run(loop.finish());
}

void run_integer(const char* name, IntegerOp op, const Tensor& out, const Arguments& in) {
  with_loop(out, out.dtype(), in, [&](const Loop& loop) {
    launch(name, out, IntegerMap{op, out.dtype(), static_cast<int64_t>(in.p), loop});
  });
}

void run_map(const MapRule& rule, const Tensor& out, const Arguments& in) {
  using enum MapOp;
  if (!is_floating(out.dtype()))
    return rule.integer ? run_integer(rule.name, *rule.integer, out, in) : copy_values(out, in.a);
  if (rule.op == Pow && in.b.is_number()) {
    const double power = item(in.b).as<double>();
    const Tensor& base = in.a;
    if (power == 1) return copy_values(out, base);
    if (power == 2) return run_map(rule_of(Mul), out, {base, base});
    if (power == 0.5) return run_map(rule_of(Sqrt), out, {base});
    if (power == -0.5) return run_map(rule_of(Rsqrt), out, {base});
    if (power == -1) return run_map(rule_of(Reciprocal), out, {base});
    if (is_small_power(power)) return run_map(rule_of(TimesPower), out, {Term(1), base, kAbsent, 1, power});
  }
  if (rule.op == Pow && in.a.is_number() && item(in.a).as<double>() == 2) return run_map(rule_of(Exp2), out, {in.b});
  with_loop(out, out.dtype(), in, [&](const Loop& loop) { launch(rule.name, out, Map{rule.op, in.p, in.q, loop}); });
}

DType map_type(const MapRule& rule, const Arguments& in) {
  const DType dtype = own_type(leader(leader(in.a, in.b), in.c));
  if (is_floating(dtype)) return dtype;
  if (!rule.integer && !rule.keeps_integers) return default_dtype();
  PYDL_CHECK(Type, dtype != DType::Bool || !(rule.op == MapOp::Neg || in.p < 0),
             "negation and subtraction are not defined for bool tensors; use ~ or ^");
  PYDL_CHECK(Type, in.p == std::trunc(in.p), rule.name, ": alpha must be an integer for ", dtype, " tensors, got ",
             in.p);
  PYDL_CHECK(Value, !(rule.op == MapOp::Pow && in.b.is_number() && item(in.b).as<int64_t>() < 0),
             "pow: integers cannot be raised to a negative integer power");
  return dtype;
}

int uses_of(const MapRule& rule, const Arguments& in) {
  return (requires_grad(in.a) ? rule.da.uses : 0) | (requires_grad(in.b) ? rule.db.uses : 0) |
         (requires_grad(in.c) ? rule.dc.uses : 0);
}

const char* name_of(const MapRule& rule, const Arguments& in) {
  return rule.op == MapOp::Add && in.p < 0 ? "sub" : rule.name;
}

// `spread` turns the gradient of `out` into that of the op's results.
template <class Spread = std::identity>
Tensor record_map(const MapRule& rule, const Tensor& out, const Arguments& in, const Spread& spread = {}) {
  const Tensor inputs[] = {in.a, in.b, in.c};
  if (!is_floating(out.dtype()) || !tracks(inputs)) return out;
  const int uses = uses_of(rule, in);
  const Tensor saved[] = {uses & kUsesA ? in.a : kAbsent, uses & kUsesB ? in.b : kAbsent, uses & kUsesY ? out : kAbsent,
                          uses & kUsesC ? in.c : kAbsent};
  record_always(name_of(rule, in), out, Tensors(inputs, in.c ? 3 : 2), Tensors(saved, std::bit_width(unsigned(uses))),
                [&rule, uses, spread, p = in.p, q = in.q](Backward& call) {
                  const auto saved = [&](int index) { return uses >> index & 1 ? call.saved(index) : Tensor(); };
                  const Point point{spread(call.grad), saved(0), saved(1), saved(3), saved(2), p, q};
                  if (call.needs(0)) call.give(0, rule.da.compute(point));
                  if (call.needs(1)) call.give(1, rule.db.compute(point));
                  if (inputs_of(rule.op) == 3 && call.needs(2)) call.give(2, rule.dc.compute(point));
                });
  return out;
}

void check_result_fits(const char* op, const Tensor& self, const Dims& sizes, DType dtype, Device device) {
  PYDL_CHECK(Value, sizes == self.sizes(), op, ": the result has shape ", sizes,
             ", which does not fit in place in shape ", self.sizes());
  PYDL_CHECK(Type, category(dtype) <= category(self.dtype()), op, ": the result is ", dtype,
             ", which does not fit in place in a tensor of ", self.dtype());
  PYDL_CHECK(Value, device == self.device(), op, ": the result is on ", device, " but the tensor on ", self.device());
}

Tensor apply(const MapRule& rule, const Arguments& in) {
  const Tensor out = empty_for(name_of(rule, in), map_type(rule, in), in);
  run_map(rule, out, in);
  return record_map(rule, out, in);
}

Tensor apply_in_place(const MapRule& rule, const Arguments& given) {
  const Tensor& self = given.a;
  const DType dtype = map_type(rule, given);
  check_result_fits(rule.name, self, sizes_for(rule.name, given), dtype,
                    common_device(rule.name, {self, given.b, given.c}));
  // The gradient may need values that are about to be overwritten.
  const int uses = grad_enabled() ? uses_of(rule, given) : 0;
  const auto spared = [&](const Tensor& x, int use) { return x && may_overlap(self, x, !(uses & use)) ? clone(x) : x; };
  const Tensor b = spared(given.b, kUsesB), c = spared(given.c, kUsesC);
  if (uses & kUsesA || dtype != self.dtype()) return copy_(self, apply(rule, {clone(self), b, c, given.p, given.q}));
  const Arguments in{self, b, c, given.p, given.q};
  begin_write(rule.name, self);
  run_map(rule, self, in);
  return record_map(rule, self, in);
}

void run_where(const Tensor& out, const Tensor& condition, const Tensor& a, const Tensor& b) {
  if (out.numel() == 0) return;
  LoopBuilder loop(out.sizes());
  loop.add(out).add_input(condition).add_input(converted(a, out.dtype())).add_input(converted(b, out.dtype()));
  launch("where", out, Where{out.dtype(), loop.finish()});
}

// The value that masked_fill writes.
Tensor filler(const Tensor& x, const Tensor& mask, const Tensor& value) {
  PYDL_CHECK(Type, mask.dtype() == DType::Bool, "masked_fill: the mask must be bool, got ", mask.dtype());
  PYDL_CHECK(Value, value.dim() == 0, "masked_fill: the value must be a number, got shape ", value.sizes());
  broadcast_sizes("masked_fill", x.sizes(), mask.sizes());
  if (value.is_number()) check_fits("masked_fill", item(value), x.dtype());
  return to(value, x.dtype());
}

// The parameters of Clamp, where that can do the work.
std::optional<std::pair<double, double>> plain_bounds(const Tensor& x, const Tensor& low, const Tensor& high) {
  PYDL_CHECK(Value, low || high, "clamp: at least one of min and max must be given");
  const auto number = [](const Tensor& bound, double absent) -> double {
    return !bound ? absent : bound.is_number() ? item(bound).as<double>() : NAN;
  };
  const double p = number(low, -INFINITY), q = number(high, INFINITY);
  if (!is_floating(x.dtype()) || std::isnan(p) || std::isnan(q)) return std::nullopt;
  return std::pair(p, q);
}

}  // namespace

DType result_type(const Tensor& a, const Tensor& b) { return own_type(leader(a, b)); }

Tensor map(MapOp op, const Tensor& a, const Tensor& b, double p, double q) {
  return apply(rule_of(op), {a, b, kAbsent, p, q});
}

Tensor map_(MapOp op, const Tensor& self, const Tensor& b, double p, double q) {
  return apply_in_place(rule_of(op), {self, b, kAbsent, p, q});
}

Tensor map3(MapOp op, const Tensor& a, const Tensor& b, const Tensor& c, double p, double q) {
  return apply(rule_of(op), {a, b, c, p, q});
}

Tensor map3_(MapOp op, const Tensor& self, const Tensor& b, const Tensor& c, double p, double q) {
  return apply_in_place(rule_of(op), {self, b, c, p, q});
}

Tensor map_total(MapOp op, const Tensor& a, const Tensor& b, double p, double q, bool mean) {
  const MapRule& rule = rule_of(op);
  const Arguments in{a, b, kAbsent, p, q};
  const Dims sizes = sizes_for(rule.name, in);
  const Tensor out = Tensor::empty({}, map_type(rule, in), common_device(rule.name, {a, b}));
  const double divisor = mean ? static_cast<double>(sizes.product()) : 1;
  if (sizes.product() == 0) {
    copy_values(out, Term(0 / divisor));
  } else {
    const Tensor first = physical(a);
    LoopBuilder loop(sizes);
    loop.add(nullptr, first.sizes() == sizes && first.is_dense() ? first.strides() : contiguous_strides(sizes));
    loop.add_input(converted(a, out.dtype()));
    if (b) loop.add_input(converted(b, out.dtype()));
    launch(rule.name, out, MapTotal{{op, p, q, loop.finish()}, out.data(), divisor});
  }
  return record_map(rule, out, in, [sizes, divisor](const Tensor& grad) {
    return expand(divisor == 1 ? grad : grad / divisor, sizes);
  });
}

void map_into(const Tensor& out, MapOp op, const Tensor& a, const Tensor& b, const Tensor& c) {
  run_map(rule_of(op), out, {a, b, c});
}

Tensor integer_map(const char* name, IntegerOp op, const Tensor& a, const Tensor& b) {
  const DType dtype = result_type(a, b);
  PYDL_CHECK(Type, !is_floating(dtype), name, ": expected bool or integer tensors, got ", dtype);
  Tensor out = empty_for(name, dtype, {a, b});
  run_integer(name, op, out, {a, b});
  return out;
}

Tensor assign_result(const char* op, const Tensor& self, const Tensor& result) {
  check_result_fits(op, self, result.sizes(), result.dtype(), result.device());
  return copy_(self, result);
}

Tensor compare(CompareOp op, const Tensor& a, const Tensor& b) {
  DType dtype = result_type(a, b);
  // An integer outside the tensor's range must not wrap around.
  for (const Tensor& x : {a, b})
    if (x.dim() == 0 && x.dtype() > dtype && category(dtype) == 1 &&
        !(x.is_number() && item(x).integer >= 0 && item(x).integer <= 255))
      dtype = x.dtype();
  Tensor out = empty_for("comparison", DType::Bool, {a, b});
  with_loop(out, dtype, {a, b}, [&](const Loop& loop) { launch("comparison", out, Compare{op, dtype, loop}); });
  return out;
}

Tensor where(const Tensor& condition, const Tensor& a, const Tensor& b) {
  PYDL_CHECK(Type, condition.dtype() == DType::Bool, "where: the condition must be bool, got ", condition.dtype());
  const Tensor out = empty_for("where", result_type(a, b), {condition, a, b});
  run_where(out, condition, a, b);
  return record("where", out, {a, b}, {condition}, [](Backward& call) {
    if (call.needs(0)) call.give(0, pick(call.saved(0), call.grad, 0));
    if (call.needs(1)) call.give(1, pick(call.saved(0), 0, call.grad));
  });
}

Tensor masked_fill(const Tensor& x, const Tensor& mask, const Tensor& value) {
  return where(mask, filler(x, mask, value), x);
}

Tensor masked_fill_(const Tensor& self, const Tensor& mask, const Tensor& value) {
  const Tensor fill = filler(self, mask, value);
  if (tracks(TensorList{self, fill}) || may_overlap(self, mask, true) || may_overlap(self, fill, false))
    return assign_result("masked_fill_", self, where(mask, fill, self));
  check_result_fits("masked_fill_", self, sizes_for("masked_fill_", {self, mask}), self.dtype(),
                    common_device("masked_fill_", {self, mask, fill}));
  begin_write("masked_fill_", self);
  run_where(self, mask, fill, self);
  return self;
}

Tensor trunc_divide(const Tensor& a, const Tensor& b) {
  return is_floating(result_type(a, b)) ? map(MapOp::Trunc, a / b) : integer_map("div", IntegerOp::TruncDivide, a, b);
}

Tensor clamp(const Tensor& x, const Tensor& low, const Tensor& high) {
  if (const auto bounds = plain_bounds(x, low, high)) return map(MapOp::Clamp, x, {}, bounds->first, bounds->second);
  // At a bound, all of the gradient goes to x. A NaN bound gives NaN.
  const auto limit = [](const Tensor& outside, const Tensor& bound, const Tensor& value) {
    if (bound.is_number()) check_fits("clamp", item(bound), result_type(value, bound));
    return where(bound.is_number() && !is_floating(bound.dtype()) ? outside : outside + ne(bound, bound), bound, value);
  };
  const Tensor raised = low ? limit(lt(x, low), low, x) : x;
  return high ? limit(lt(high, raised), high, raised) : raised;
}

Tensor clamp_(const Tensor& self, const Tensor& low, const Tensor& high) {
  if (const auto bounds = plain_bounds(self, low, high))
    return map_(MapOp::Clamp, self, {}, bounds->first, bounds->second);
  return assign_result("clamp_", self, clamp(tracks({&self, 1}) ? clone(self) : self, low, high));
}

Tensor hypot(const Tensor& a, const Tensor& b) {
  const bool wide = map_type(rule_of(MapOp::Hypot), {a, b}) == DType::Float64;
  return map(MapOp::Hypot, a, b, wide ? 0x1p600 : 0x1p80, wide ? 0x1p400 : 0x1p50);
}

}  // namespace pydl
