// Kernels on scattered rows of a table. They wait for memory more than they compute, so each asks for its rows early.
#include "kernels/sampling.h"

#include "cpu/first_fault.h"
#include "cpu/fold.h"
#include "cpu/walk.h"
#include "kernels/optimizer.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

constexpr int64_t kAhead = 8;  // rows

PYDL_INLINE real* row_of(const RowTable& table, int64_t id) {
  return static_cast<real*>(table.data) + id * table.width;
}

PYDL_INLINE void prefetch(const RowTable& table, int64_t id) {
  constexpr int64_t kEnough = 16 * kLine;  // the hardware follows a longer row
  if (!table.has(id)) return;
  for (int64_t i = 0; i < lesser(table.width, kEnough); i += kLine) __builtin_prefetch(row_of(table, id) + i, 0, 2);
}

PYDL_INLINE Nanoseconds cost_of(const RowTable& table, int64_t rows) {
  return static_cast<double>(rows) * (10 + 0.25 * static_cast<double>(table.width));
}

PYDL_INLINE void add_scaled(real* to, const real* from, real factor, int64_t width) {
  for_vectors(width, [&](int64_t i, int64_t n) PYDL_LAMBDA {
    fma(Vec(factor), Vec::load(from + i, n), Vec::load(to + i, n)).store(to + i, n);
  });
}

PYDL_INLINE void set_scaled(real* to, const real* from, real factor, int64_t width) {
  for_vectors(width,
              [&](int64_t i, int64_t n) PYDL_LAMBDA { (Vec(factor) * Vec::load(from + i, n)).store(to + i, n); });
}

PYDL_INLINE real dot(const real* a, const real* b, int64_t width) {
  return fold_row<Sum>(width,
                       [&](int64_t i, int64_t n) PYDL_LAMBDA { return Vec::load(a + i, n) * Vec::load(b + i, n); })[0];
}

// Folds kCount vectors of the rows of the bags [begin, end), from `column` on, in registers: the loops are unrolled by
// force, or the totals would live in memory. The last vector has `tail` lanes. Returns whether all ids were good.
template <int kCount, bool kMax>
bool fold_bags(const EmbeddingBag& embed, int64_t begin, int64_t end, int64_t column, int64_t tail) {
  constexpr int64_t kCached = (2 << 20) / sizeof(real);
  constexpr int64_t kFar = greater(kAhead, lesser(32, 128 * kLine / (kCount * kLanes)));  // rows
  const Bags b = embed.bags;
  const int64_t width = b.table.width, last = (kCount - 1) * kLanes + tail - 1;
  const int64_t fetched = b.table.rows * width > kCached ? b.count - kFar : 0;
  const real *const table = row_of(b.table, 0) + column, *const factors = static_cast<const real*>(b.factors);
  real* out = static_cast<real*>(embed.out) + begin * width + column;
  bool good = true;
  for (int64_t bag = begin, at = b.offsets[begin]; bag < end; ++bag, out += width) {
    Vec totals[kCount];
#pragma GCC unroll 8
    for (int k = 0; k < kCount; ++k) totals[k] = Vec(kMax ? -kInfinity : 0);
    const int64_t stop = b.end_of(bag);
    int64_t size = stop - at;
    for (; at < stop; ++at) {
      // Asking for a row that does not exist is harmless, so its address is only a number.
      for (int64_t i = 0; at < fetched && i < kCount * kLanes + kLine; i += kLine) {
        const uint64_t place = static_cast<uint64_t>(b.ids[at + kFar]) * width + lesser(i, last);
        __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(table) + place * sizeof(real)), 0, 2);
      }
      const int64_t id = b.ids[at];
      if (!b.counts(id)) [[unlikely]] {
        good &= b.table.has(id), --size;
        continue;
      }
      const Vec factor(factors ? factors[at] : 1);
#pragma GCC unroll 8
      for (int k = 0; k < kCount; ++k) {
        const Vec value = Vec::load(table + id * width + k * kLanes, k + 1 < kCount ? kLanes : tail);
        totals[k] = kMax ? select(value != value, value, max(value, totals[k])) : fma(factor, value, totals[k]);
      }
    }
    real share = 1;
    if (b.mode == BagMode::Mean) static_cast<real*>(b.shares)[bag] = share /= static_cast<real>(greater(size, 1));
#pragma GCC unroll 8
    for (int k = 0; k < kCount; ++k)
      (kMax && !size ? Vec(0) : totals[k] * Vec(share)).store(out + k * kLanes, k + 1 < kCount ? kLanes : tail);
  }
  return good;
}

// The columns from `column` on, in as few passes over the bags as the registers allow.
template <int kCount, bool kMax>
PYDL_INLINE bool fold_columns_from(const EmbeddingBag& embed, int64_t begin, int64_t end, int64_t column) {
  const int64_t width = embed.bags.table.width;
  bool good = true;
  for (; width - column > (kCount - 1) * kLanes; column += kCount * kLanes)
    good = fold_bags<kCount, kMax>(embed, begin, end, column, lesser(kLanes, width - column - (kCount - 1) * kLanes));
  if constexpr (kCount > 1)
    if (column < width) return fold_columns_from<(kCount > 4 ? 4 : kCount - 1), kMax>(embed, begin, end, column);
  return good;
}

// Calls add(i, row) for the rows of the first `count` ids that the table has, in order, and expect(i) a little earlier.
// Each thread owns some rows, so that the order of the additions does not depend on the threads. It has its own `add`.
template <class Expect, class Add>
void add_rows(const RowTable table, const int64_t* ids, int64_t count, const Expect& expect, const Add& add) {
  const FlushDenormals flush;
  const Nanoseconds cost = cost_of(table, count);
  const int threads = threads_for(cost);
  parallel_tasks(threads, cost, threads, [&](int64_t owner, int) {
    constexpr int64_t kBatch = 256, kCached = (256 << 10) / sizeof(real);
    const bool far = table.rows * table.width > kCached;
    Add own = add;
    for (int64_t start = 0; start < count; start += kBatch) {
      int64_t owned[kBatch], found = 0;
      for (int64_t i = start; i < lesser(start + kBatch, count); ++i) {
        const uint32_t hash = static_cast<uint32_t>(ids[i]) * 0x9E3779B9u;
        owned[found] = i;
        found += table.has(ids[i]) & (int64_t{hash} * threads >> 32 == owner);
      }
      for (int64_t k = -kAhead; k < found; ++k) {
        if (k + kAhead < found) expect(owned[k + kAhead]);
        if (k + kAhead < found && far) prefetch(table, ids[owned[k + kAhead]]);
        if (k >= 0) own(owned[k], row_of(table, ids[owned[k]]));
      }
    }
  });
}

// What the gradient of a sum or a mean is multiplied by, for the row at position `at`.
PYDL_INLINE real factor_of(const Bags& b, int64_t bag, int64_t at) {
  return b.mode == BagMode::Mean ? static_cast<const real*>(b.shares)[bag]
         : b.factors             ? static_cast<const real*>(b.factors)[at]
                                 : 1;
}

}  // namespace

template <>
void Backend::run(const Context&, const AddRows& add) {
  const RowTable values{const_cast<void*>(add.values), add.count, add.table.width};
  add_rows(
      add.table, add.ids, add.count, [=](int64_t i) PYDL_LAMBDA { prefetch(values, i); },
      [=, scale = static_cast<real>(add.scale)](int64_t i, real* row)
          PYDL_LAMBDA { add_scaled(row, row_of(values, i), scale, values.width); });
}

template <>
void Backend::run(const Context&, const AdagradRows& step) {
  const FlushDenormals flush;
  const RowTable table = step.table, sums{step.sums, table.rows, table.width};
  const auto factors = formula::step_factors<Vec>(OptimizerKind::Adagrad, step.options, OptimizerSlot{},
                                                  step.lr ? *step.lr : step.options.lr, *step.step);
  parallel_ranges(step.count, 1, 2 * cost_of(table, step.count), [&](int64_t begin, int64_t end) {
    for (int64_t k = begin; k < end; ++k) {
      if (k + kAhead < end) prefetch(table, step.ids[k + kAhead]), prefetch(sums, step.ids[k + kAhead]);
      if (!table.has(step.ids[k])) continue;
      real *row = row_of(table, step.ids[k]), *sum = row_of(sums, step.ids[k]);
      const real* gradient = static_cast<const real*>(step.gradients) + k * table.width;
      for_vectors(table.width, [&](int64_t i, int64_t n) PYDL_LAMBDA {
        Vec state[kOptimizerStates] = {Vec::load(sum + i, n)};
        formula::optimizer_update<OptimizerKind::Adagrad>(factors, Vec::load(row + i, n), Vec::load(gradient + i, n),
                                                          state)
            .store(row + i, n);
        state[0].store(sum + i, n);
      });
    }
  });
}

template <>
void Backend::run(const Context& context, const EmbeddingBag& embed) {
  const Bags& b = embed.bags;
  int64_t falls = b.offsets[0] != 0 || b.offsets[b.offset_count - 1] > b.count;
  for (int64_t i = 1; i < b.offset_count; ++i) falls += b.offsets[i] < b.offsets[i - 1];
  for (int64_t bag = 0; falls && bag < b.bags; ++bag)
    if (const int64_t bad = b.bad_offset(bag); bad >= 0)
      raise_fault(context.op, Fault::Offset, b.offsets[bad], b.count);
  FirstFault fault;
  const Nanoseconds cost = static_cast<double>(b.count + b.bags) * (2 + 0.1 * static_cast<double>(b.table.width));
  parallel_ranges(b.bags, 1, cost, [&](int64_t begin, int64_t end) {
    // Between the passes over a group, the lines that two of them share stay in the cache.
    const int64_t group = 1 + 64 * b.bags / (b.count + b.bags);
    for (int64_t first = begin, last; first < end; first = last) {
      last = lesser(first + group, end);
      if (b.mode == BagMode::Max ? fold_columns_from<2, true>(embed, first, last, 0)
                                 : fold_columns_from<8, false>(embed, first, last, 0))
        continue;
      for (int64_t at = b.offsets[first]; at < b.end_of(last - 1); ++at)
        if (!b.table.has(b.ids[at])) return fault.report(at, b.ids[at]);
    }
  });
  fault.raise_if_any(context.op, Fault::Index, b.table.rows);
}

template <>
void Backend::run(const Context&, const EmbeddingBagBackward& embed) {
  const Bags& b = embed.bags;
  const int64_t width = b.table.width;
  if (embed.dtable)
    return add_rows(
        {embed.dtable, b.table.rows, width}, b.ids, b.end_of(b.bags - 1), [](int64_t) {},
        [b, width, dout = static_cast<const real*>(embed.dout), bag = int64_t{0}](int64_t at, real* row) mutable {
          while (at >= b.end_of(bag)) ++bag;
          if (b.ids[at] != b.padding) add_scaled(row, dout + bag * width, factor_of(b, bag, at), width);
        });
  parallel_ranges(b.bags, 1, cost_of(b.table, b.count + b.bags), [&](int64_t begin, int64_t end) {
    for (int64_t bag = begin; bag < end; ++bag) {
      const real* dout = static_cast<const real*>(embed.dout) + bag * width;
      real* drows = static_cast<real*>(embed.drows);
      const int64_t start = b.offsets[bag], stop = b.end_of(bag);
      for (int64_t at = start; at < stop; ++at) {
        if (!b.counts(b.ids[at])) continue;
        embed.row_ids[at] = b.ids[at];
        if (b.mode == BagMode::Max) continue;
        set_scaled(drows + at * width, dout, factor_of(b, bag, at), width);
        if (embed.dfactors) static_cast<real*>(embed.dfactors)[at] = dot(dout, row_of(b.table, b.ids[at]), width);
      }
      if (b.mode != BagMode::Max) continue;
      for_vectors(width, [&](int64_t i, int64_t n) PYDL_LAMBDA {
        const Vec top = Vec::load(static_cast<const real*>(b.maxima) + bag * width + i, n);
        Vec unclaimed = Vec::load(dout + i, n);
        for (int64_t at = start; at < stop; ++at) {
          if (!b.counts(b.ids[at])) continue;
          const Vec value = Vec::load(row_of(b.table, b.ids[at]) + i, n);
          const Mask wins = (value == top) | (value != value);
          select(wins, unclaimed, Vec(0)).store(drows + at * width + i, n);
          unclaimed = select(wins, Vec(0), unclaimed);
        }
      });
    }
  });
}

// A row's scores go across the lanes, so that one exponential serves them all.
template <>
void Backend::run(const Context& context, const NegativeSampling& s) {
  const FlushDenormals flush;
  const int64_t width = s.table.width, each = 1 + s.negatives;
  FirstFault fault;
  parallel_ranges(s.count, 1, cost_of(s.table, s.count * (each + 2)), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const real* x = static_cast<const real*>(s.input) + row * width;
      real* dx = s.dinput ? static_cast<real*>(s.dinput) + row * width : nullptr;
      if (dx) __builtin_memset(dx, 0, width * sizeof(real));
      Vec loss(0);
      for (int64_t first = 0; first < each; first += kLanes) {
        const int64_t count = lesser(kLanes, each - first);
        real scores[kLanes] = {}, signs[kLanes] = {};  // a sign of 0 marks what is left out
        for (int64_t l = 0, k = first; l < count; ++l, ++k) {
          if (row + 2 < end) prefetch(s.table, s.id(row + 2, k));
          const int64_t id = s.id(row, k);
          const bool wanted = !s.left_out(row, k), used = wanted && s.table.has(id);
          if (used != wanted) fault.report(row * each + k, id);
          if (used) scores[l] = dot(x, row_of(s.table, id), width), signs[l] = k ? 1 : -1;
          if (dx) s.ids[row * each + k] = used ? id : -1;
        }
        const Vec sign = Vec::load(signs);
        const auto terms = formula::contrast(Vec::load(scores), sign);
        loss += select(sign == Vec(0), sign, terms.loss);
        if (!dx) continue;
        terms.slope.store(static_cast<real*>(s.slopes) + row * each + first, count);
        for (int l = 0; l < count; ++l)
          if (signs[l] != 0) add_scaled(dx, row_of(s.table, s.id(row, first + l)), terms.slope[l], width);
      }
      static_cast<real*>(s.loss)[row] = reduce_sum(loss);
    }
  });
  fault.raise_if_any(context.op, Fault::Index, s.table.rows);
}

}  // namespace pydl::cpu::PYDL_COPY
