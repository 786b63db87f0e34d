// Integer reductions, arg-max and counting.
#include "kernels/reduce.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "cpu/generic/panels.h"
#include "kernels/statistics.h"

namespace pydl::cpu::generic {
namespace {

Nanoseconds integer_cost(DType dtype) { return 0.015 * static_cast<double>(item_size(dtype)) + 0.04; }

// Narrow rows are read this many at a time, as one wider row. It fills whole vectors of 16 if it can.
int64_t rows_together(const Lanes& lanes) {
  const int64_t most = lesser(kPanel / lanes.inner, lanes.length / 4), whole = 16 / std::gcd(lanes.inner, 16);
  if (most < whole) return greater(most, 1);
  return whole * std::clamp<int64_t>(lanes.length / 64 / whole, 1, most / whole);
}

// `Total` is what a lane accumulates in: unsigned to wrap around, or T itself where that is enough.
template <class T, class Total, class Merge>
void integer_reduce(const IntegerReduce& reduce, Merge merge) {
  const int64_t length = reduce.lanes.length, inner = reduce.lanes.inner;
  const T* first = static_cast<const T*>(reduce.x);
  int64_t* out = reduce.out;
  const int64_t together = rows_together(reduce.lanes);
  const auto row = [=](int64_t outer) {
    const T* x = first + outer * length;
    Total total = x[length - 1];
    for (int64_t i = 0; i < length - 1; ++i) total = merge(total, x[i]);
    out[outer] = static_cast<int64_t>(total);
  };
  const auto panel = [=](int64_t outer, int64_t column, int64_t width) {
    const T* x = first + outer * length * inner + column;
    Total totals[kPanel];
    std::copy_n(x, together * width, totals);
    for (int64_t i = together; i < length; i += together)
      for (int64_t c = 0, end = lesser(together, length - i) * width; c < end; ++c)
        totals[c] = merge(totals[c], x[i * inner + c]);
    for (int64_t c = together * width - 1; c >= width; --c) totals[c - width] = merge(totals[c - width], totals[c]);
    std::copy_n(totals, width, out + outer * inner + column);
  };
  for_lanes(reduce.lanes, integer_cost(reduce.dtype), row, panel);
}

void reduce_integers(const IntegerReduce& reduce) {
  with_number(reduce.dtype, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      switch (reduce.op) {
        case ReduceOp::Sum: return integer_reduce<T, uint64_t>(reduce, [](uint64_t a, uint64_t b) { return a + b; });
        case ReduceOp::Product:
          return integer_reduce<T, uint64_t>(reduce, [](uint64_t a, uint64_t b) { return a * b; });
        case ReduceOp::Max: return integer_reduce<T, T>(reduce, [](T a, T b) { return std::max(a, b); });
        default: return integer_reduce<T, T>(reduce, [](T a, T b) { return std::min(a, b); });
      }
    }
  });
}

// True also if either is NaN.
template <bool kLargest, class T>
bool may_beat(T value, T best) {
  return kLargest ? !(value <= best) : !(value >= best);
}

template <bool kLargest, class T>
int64_t best_in_row(const T* x, int64_t length) {
  T best = x[0];
  int64_t index = 0;
  for (int64_t start = 0; start < length; start += kBlock) {
    const int64_t end = lesser(start + kBlock, length);
    if (start > 0 && end - start == kBlock &&
        !any_in_block(x + start, [=](T v) { return may_beat<kLargest>(v, best); }))
      continue;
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
  const int64_t length = reduce.lanes.length, inner = reduce.lanes.inner, together = rows_together(reduce.lanes);
  const auto row = [=](int64_t outer) {
    const T* x = static_cast<const T*>(reduce.x) + outer * length;
    static_cast<T*>(reduce.values)[outer] = x[reduce.indices[outer] = best_in_row<kLargest>(x, length)];
  };
  const auto panel = [=](int64_t outer, int64_t column, int64_t width) {
    const T* x = static_cast<const T*>(reduce.x) + outer * length * inner + column;
    T best[kPanel];
    int64_t at[kPanel];  // where the wider row starts
    const auto beats = [](T value, T other) { return may_beat<kLargest>(value, other) & (other == other); };
    std::copy_n(x, together * width, best);
    std::fill_n(at, together * width, 0);
    for (int64_t i = together; i < length; i += together)
      for (int64_t c = 0, end = lesser(together, length - i) * width; c < end; ++c) {
        const T value = x[i * inner + c];
        const bool wins = beats(value, best[c]);
        best[c] = wins ? value : best[c], at[c] = wins ? i : at[c];
      }
    for (int64_t r = 1; r < together; ++r)
      for (int64_t c = 0; c < width; ++c) {
        const T value = best[r * width + c];
        const int64_t position = at[r * width + c] + r;
        const bool wins = beats(value, best[c]) | (!beats(best[c], value) & (position < at[c]));
        best[c] = wins ? value : best[c], at[c] = wins ? position : at[c];
      }
    std::copy_n(best, width, static_cast<T*>(reduce.values) + outer * inner + column);
    std::copy_n(at, width, reduce.indices + outer * inner + column);
  };
  for_lanes(reduce.lanes, 0.5, row, panel);
}

// Neighbours count in different `ways` of the bins, so that equal ones need not wait for each other.
template <class T>
void count_into(const Histogram histogram, int64_t begin, int64_t end, int64_t* counts, int64_t ways) {
  const T* x = static_cast<const T*>(histogram.x);
  const auto bins = static_cast<uint64_t>(histogram.bins);
  const auto count = [&](int64_t i, int64_t way) {
    if (const uint64_t bin = histogram.bin(x[i]); bin < bins) ++counts[(way & (ways - 1)) * bins + bin];
  };
  for (; begin + 4 <= end; begin += 4)
    for (int way = 0; way < 4; ++way) count(begin + way, way);
  for (; begin < end; ++begin) count(begin, 0);
}

}  // namespace

// Lanes too few to share among the threads are cut into equal pieces, and a rest.
template <>
void Backend::run(const Context& context, const IntegerReduce& reduce) {
  const auto [outer, length, inner] = reduce.lanes;
  const int64_t pieces = threads_for(cost_of(reduce.lanes, integer_cost(reduce.dtype)));
  if (outer > 1 || ceil_div(inner, kPanel) >= pieces || length < 2 * pieces) return reduce_integers(reduce);
  const Scratch scratch(context, (pieces + 1) * inner * sizeof(int64_t));
  int64_t* partial = scratch.as<int64_t>();
  const int64_t each = length / pieces, rest = length % pieces;
  reduce_integers({reduce.op, reduce.dtype, reduce.x, partial, {pieces, each, inner}});
  const char* last = static_cast<const char*>(reduce.x) + pieces * each * inner * item_size(reduce.dtype);
  if (rest) reduce_integers({reduce.op, reduce.dtype, last, partial + pieces * inner, {1, rest, inner}});
  reduce_integers({reduce.op, DType::Int64, partial, reduce.out, {1, pieces + (rest > 0), inner}});
}

template <>
void Backend::run(const Context&, const ArgReduce& reduce) {
  with_number(reduce.dtype,
              [&]<class T>(T) { reduce.largest ? arg_reduce<true, T>(reduce) : arg_reduce<false, T>(reduce); });
}

template <>
void Backend::run(const Context&, const DropRepeats& job) {
  with_number(job.dtype, [&]<class T>(T) {
    const T* x = static_cast<const T*>(job.x);
    T* out = static_cast<T*>(job.out);
    T previous = out[0] = x[0];
    int64_t found = 1;
#pragma GCC unroll 4
    for (int64_t i = 1, count = job.count; i < count; ++i) {
      const T value = out[found] = x[i];
      found += value != std::exchange(previous, value);
    }
    *job.found = found;
  });
}

template <>
void Backend::run(const Context& context, const Histogram& histogram) {
  const int64_t count = histogram.count, bins = histogram.bins;
  const Nanoseconds cost = static_cast<double>(count) * (is_floating(histogram.dtype) ? 1.5 : 0.5);
  // Copies of the bins must be worth clearing and adding up.
  const int64_t parts = greater(lesser(threads_for(cost), count / (2 * bins)), 1);
  const int64_t ways = bins <= 256 && count >= 64 * parts * bins ? 4 : 1, pitch = round_up(ways * bins, 8);
  const int64_t copied = parts * ways > 1 ? parts : 0;
  const Scratch scratch(context, copied * pitch * sizeof(int64_t));
  parallel_tasks(parts, cost, static_cast<int>(parts), [&](int64_t part, int) {
    int64_t* counts = copied ? scratch.as<int64_t>() + part * pitch : histogram.counts;
    if (copied) std::fill_n(counts, pitch, 0);
    with_number(histogram.dtype, [&]<class T>(T) {
      count_into<T>(histogram, count * part / parts, count * (part + 1) / parts, counts, ways);
    });
  });
  for (int64_t copy = 0; copy < copied * ways; ++copy) {
    const int64_t* counts = scratch.as<int64_t>() + copy / ways * pitch + copy % ways * bins;
    for (int64_t bin = 0; bin < bins; ++bin) histogram.counts[bin] += counts[bin];
  }
}

}  // namespace pydl::cpu::generic
