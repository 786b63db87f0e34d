// Integer reductions, arg-max, running extremes and scans.
#include "kernels/reduce.h"

#include <algorithm>

#include "cpu/generic/backend.h"
#include "cpu/generic/extremes.h"
#include "kernels/order.h"

namespace pydl::cpu::generic {
namespace {

constexpr int64_t kPanel = 256;

// Calls body(outer, column, width) for each panel of neighbouring lanes.
template <class Body>
void for_panels(const Lanes& lanes, Nanoseconds per_element, const Body& body) {
  const int64_t panels = ceil_div(lanes.inner, kPanel);
  const Nanoseconds cost = per_element * static_cast<double>(lanes.outer * lanes.length * lanes.inner);
  parallel_ranges(lanes.outer * panels, 1, cost, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin, outer = begin / panels, column = begin % panels * kPanel; task < end; ++task) {
      body(outer, column, lesser(kPanel, lanes.inner - column));
      if ((column += kPanel) >= lanes.inner) column = 0, ++outer;
    }
  });
}

// The same with a body that is worth vectorising.
template <class Body>
void for_wide_panels(const Lanes& lanes, Nanoseconds per_element, const Body& body) {
  for_panels(lanes, per_element, [&](auto... place) { vectorised(body, place...); });
}

// `Total` is what a lane accumulates in: unsigned to wrap around, or T itself where that is enough.
template <class T, class Total, class Merge>
void integer_reduce(const IntegerReduce& reduce, Merge merge) {
  const int64_t length = reduce.lanes.length, inner = reduce.lanes.inner;
  for_wide_panels(reduce.lanes, 0.03 * sizeof(T) + 0.05, [=](int64_t outer, int64_t column, int64_t width) {
    const T* x = static_cast<const T*>(reduce.x) + outer * length * inner + column;
    int64_t* out = reduce.out + outer * inner + column;
    if (inner == 1) {
      Total total = x[0];
      for (int64_t i = 1; i < length; ++i) total = merge(total, x[i]);
      *out = static_cast<int64_t>(total);
      return;
    }
    Total totals[kPanel];
    std::copy_n(x, width, totals);
    for (int64_t i = 1; i < length; ++i)
      for (int64_t c = 0; c < width; ++c) totals[c] = merge(totals[c], x[i * inner + c]);
    std::copy_n(totals, width, out);
  });
}

template <bool kLargest, class T>
int64_t best_in_row(const T* x, int64_t length) {
  T best = x[0];
  int64_t index = 0;
  for (int64_t start = 0; start < length; start += kBlock) {
    const int64_t end = lesser(start + kBlock, length);
    if (start > 0 && end - start == kBlock && !any_may_beat<kLargest>(x + start, best)) continue;
    for (int64_t i = start; i < end; ++i) {
      if (x[i] != x[i]) return i;
      index += (i - index) & -static_cast<int64_t>(kLargest ? x[i] > best : x[i] < best);
      best = kLargest ? std::max(best, x[i]) : std::min(best, x[i]);
    }
  }
  return index;
}

template <bool kLargest, class T>
void arg_reduce(const ArgReduce& reduce) {
  for_wide_panels(reduce.lanes, 0.5, [=](int64_t outer, int64_t column, int64_t width) {
    const int64_t length = reduce.lanes.length, inner = reduce.lanes.inner;
    const T* x = static_cast<const T*>(reduce.x) + outer * length * inner + column;
    T* values = static_cast<T*>(reduce.values) + outer * inner + column;
    int64_t* indices = reduce.indices + outer * inner + column;
    if (inner == 1) {
      *values = x[*indices = best_in_row<kLargest>(x, length)];
      return;
    }
    std::copy_n(x, width, values);
    std::fill_n(indices, width, 0);
    for (int64_t i = 1; i < length; ++i)
      for (int64_t c = 0; c < width; ++c)
        if (may_beat<kLargest>(x[i * inner + c], values[c]) && values[c] == values[c])
          values[c] = x[i * inner + c], indices[c] = i;
  });
}

template <bool kLargest, class T>
void running_extreme(const RunningExtreme& job) {
  for_wide_panels(job.lanes, 1, [=](int64_t outer, int64_t column, int64_t width) {
    const int64_t length = job.lanes.length, inner = job.lanes.inner;
    const T* x = static_cast<const T*>(job.x) + outer * length * inner + column;
    int64_t* indices = job.indices + outer * length * inner + column;
    if (inner == 1) {
      // Whether an element wins is too hard to predict for a branch, unlike whether it is NaN.
      T best = x[0];
      for (int64_t i = 0, best_at = 0; i < length; ++i) {
        indices[i] = best_at += (i - best_at) & -int64_t{formula::takes_over(kLargest, x[i], best)};
        best = kLargest ? std::max(best, x[i]) : std::min(best, x[i]);
        if (x[i] != x[i]) [[unlikely]]
          best = x[i];
      }
      return;
    }
    T best[kPanel];
    int64_t best_at[kPanel];
    std::copy_n(x, width, best);
    std::fill_n(best_at, width, 0);
    for (int64_t i = 0; i < length; ++i)
      for (int64_t c = 0; c < width; ++c) {
        const T value = x[i * inner + c];
        const bool wins = formula::takes_over(kLargest, value, best[c]);
        best[c] = wins ? value : best[c];
        indices[i * inner + c] = best_at[c] = wins ? i : best_at[c];
      }
  });
}

// A running result that is more precise than T: a double for a float, and a compensated sum for a double.
template <class T, bool kProduct>
struct Running {
  std::conditional_t<std::is_integral_v<T>, uint64_t, double> total;
  double lost;

  void reset() { total = kProduct, lost = 0; }
  T take(T value) {
    if constexpr (std::is_same_v<T, double> && !kProduct) {
      const double sum = total + value, taken = sum - total;
      lost += (total - (sum - taken)) + (value - taken);
      total = sum;
      return lost == lost ? total + lost : total;
    }
    return static_cast<T>(total = kProduct ? total * value : total + value);
  }
};

template <class T, bool kProduct>
void scan(const Scan& scan) {
  for_panels(scan.lanes, 0.7, [&](int64_t outer, int64_t column, int64_t width) {
    const int64_t length = scan.lanes.length, inner = scan.lanes.inner;
    const T* x = static_cast<const T*>(scan.x) + outer * length * inner + column;
    T* out = static_cast<T*>(scan.out) + outer * length * inner + column;
    if (inner == 1) {
      Running<T, kProduct> running;
      running.reset();
      for (int64_t i = 0; i < length; ++i) out[i] = running.take(x[i]);
      return;
    }
    Running<T, kProduct> running[kPanel];
    for (int64_t c = 0; c < width; ++c) running[c].reset();
    for (int64_t at = 0; at < length * inner; at += inner)
      for (int64_t c = 0; c < width; ++c) out[at + c] = running[c].take(x[at + c]);
  });
}

DType bool_as_bytes(DType dtype) { return dtype == DType::Bool ? DType::UInt8 : dtype; }

}  // namespace

template <>
void Backend::run(const Context&, const IntegerReduce& reduce) {
  with_type(bool_as_bytes(reduce.dtype), [&]<class T>(T) {
    if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
      switch (reduce.op) {
        case ReduceOp::Sum: return integer_reduce<T, uint64_t>(reduce, [](uint64_t a, T b) { return a + b; });
        case ReduceOp::Product: return integer_reduce<T, uint64_t>(reduce, [](uint64_t a, T b) { return a * b; });
        case ReduceOp::Max: return integer_reduce<T, T>(reduce, [](T a, T b) { return std::max(a, b); });
        default: return integer_reduce<T, T>(reduce, [](T a, T b) { return std::min(a, b); });
      }
    }
  });
}

template <>
void Backend::run(const Context&, const ArgReduce& reduce) {
  with_type(bool_as_bytes(reduce.dtype), [&]<class T>(T) {
    if constexpr (!std::is_same_v<T, bool>) reduce.largest ? arg_reduce<true, T>(reduce) : arg_reduce<false, T>(reduce);
  });
}

template <>
void Backend::run(const Context&, const RunningExtreme& job) {
  with_type(bool_as_bytes(job.dtype), [&]<class T>(T) {
    if constexpr (!std::is_same_v<T, bool>)
      job.largest ? running_extreme<true, T>(job) : running_extreme<false, T>(job);
  });
}

template <>
void Backend::run(const Context&, const Scan& contract) {
  with_type(contract.dtype, [&]<class T>(T) {
    if constexpr (std::is_floating_point_v<T> || std::is_same_v<T, int64_t>)
      contract.product ? scan<T, true>(contract) : scan<T, false>(contract);
  });
}

}  // namespace pydl::cpu::generic
