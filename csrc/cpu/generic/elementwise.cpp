// Integer arithmetic, comparisons, selection and ranges.
#include <algorithm>

#include "cpu/first_fault.h"
#include "cpu/generic/staging.h"
#include "kernels/elementwise_formulas.h"

namespace pydl::cpu::generic {
namespace {

// The compiler vectorises bytes, but not bools.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;

// Whether all are above the smallest int32 and at most the largest.
template <class T>
bool are_narrow(const T* values, int64_t count) {
  constexpr uint64_t kLargest = INT32_MAX;
  uint64_t outside = 0;
  for (int64_t i = 0; i < count; ++i) outside |= static_cast<uint64_t>(values[i]) + kLargest > 2 * kLargest;
  return !outside;
}

// Returns false if a divisor is 0.
template <IntegerOp kOp, class T>
bool divide(T* out, const T* a, const T* b, int64_t count) {
  T zeros = 0;
  for (int64_t i = 0; i < count; ++i) zeros |= b[i] == 0;
  if (zeros || !are_narrow(a, count) || !are_narrow(b, count)) {
    for (int64_t i = 0; i < count; ++i) out[i] = formula::integer_map<kOp>(a[i], b[i], 0);
    return !zeros;
  }
  // Vectors divide only floating point. Rounded to a double, no quotient of such numbers reaches the next integer.
  for (int64_t i = 0; i < count; ++i) {
    const auto x = static_cast<int32_t>(a[i]), y = static_cast<int32_t>(b[i]);
    const auto quotient = static_cast<int32_t>(static_cast<double>(x) / y);
    out[i] = static_cast<T>(formula::divided<kOp>(quotient, x - quotient * y, y));
  }
  return true;
}

template <IntegerOp kOp, class T>
void integer_map(const IntegerMap& map, FirstFault& fault) {
  const Nanoseconds cost = kOp == IntegerOp::Pow ? 3 : divides(kOp) ? 1 : 0.04 * sizeof(T);
  staged(map.loop, {map.dtype, map.dtype, map.dtype}, cost, [&, p = map.p](void* const* arrays, int64_t count) {
    T* out = static_cast<T*>(arrays[0]);
    const T *a = static_cast<const T*>(arrays[1]), *b = static_cast<const T*>(arrays[1 + is_binary(kOp)]);
    if constexpr (divides(kOp)) {
      if (!divide<kOp>(out, a, b, count)) fault.report(0, 0);
    } else {
      for (int64_t i = 0; i < count; ++i) out[i] = formula::integer_map<kOp>(a[i], b[i], p);
    }
  });
}

// Bools are bytes of 0 or 1, so any op on them is a table of four results, which masks can apply.
void boolean_map(const IntegerMap& map, FirstFault& fault) {
  uint8_t results[4] = {};
  formula::with_constant(map.op, [&](auto op) {
    for (int i = 0; i < 4; ++i) results[i] = formula::integer_map<decltype(op)::value, bool>(i & 1, i & 2, map.p);
  });
  const uint8_t neither = results[0], left = neither ^ results[1], right = neither ^ results[2];
  const uint8_t both = neither ^ left ^ right ^ results[3];
  staged(map.loop, {DType::Bool, DType::Bool, DType::Bool}, 0.04,
         [=, &fault, op = map.op](void* const* arrays, int64_t count) {
           auto* out = static_cast<uint8_t*>(arrays[0]);
           const auto *a = static_cast<const uint8_t*>(arrays[1]),
                      *b = static_cast<const uint8_t*>(arrays[1 + is_binary(op)]);
           if (divides(op) && std::find(b, b + count, 0) != b + count) fault.report(0, 0);
           for (int64_t i = 0; i < count; ++i) {
             const uint8_t x = std::min<uint8_t>(a[i], 1), y = std::min<uint8_t>(b[i], 1);
             out[i] = neither ^ (right & y) ^ (x & (left ^ (both & y)));
           }
         });
}

template <CompareOp kOp, class T>
void compare(const Compare& compare) {
  staged(compare.loop, {DType::Bool, compare.dtype, compare.dtype}, 0.03 * sizeof(T),
         [](void* const* arrays, int64_t count) {
           auto* out = static_cast<uint8_t*>(arrays[0]);
           const T *a = static_cast<const T*>(arrays[1]), *b = static_cast<const T*>(arrays[2]);
           for (int64_t i = 0; i < count; ++i) out[i] = formula::compare<kOp>(a[i], b[i]);
         });
}

}  // namespace

template <>
void Backend::run(const Context& context, const IntegerMap& map) {
  FirstFault fault;
  with_type(map.dtype, [&]<class T>(T) {
    if constexpr (std::is_same_v<T, bool>)
      boolean_map(map, fault);
    else if constexpr (std::is_integral_v<T>)
      formula::with_constant(map.op, [&](auto op) { integer_map<decltype(op)::value, T>(map, fault); });
  });
  fault.raise_if_any(context.op, Fault::DivisionByZero, 0);
}

template <>
void Backend::run(const Context&, const Compare& contract) {
  with_type(contract.dtype, [&]<class T>(T) {
    formula::with_constant(contract.op, [&](auto op) { compare<decltype(op)::value, Stored<T>>(contract); });
  });
}

template <>
void Backend::run(const Context&, const Where& where) {
  with_size(item_size(where.dtype), [&]<class T>(T) {
    staged(where.loop, {where.dtype, DType::Bool, where.dtype, where.dtype}, 0.05 * sizeof(T),
           [](void* const* arrays, int64_t count) {
             T* out = static_cast<T*>(arrays[0]);
             const auto* condition = static_cast<const uint8_t*>(arrays[1]);
             const T *a = static_cast<const T*>(arrays[2]), *b = static_cast<const T*>(arrays[3]);
             for (int64_t i = 0; i < count; ++i) {
               const auto mask = static_cast<T>(-static_cast<T>(condition[i] != 0));
               out[i] = (a[i] & mask) | (b[i] & ~mask);
             }
           });
  });
}

template <>
void Backend::run(const Context&, const Arange& range) {
  with_type(range.dtype, [&]<class T>(T) {
    T* out = static_cast<T*>(range.out);
    parallel_ranges(range.count, 64, 0.4 * static_cast<double>(range.count), [&](int64_t begin, int64_t end) {
      if (is_floating(range.start.type) || is_floating(range.step.type)) {
        const auto start = range.start.as<double>(), step = range.step.as<double>();
        for (int64_t i = begin; i < end; ++i) out[i] = formula::convert<T>(start + static_cast<double>(i) * step);
      } else {
        const uint64_t start = range.start.integer, step = range.step.integer;
        vectorised([=] {
          uint64_t value = start + begin * step;
          for (int64_t i = begin; i < end; ++i, value += step) out[i] = static_cast<T>(static_cast<int64_t>(value));
        });
      }
    });
  });
}

}  // namespace pydl::cpu::generic
