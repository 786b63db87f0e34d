// Elementwise ops, with broadcasting and PyTorch's type promotion.
#pragma once

#include <cmath>

#include "autograd/record.h"
#include "kernels/elementwise.h"

namespace pydl {

DType result_type(const Tensor& a, const Tensor& b);

// `b` is undefined for an op with one input; `p` and `q` are the op's parameters.
Tensor map(MapOp op, const Tensor& a, const Tensor& b = {}, double p = 0, double q = 0);
Tensor map_(MapOp op, const Tensor& self, const Tensor& b = {}, double p = 0, double q = 0);

// Ops with three inputs. On integers, they compute in floating point.
Tensor map3(MapOp op, const Tensor& a, const Tensor& b, const Tensor& c, double p = 0, double q = 0);
Tensor map3_(MapOp op, const Tensor& self, const Tensor& b, const Tensor& c, double p = 0, double q = 0);

// The sum or mean of the results of `map`, which are not kept. The op's derivatives must not use them.
Tensor map_total(MapOp op, const Tensor& a, const Tensor& b, double p, double q, bool mean);

// Writes the result to `out`, which has its sizes and floating-point type and overlaps no input. Nothing is recorded.
void map_into(const Tensor& out, MapOp op, const Tensor& a, const Tensor& b, const Tensor& c = {});

// Whether TimesPower computes this power as well as Pow does.
inline bool is_small_power(double power) { return power != 0 && std::abs(power) <= 8 && power == std::trunc(power); }

// Ops that exist only for bool and integers.
Tensor integer_map(const char* name, IntegerOp op, const Tensor& a, const Tensor& b = {});

// Stores the result of an out-of-place op in `self`.
Tensor assign_result(const char* op, const Tensor& self, const Tensor& result);

Tensor compare(CompareOp op, const Tensor& a, const Tensor& b);
Tensor where(const Tensor& condition, const Tensor& a, const Tensor& b);
Tensor masked_fill(const Tensor& x, const Tensor& mask, const Tensor& value);
Tensor masked_fill_(const Tensor& self, const Tensor& mask, const Tensor& value);
Tensor trunc_divide(const Tensor& a, const Tensor& b);
// Either bound may be undefined.
Tensor clamp(const Tensor& x, const Tensor& low, const Tensor& high);
Tensor clamp_(const Tensor& self, const Tensor& low, const Tensor& high);
Tensor hypot(const Tensor& a, const Tensor& b);

// A tensor or a number, so that gradients can be written as formulas.
struct Term : Tensor {
  Term(const Tensor& tensor) : Tensor(tensor) {}
  Term(double value) : Tensor(number(value)) {}
  Term(int value) : Tensor(number(value)) {}
};

inline Tensor operator+(const Term& a, const Term& b) { return map(MapOp::Add, a, b, 1); }
inline Tensor operator-(const Term& a, const Term& b) { return map(MapOp::Add, a, b, -1); }
inline Tensor operator*(const Term& a, const Term& b) { return map(MapOp::Mul, a, b); }
inline Tensor operator/(const Term& a, const Term& b) { return map(MapOp::Div, a, b); }
inline Tensor operator-(const Tensor& a) { return map(MapOp::Neg, a); }
inline Tensor product(const Term& a, const Term& b, const Term& c) { return map3(MapOp::Product, a, b, c); }
// factor * a * b^power, for a small whole power.
inline Tensor times_power(double factor, const Term& a, const Term& b, double power) {
  return power == 0 ? a * factor : map(MapOp::TimesPower, a, b, factor, power);
}
inline Tensor exp(const Tensor& a) { return map(MapOp::Exp, a); }
inline Tensor log(const Tensor& a) { return map(MapOp::Log, a); }
inline Tensor eq(const Term& a, const Term& b) { return compare(CompareOp::Equal, a, b); }
inline Tensor ne(const Term& a, const Term& b) { return compare(CompareOp::NotEqual, a, b); }
inline Tensor lt(const Term& a, const Term& b) { return compare(CompareOp::Less, a, b); }
inline Tensor le(const Term& a, const Term& b) { return compare(CompareOp::LessEqual, a, b); }
// `a` where `condition` holds, else `b`.
inline Tensor pick(const Tensor& condition, const Term& a, const Term& b) { return where(condition, a, b); }

}  // namespace pydl
