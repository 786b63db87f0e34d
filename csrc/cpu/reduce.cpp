// Reduce. When there are too few lanes to share among the threads, each is cut into pieces, and the pieces'
// results are reduced by the same op.
#include "kernels/reduce.h"

#include "cpu/fold.h"
#include "cpu/walk.h"
#include "kernels/elementwise_formulas.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

struct Product {
  using Total = PlainTotal<Product>;
  static PYDL_INLINE Vec identity() { return Vec(1); }
  static PYDL_INLINE Vec merge(Vec a, Vec b) { return a * b; }
};

struct Max {
  using Total = PlainTotal<Max>;
  static PYDL_INLINE Vec identity() { return Vec(-kInfinity); }
  static PYDL_INLINE Vec merge(Vec a, Vec b) { return select(a != a, a, max(a, b)); }
};

struct Min {
  using Total = PlainTotal<Min>;
  static PYDL_INLINE Vec identity() { return Vec(kInfinity); }
  static PYDL_INLINE Vec merge(Vec a, Vec b) { return select(a != a, a, min(a, b)); }
};

// A sum of squares that overflowed or came close to vanishing is taken again, of values scaled by this.
PYDL_INLINE Vec norm_scale(Vec squares) {
  const double up = kSingle ? 0x1p90 : 0x1p600;
  const Vec small(kSingle ? 0x1p-80 : 0x1p-800);
  return select(squares < small, Vec(up), select(squares == Vec(kInfinity), Vec(1 / up), Vec(1)));
}

constexpr int64_t kPanel = 128 * kLanes;  // columns whose totals stay in the L1 cache

// Lanes of x [outer, length, width] that lie `x_pitch` apart, with `inner` elements from one row to the next.
struct Block {
  const real* x;
  real* out;
  int64_t outer, length, width;
  int64_t x_pitch, out_pitch, inner;
  real divisor;
};

template <class Fold, bool kNorm>
void reduce_rows(const Block& block) {
  const auto [first, out, outer, length, width, x_pitch, out_pitch, inner, divisor] = block;
  for (int64_t o = 0; o < outer; ++o) {
    const real* x = first + o * x_pitch;
    Vec result, scale(1);
    for (bool again = kNorm;; again = false) {
      result = fold_row<Fold>(length, [&](int64_t i, int64_t n) PYDL_LAMBDA {
        const Vec v = Vec::load(x + i, n);
        return kNorm ? (v * scale) * (v * scale) : v;
      });
      if (!again || (scale = norm_scale(result))[0] == 1) break;
    }
    out[o * out_pitch] = (kNorm ? sqrt(result) / scale : result)[0] / divisor;
  }
}

template <class Fold, bool kNorm>
void reduce_columns(const Block& block) {
  const int64_t width = block.width, inner = block.inner, vectors = ceil_div(width, kLanes);
  typename Fold::Total totals[kPanel / kLanes];
  Vec scales[kNorm ? kPanel / kLanes : 1];
  for (int64_t o = 0; o < block.outer; ++o) {
    const real* x = block.x + o * block.x_pitch;
    for (int64_t v = 0; kNorm && v < vectors; ++v) scales[v] = Vec(1);
    for (bool again = kNorm;; again = false) {
      for (int64_t v = 0; v < vectors; ++v) totals[v] = Fold::Total::empty();
      fold_columns<Fold, 1>(totals, 0, block.length, width, [&](int64_t row, int64_t column, int64_t n) PYDL_LAMBDA {
        const Vec v = Vec::load(x + row * inner + column, n), scaled = kNorm ? v * scales[column / kLanes] : v;
        return Terms<1>{kNorm ? scaled * scaled : v};
      });
      bool rescaled = false;
      for (int64_t v = 0; again && v < vectors; ++v) {
        scales[v] = norm_scale(totals[v].value());
        rescaled |= any((scales[v] != Vec(1)) & Mask::first(lesser(kLanes, width - v * kLanes)));
      }
      if (!rescaled) break;
    }
    for_vectors(width, [&](int64_t column, int64_t n) PYDL_LAMBDA {
      const Vec total = totals[column / kLanes].value(), result = kNorm ? sqrt(total) / scales[column / kLanes] : total;
      (result / Vec(block.divisor)).store(block.out + o * block.out_pitch + column, n);
    });
  }
}

template <class Fold, bool kNorm = false>
void reduce_block(const Block& block) {
  block.inner == 1 ? reduce_rows<Fold, kNorm>(block) : reduce_columns<Fold, kNorm>(block);
}

// out [outer, pieces, inner] = the results of equal pieces of each lane.
void reduce_pieces(const Reduce& reduce, int64_t pieces, Nanoseconds cost) {
  constexpr void (*kFunctions[])(const Block&) = {reduce_block<Sum>, reduce_block<Product>, reduce_block<Max>,
                                                  reduce_block<Min>, reduce_block<Sum, true>};
  const int64_t outer = reduce.lanes.outer, length = reduce.lanes.length, inner = reduce.lanes.inner;
  const int64_t panels = ceil_div(inner, kPanel), panel = round_up(ceil_div(inner, panels), kLanes);
  const int64_t per_outer = pieces * panels;
  parallel_ranges(outer * per_outer, 1, cost, [&](int64_t begin, int64_t end) {
    const int64_t together = per_outer == 1 ? end - begin : 1;
    for (int64_t task = begin; task < end; task += together) {
      const int64_t o = task / per_outer, piece = task % per_outer / panels, column = task % panels * panel;
      const int64_t first = length * piece / pieces, last = length * (piece + 1) / pieces;
      kFunctions[static_cast<int>(reduce.op)](
          {static_cast<const real*>(reduce.x) + (o * length + first) * inner + column,
           static_cast<real*>(reduce.out) + (o * pieces + piece) * inner + column, together, last - first,
           lesser(panel, inner - column), length * inner, inner, inner, static_cast<real>(reduce.divisor)});
    }
  });
}

Nanoseconds cost_of(const Lanes& lanes) {
  const int64_t vectors =
      lanes.inner == 1 ? ceil_div(lanes.length, kLanes) + 3 : (lanes.length + 3) * ceil_div(lanes.inner, kLanes);
  return static_cast<double>(lanes.outer * vectors) * (0.3 + 0.02 * kLanes);
}

}  // namespace

template <>
void Backend::run(const Context& context, const Reduce& reduce) {
  constexpr int64_t kShortestPiece = 32, kLongestPiece = 1 << 20;
  const auto [outer, length, inner] = reduce.lanes;
  const Nanoseconds cost = cost_of(reduce.lanes);
  const int64_t tasks = outer * ceil_div(inner, kPanel);
  int64_t pieces = ceil_div(length, kLongestPiece);
  if (length >= 2 * kShortestPiece) {
    const int64_t wanted = parts_for(tasks * length, cost);
    if (wanted > 1 && tasks < 4 * wanted && tasks % wanted)
      pieces = greater(pieces, lesser(round_up(ceil_div(wanted, tasks), threads_for(cost)), length / kShortestPiece));
  }
  if (pieces == 1) return reduce_pieces(reduce, 1, cost);

  const Scratch partial(context, outer * pieces * inner * sizeof(real));
  reduce_pieces({reduce.op, reduce.x, partial.as<real>(), reduce.lanes, 1}, pieces, cost);
  const Lanes rest{outer, pieces, inner};
  reduce_pieces({reduce.op, partial.as<real>(), reduce.out, rest, reduce.divisor}, 1, cost_of(rest));
}

}  // namespace pydl::cpu::PYDL_COPY
