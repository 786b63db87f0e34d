// Running sums, products and extremes.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "cpu/generic/panels.h"
#include "kernels/order.h"
#include "kernels/statistics.h"

namespace pydl::cpu::generic {
namespace {

// Threads that write narrower strips side by side lose more by sharing cache lines than they gain.
constexpr int64_t kStrip = 1500;

// Rows of floats are scanned within vectors, where those have 32 bytes or more.
typedef float Narrow __attribute__((vector_size(16)));
typedef double Wide __attribute__((vector_size(32)));
typedef float Floats __attribute__((vector_size(32)));
typedef int32_t Places __attribute__((vector_size(32)));

// The lanes of a and b, laid end to end, at these places.
template <int... kPlaces, class Vector>
Vector picked(const Vector& a, const Vector& b) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, kPlaces...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){kPlaces...});
#endif
}

// The running `best` of the lanes, after `before`.
template <class Vector, class Best>
Vector running_best(const Vector& before, const Vector& given, const Best& best) {
  Vector v = best(picked<0, 0, 2, 2, 4, 4, 6, 6>(given, given), given);
  v = best(picked<0, 1, 1, 1, 4, 5, 5, 5>(v, v), v);
  return best(before, best(picked<0, 1, 2, 3, 3, 3, 3, 3>(v, v), v));
}

// Returns false if it cannot do the row, as when that has a NaN.
template <bool kLargest>
bool extremes_by_eights(const float* x, float* values, int64_t* indices, int64_t length) {
  if (vector_bytes < static_cast<int>(sizeof(Floats)) || length < 8 || length >> 31) return false;
  Floats best = x[0] - Floats{};
  Places at{}, nans{};
  for (int64_t i = 0; i < length; i += 8) {
    if (i + 8 > length) {  // the last eight overlap those before
      i = length - 8;
      best = values[i] - Floats{}, at = static_cast<int32_t>(indices[i]) + Places{};
    }
    Floats v;
    std::memcpy(&v, x + i, sizeof v);
    nans |= v != v;
    best = running_best(best, v, [](const Floats& a, const Floats& b) { return (kLargest ? a > b : a < b) ? a : b; });
    const Places own = (static_cast<int32_t>(i) + Places{0, 1, 2, 3, 4, 5, 6, 7}) & (v == best);
    at = running_best(at, own, [](const Places& a, const Places& b) { return a > b ? a : b; });
    std::memcpy(values + i, &best, sizeof best);
    for (int lane = 0; lane < 8; ++lane) indices[i + lane] = at[lane];
    best = picked<7, 7, 7, 7, 7, 7, 7, 7>(best, best), at = picked<7, 7, 7, 7, 7, 7, 7, 7>(at, at);
  }
  uint64_t words[4];
  std::memcpy(words, &nans, sizeof words);
  return !(words[0] | words[1] | words[2] | words[3]);
}

// Carries the `best` of a lane, which is `at` that position, over the positions [begin, end).
template <bool kLargest, class T>
void extend(const T* x, T* values, int64_t* indices, int64_t step, int64_t begin, int64_t end, T& best, int64_t& at) {
  // Whether an element wins is too hard to predict for a branch, unlike whether it is NaN.
  for (int64_t i = begin; i < end; ++i) {
    const T value = x[i * step];
    at ^= (i ^ at) & -int64_t{kLargest ? value >= best : value <= best};
    best = kLargest ? std::max(best, value) : std::min(best, value);
    if (value != value) [[unlikely]]
      best = value, at = i;
    values[i * step] = x[at * step], indices[i * step] = at;
  }
}

template <bool kLargest, class T>
void running_extreme(const RunningExtreme& job) {
  const int64_t length = job.lanes.length, inner = job.lanes.inner;
  const auto row = [=](int64_t outer) {
    const T* x = static_cast<const T*>(job.x) + outer * length;
    T* values = static_cast<T*>(job.values) + outer * length;
    int64_t* indices = job.indices + outer * length;
    if constexpr (std::is_same_v<T, float>)
      if (extremes_by_eights<kLargest>(x, values, indices, length)) return;
    T best = x[0];
    for (int64_t start = 0, at = 0; start < length; start += kBlock) {
      const int64_t end = lesser(start + kBlock, length);
      const auto wins = [&](T value) { return formula::takes_over(kLargest, value, best); };
      if (start > 0 && end - start == kBlock && !any_in_block(x + start, wins)) {
        std::fill_n(values + start, kBlock, T(x[at]));
        std::fill_n(indices + start, kBlock, at);
        continue;
      }
      extend<kLargest>(x, values, indices, 1, start, end, best, at);
    }
  };
  const auto panel = [=](int64_t outer, int64_t column, int64_t width) {
    const int64_t first = outer * length * inner + column;
    const T* x = static_cast<const T*>(job.x) + first;
    T* values = static_cast<T*>(job.values) + first;
    int64_t* indices = job.indices + first;
    T best[kPanel];
    int64_t best_at[kPanel];
    std::copy_n(x, width, best);
    std::fill_n(best_at, width, 0);
    // Too few lanes to fill a vector take turns.
    for (int64_t start = 0; width < 8 && start < length; start += kBlock)
      for (int64_t c = 0; c < width; ++c) {
        T own = best[c];
        int64_t at = best_at[c];
        extend<kLargest>(x + c, values + c, indices + c, inner, start, lesser(start + kBlock, length), own, at);
        best[c] = own, best_at[c] = at;
      }
    for (int64_t i = 0; width >= 8 && i < length; ++i)
#pragma GCC ivdep
      for (int64_t c = 0; c < width; ++c) {
        const T value = x[i * inner + c];
        const bool wins = formula::takes_over(kLargest, value, best[c]);
        values[i * inner + c] = best[c] = wins ? value : best[c];
        indices[i * inner + c] = best_at[c] = wins ? i : best_at[c];
      }
  };
  for_lanes(job.lanes, 1, row, panel, kStrip / 2);
}

// A running result that is more precise than T: a double for a float.
template <class T, bool kProduct>
struct Running {
  std::conditional_t<std::is_integral_v<T>, uint64_t, double> total;

  static Running empty() { return {kProduct}; }
  T take(T value) { return static_cast<T>(total = kProduct ? total * value : total + value); }
};

// For a double, a compensated sum.
template <>
struct Running<double, false> {
  double total, lost;

  static Running empty() { return {0, 0}; }
  double take(double value) {
    const double sum = total + value, taken = sum - total;
    lost += (total - (sum - taken)) + (value - taken);
    total = sum;
    return lost == lost ? total + lost : total;
  }
};

// The sum of the exponentials is exp(largest) * (1 + others).
template <class T>
struct RunningLog {
  double largest, others;

  static RunningLog empty() { return {-INFINITY, -1}; }
  T take(double value) {
    const double ratio = value == largest ? 1 : std::exp(-std::abs(value - largest));
    if (value > largest)
      others = (others + 1) * ratio, largest = value;
    else
      others += ratio;
    // log1p is slow, and a float can do without.
    if constexpr (std::is_same_v<T, float>)
      return static_cast<T>(largest + (others < 1e-8 ? others : std::log(1 + others)));
    return static_cast<T>(largest + std::log1p(others));
  }
};

// Scans floats four at a time, so that the next four wait for only one addition. Returns how many it has done. Rounding
// still never makes a sum of positive numbers fall.
template <bool kProduct>
int64_t scan_fours(Running<float, kProduct>& running, const float* x, float* out, int64_t length, int64_t step) {
  if (vector_bytes < static_cast<int>(sizeof(Wide))) return 0;
  const Wide neutral = double{kProduct} - Wide{};
  const auto merge = [](Wide& a, const Wide& b) { a = kProduct ? a * b : a + b; };
  const auto ordered = [=](Narrow v) { return step < 0 ? Narrow{v[3], v[2], v[1], v[0]} : v; };
  Wide total = running.total - Wide{};
  int64_t i = 0;
  for (; i + 4 <= length; i += 4) {
    const int64_t at = step < 0 ? -i - 3 : i;
    Narrow four;
    std::memcpy(&four, x + at, sizeof four);
    Wide v = __builtin_convertvector(ordered(four), Wide);
    merge(v, picked<4, 0, 6, 2>(v, neutral));
    merge(v, picked<4, 5, 1, 1>(v, neutral));
    const Wide last = picked<3, 3, 3, 3>(v, v);
    merge(v, total);
    merge(total, last);
    four = ordered(__builtin_convertvector(v, Narrow));
    std::memcpy(out + at, &four, sizeof four);
  }
  running.total = total[0];
  return i;
}

template <class T, class State>
void scan_lanes(const void* from, void* to, const Lanes& lanes, bool from_end) {
  constexpr bool kLog = std::is_same_v<State, RunningLog<T>>, kTuned = std::is_same_v<T, float> && !kLog;
  const int64_t length = lanes.length, inner = lanes.inner, step = from_end ? -inner : inner;
  const T* xs = static_cast<const T*>(from) + (from_end ? (length - 1) * inner : 0);
  T* outs = static_cast<T*>(to) + (from_end ? (length - 1) * inner : 0);
  const auto row = [=](int64_t outer) {
    const T* x = xs + outer * length;
    T* out = outs + outer * length;
    State running = State::empty();
    int64_t i = 0;
    if constexpr (kTuned) i = scan_fours(running, x, out, length, step);
    for (; i < length; ++i) out[i * step] = running.take(x[i * step]);
  };
  const auto panel = [=](int64_t outer, int64_t column, int64_t width) {
    const T* x = xs + outer * length * inner + column;
    T* out = outs + outer * length * inner + column;
    State states[kPanel];
    if (width < 4) {  // too few lanes to fill a vector take turns
      for (int64_t start = 0; start < length; start += 16)
        for (int64_t c = 0; c < width; ++c) {
          State running = start ? states[c] : State::empty();
          for (int64_t i = start, end = lesser(start + 16, length); i < end; ++i)
            out[i * step + c] = running.take(x[i * step + c]);
          states[c] = running;
        }
      return;
    }
    for (int64_t c = 0; c < width; ++c) states[c] = State::empty();
    // A state stays in a register for several rows.
    const auto rows = [&](int64_t first, int count) {
#pragma GCC ivdep
      for (int64_t c = 0; c < width; ++c) {
        State running = states[c];
        for (int r = 0; r < count; ++r) out[(first + r) * step + c] = running.take(x[(first + r) * step + c]);
        states[c] = running;
      }
    };
    int64_t i = 0;
    for (; !kLog && i + 4 <= length; i += 4) rows(i, 4);
    for (; i < length; ++i) rows(i, 1);
  };
  for_lanes<kTuned>(lanes, kLog ? 15 : 0.4, row, panel, kLog ? 1 : kStrip);
}

void scan(const Scan& job, bool from_end) {
  with_type(job.dtype, [&]<class T>(T) {
    if constexpr (std::is_floating_point_v<T> || std::is_same_v<T, int64_t>)
      (job.product ? scan_lanes<T, Running<T, true>> : scan_lanes<T, Running<T, false>>)(job.x, job.out, job.lanes,
                                                                                         from_end);
  });
}

}  // namespace

template <>
void Backend::run(const Context&, const RunningExtreme& job) {
  with_number(job.dtype,
              [&]<class T>(T) { job.largest ? running_extreme<true, T>(job) : running_extreme<false, T>(job); });
}

template <>
void Backend::run(const Context&, const Scan& job) {
  scan(job, false);
}

template <>
void Backend::run(const Context&, const ScanFromEnd& job) {
  scan(job.scan, true);
}

template <>
void Backend::run(const Context&, const LogScan& job) {
  (job.dtype == DType::Float32 ? scan_lanes<float, RunningLog<float>>
                               : scan_lanes<double, RunningLog<double>>)(job.x, job.out, job.lanes, job.from_end);
}

}  // namespace pydl::cpu::generic
