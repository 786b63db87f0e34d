// Reductions of floating-point lanes. When there are too few lanes to share among the threads, each is cut into
// pieces, and the pieces' results are reduced in turn.
#include "kernels/reduce.h"

#include "cpu/fold_rows.h"
#include "cpu/walk.h"
#include "kernels/statistics.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

struct Product {
  using Total = PlainTotal<Product>;
  static PYDL_INLINE Vec identity() { return Vec(1); }
  static PYDL_INLINE Vec merge(Vec a, Vec b) { return a * b; }
};

struct MinOrNan {
  using Total = PlainTotal<MinOrNan>;
  static PYDL_INLINE Vec identity() { return Vec(__builtin_inf()); }
  static PYDL_INLINE Vec merge(Vec a, Vec b) { return select(b == b, min(b, a), b); }
};

// What is folded in place of an element. From Square on, that depends on a parameter of its lane: a scale or a centre.
enum class Term { Same, Number, Square, Offset, SquaredOffset };

template <Term kTerm>
PYDL_INLINE Vec term_of(Vec v, Vec parameter) {
  if constexpr (kTerm == Term::Same) return v;
  if constexpr (kTerm == Term::Number) return select(v == v, v, Vec(0));
  v = kTerm == Term::Square ? v * parameter : v - parameter;
  return kTerm == Term::Offset ? v : v * v;
}

constexpr int64_t kPanel = 128 * kLanes;  // columns whose totals stay in the L1 cache

// Lanes of x [outer, length, width] that lie `x_pitch` apart, with `inner` elements from one row to the next. Their
// results lie `inner` apart, and their centres `centre_pitch`.
struct Block {
  const real *x, *centres;
  real* out;
  int64_t outer, length, width;
  int64_t x_pitch, centre_pitch, inner;
  real divisor;
};

template <class Fold, Term kTerm>
void reduce_rows(const Block& given) {
  const Block block = given;
  for (int64_t o = 0; o < block.outer; o += kLanes) {
    const int64_t count = lesser(kLanes, block.outer - o);
    const real* x = block.x + o * block.x_pitch;
    const auto value = [&](int64_t r, int64_t i, int64_t n)
                           PYDL_LAMBDA { return Vec::load(x + r * block.x_pitch + i, n); };
    Vec results;
    if constexpr (kTerm == Term::Square)
      results = norm_rows(count, block.length, value);
    else
      results = fold_rows<Fold>(count, block.length, [&](int64_t r, int64_t i, int64_t n) PYDL_LAMBDA {
        return term_of<kTerm>(value(r, i, n),
                              Vec(kTerm > Term::Square ? block.centres[(o + r) * block.centre_pitch] : 0));
      });
    (block.divisor == 1 ? results : results / Vec(block.divisor)).store(block.out + o, count);
  }
}

// totals = the folds down the columns of x [rows, width], whose last row has only `rest` elements if that is not 0.
template <class Fold, Term kTerm>
__attribute__((noinline)) void total_columns(const real* x, int64_t rows, int64_t width, int64_t rest, int64_t pitch,
                                             const real* parameters, real* results) {
  typename Fold::Total totals[kPanel / kLanes];
  const int64_t vectors = ceil_div(width, kLanes);
  for (int64_t v = 0; v < vectors; ++v) totals[v] = Fold::Total::empty();
  for (int64_t begin = 0, end = rows - (rest > 0); begin < rows; begin = end, end = rows, width = rest)
    fold_columns<Fold, 1>(totals, begin, end, width, [&](int64_t row, int64_t column, int64_t n) PYDL_LAMBDA {
      return Terms<1>{term_of<kTerm>(Vec::load(x + row * pitch + column, n),
                                     kTerm < Term::Square ? Vec(0) : Vec::load(parameters + column))};
    });
  for (int64_t v = 0; v < vectors; ++v) totals[v].value().store(results + v * kLanes);
}

// Rows that would leave part of a vector idle are read kLanes at a time, as one wider row.
bool widens(int64_t length, int64_t inner) {
  return inner <= kPanel / kLanes && inner % kLanes && length >= 8 * kLanes;
}

// Columns so short that they need no totals in memory. Returns false if squares need a scale.
template <class Fold, Term kTerm>
bool reduce_short_columns(const Block& given) {
  const Block block = given;
  bool rescaled = false;
  for (int64_t o = 0; o < block.outer; ++o)
    for_vectors(block.width, [&](int64_t column, int64_t n) PYDL_LAMBDA {
      const real* x = block.x + o * block.x_pitch + column;
      const Vec parameter =
          kTerm > Term::Square ? Vec::load(block.centres + o * block.centre_pitch + column, n) : Vec(1);
      Vec total = term_of<kTerm>(Vec::load(x, n), parameter);
#pragma GCC unroll 1
      for (int64_t row = 1; row < block.length; ++row)
        total = Fold::merge(total, term_of<kTerm>(Vec::load(x + row * block.inner, n), parameter));
      if constexpr (kTerm == Term::Square) {
        rescaled |= any((norm_scale(total) != Vec(1)) & Mask::first(n));
        total = sqrt(total);
      }
      (block.divisor == 1 ? total : total / Vec(block.divisor)).store(block.out + o * block.inner + column, n);
    });
  return !rescaled;
}

template <class Fold, Term kTerm>
void reduce_columns(const Block& block) {
  const int64_t length = block.length, width = block.width, inner = block.inner;
  if (length <= kRowsAtOnce && reduce_short_columns<Fold, kTerm>(block)) return;
  const bool widened = widens(length, inner);
  alignas(Vec) real parameters[kPanel], results[kPanel];
  for (int64_t o = 0; o < block.outer; ++o) {
    const real* x = block.x + o * block.x_pitch;
    if constexpr (kTerm >= Term::Square)
      for_vectors(width, [&](int64_t column, int64_t n) PYDL_LAMBDA {
        (kTerm == Term::Square ? Vec(1) : Vec::load(block.centres + o * block.centre_pitch + column, n))
            .store(parameters + column);
      });
    for (bool again = kTerm == Term::Square;; again = false) {
      if (widened) {
#pragma GCC unroll 1
        for (int64_t i = width; kTerm >= Term::Square && i < kLanes * width; ++i) parameters[i] = parameters[i - width];
        total_columns<Fold, kTerm>(x, ceil_div(length, kLanes), kLanes * width, length % kLanes * width, kLanes * width,
                                   parameters, results);
        total_columns<Fold, Term::Same>(results, kLanes, width, 0, width, nullptr, results);
      } else {
        total_columns<Fold, kTerm>(x, length, width, 0, inner, parameters, results);
      }
      bool rescaled = false;
      for (int64_t column = 0; again && column < width; column += kLanes) {
        const Vec scale = norm_scale(Vec::load(results + column));
        scale.store(parameters + column);
        rescaled |= any((scale != Vec(1)) & Mask::first(lesser(kLanes, width - column)));
      }
      if (!rescaled) break;
    }
    for_vectors(width, [&](int64_t column, int64_t n) PYDL_LAMBDA {
      const Vec total = Vec::load(results + column);
      const Vec result = kTerm == Term::Square ? sqrt(total) / Vec::load(parameters + column) : total;
      (block.divisor == 1 ? result : result / Vec(block.divisor)).store(block.out + o * inner + column, n);
    });
  }
}

template <class Fold, Term kTerm = Term::Same>
void reduce_block(const Block& block) {
  block.inner == 1 ? reduce_rows<Fold, kTerm>(block) : reduce_columns<Fold, kTerm>(block);
}

using BlockReducer = void (*)(const Block&);

struct Job {
  BlockReducer reducer;
  const void* x;
  void* out;
  Lanes lanes;
  double divisor;
  const real* centres = nullptr;
  int64_t centre_pitch = 0;
};

// out [outer, pieces, inner] = the results of equal pieces of each lane.
void reduce_pieces(const Job& job, int64_t pieces, Nanoseconds cost) {
  const int64_t outer = job.lanes.outer, length = job.lanes.length, inner = job.lanes.inner;
  const int64_t panels = ceil_div(inner, kPanel), panel = round_up(ceil_div(inner, panels), kLanes);
  const int64_t per_outer = pieces * panels;
  parallel_ranges(outer * per_outer, 1, cost, [&](int64_t begin, int64_t end) {
    const int64_t together = per_outer == 1 ? end - begin : 1;
    for (int64_t task = begin; task < end; task += together) {
      const int64_t o = task / per_outer, piece = task % per_outer / panels, column = task % panels * panel;
      const int64_t first = length * piece / pieces, last = length * (piece + 1) / pieces;
      job.reducer({static_cast<const real*>(job.x) + (o * length + first) * inner + column,
                   job.centres ? job.centres + o * job.centre_pitch + column : nullptr,
                   static_cast<real*>(job.out) + (o * pieces + piece) * inner + column, together, last - first,
                   lesser(panel, inner - column), length * inner, job.centre_pitch, inner,
                   static_cast<real>(job.divisor)});
    }
  });
}

Nanoseconds cost_of(const Lanes& lanes) {
  const auto [outer, length, inner] = lanes;
  const int64_t vectors = inner == 1              ? ceil_div(length, kLanes) + 1
                          : widens(length, inner) ? length * inner / kLanes + 2 * kLanes
                                                  : (length + 3) * ceil_div(inner, kLanes) + 8;
  return static_cast<double>(outer * vectors) * (0.3 + 0.02 * kLanes);
}

// `merger` reduces the results of pieces.
void reduce_lanes(const Context& context, const Job& job, BlockReducer merger) {
  constexpr int64_t kShortestPiece = 32, kLongestPiece = 1 << 20;
  const auto [outer, length, inner] = job.lanes;
  const Nanoseconds cost = cost_of(job.lanes);
  const int64_t tasks = outer * ceil_div(inner, kPanel);
  int64_t pieces = ceil_div(length, kLongestPiece);
  if (length >= 2 * kShortestPiece) {
    const int64_t wanted = parts_for(tasks * length, cost);
    if (wanted > 1 && tasks < 4 * wanted && tasks % wanted)
      pieces = greater(pieces, lesser(round_up(ceil_div(wanted, tasks), threads_for(cost)), length / kShortestPiece));
  }
  if (pieces == 1) return reduce_pieces(job, 1, cost);

  const Scratch partial(context, outer * pieces * inner * sizeof(real));
  reduce_pieces({job.reducer, job.x, partial.as<real>(), job.lanes, 1, job.centres, job.centre_pitch}, pieces, cost);
  const Lanes rest{outer, pieces, inner};
  reduce_pieces({merger, partial.as<real>(), job.out, rest, job.divisor}, 1, cost_of(rest));
}

}  // namespace

template <>
void Backend::run(const Context& context, const Reduce& reduce) {
  constexpr BlockReducer kReducers[] = {reduce_block<Sum>, reduce_block<Product>, reduce_block<MaxOrNan>,
                                        reduce_block<MinOrNan>, reduce_block<Sum, Term::Square>};
  const BlockReducer reducer = kReducers[static_cast<int>(reduce.op)];
  reduce_lanes(context, {reducer, reduce.x, reduce.out, reduce.lanes, reduce.divisor}, reducer);
}

template <>
void Backend::run(const Context& context, const NanSum& job) {
  reduce_lanes(context, {reduce_block<Sum, Term::Number>, job.x, job.out, job.lanes, 1}, reduce_block<Sum>);
}

// The mean is taken of the offsets from the lane's first element, so that of equal values is exact.
template <>
void Backend::run(const Context& context, const Variance& job) {
  const auto [outer, length, inner] = job.lanes;
  const auto* x = static_cast<const real*>(job.x);
  const Scratch scratch(context, outer * inner * sizeof(real));
  real* means = scratch.as<real>();
  reduce_lanes(context,
               {reduce_block<Sum, Term::Offset>, x, means, job.lanes, static_cast<double>(length), x, length * inner},
               reduce_block<Sum>);
  if (inner == 1)
    for (int64_t o = 0; o < outer; ++o) means[o] += x[o * length];
  else
    for (int64_t o = 0; o < outer; ++o)
      for (int64_t c = 0; c < inner; ++c) means[o * inner + c] += x[o * length * inner + c];
  reduce_lanes(context, {reduce_block<Sum, Term::SquaredOffset>, x, job.out, job.lanes, job.divisor, means, inner},
               reduce_block<Sum>);
}

}  // namespace pydl::cpu::PYDL_COPY
