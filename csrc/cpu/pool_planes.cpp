// Vectors run along the rows. Windows that are one or two pixels apart share a vector, a lane each. Any other window is
// taken alone, and if it is wide, a vector of its row at a time.
#include "cpu/pool_planes.h"

#include "cpu/simd/math.h"
#include "cpu/simd/words.h"
#include "cpu/walk.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

constexpr int64_t kWide = 4;        // narrower windows are quicker without vectors
constexpr int64_t kMostLines = 32;  // at a time, so that the windows at their ends are still in the cache
// The rows of a window are streams that stop too often for the processor to follow, so they are fetched this far ahead.
constexpr int64_t kAhead = 8192 / sizeof(real);

// A window, or the first of several neighbours.
struct Place {
  const real* x;   // at its corner
  int64_t corner;  // within its plane
  int64_t at;      // in the result
  real divisor;
};

// p[0], p[kStride], ..., in an order of the lanes that in_order undoes. At stride 2 that takes only a blend.
template <int kStride>
PYDL_INLINE Vec load_every(const real* p) {
  // Volatile, or the compiler repeats for each use a load that straddles two cache lines.
  if constexpr (kStride == 1) return Native(*reinterpret_cast<const volatile UnalignedNative*>(p));
  return shuffle<picks::Alternate>(Vec::load(p), Vec::load(p + kLanes - 1));
}

template <int kStride>
PYDL_INLINE Vec in_order(Vec v) {
  return kStride == 1 ? v : shuffle<picks::EvenThenOdd<0>>(v, v);
}

template <int kStride>
PYDL_INLINE Words in_order(Words words) {
  if constexpr (kSingle) {  // two lanes are in order as they are
    Vec same;
    __builtin_memcpy(&same, &words, sizeof words);
    same = in_order<kStride>(same);
    __builtin_memcpy(&words, &same, sizeof words);
  }
  return words;
}

// The tap of a window's last NaN, or else of its first largest value.
PYDL_INLINE int64_t winner(const real* x, const Box& box) {
  real best = x[0];
  int64_t where = 0, nan = -1;
  box.for_rows([&](int64_t tap) PYDL_LAMBDA {
#pragma GCC unroll 2
    for (int64_t column = 0; column < box.width; ++column, tap += box.right) {
      const real value = x[tap];
      where += (tap - where) & -int64_t{value > best};  // a branch could not be predicted
      best = value > best ? value : best;
      if (value != value) [[unlikely]]
        nan = tap;
    }
  });
  return nan < 0 ? where : nan;
}

__attribute__((noinline, cold)) int64_t winner_with_nan(const real* x, Box box) { return winner(x, box); }

// The vector searches overlook NaN, but their sums tell whether there can be one.
template <bool kWhere>
struct Largest {
  real* y;
  int32_t* where;

  PYDL_INLINE void put(const Place& place, int64_t tap) const {
    y[place.at] = place.x[tap];
    if constexpr (kWhere) where[place.at] = static_cast<int32_t>(place.corner + tap);
  }

  PYDL_INLINE void one(const Place& place, const Box& box) const {
    constexpr int64_t kExact = 1 << 23;  // offsets are compared as real numbers
    if (box.width < kWide || box.right > 1 || box.last_tap() >= kExact) return put(place, winner(place.x, box));
    Vec best(-kInfinity), sum(0);
    Words taps = Words::filled(0);
    box.for_wide_rows([&](int64_t row, int64_t width) PYDL_LAMBDA {
      for_vectors(width, [&](int64_t i, int64_t n) PYDL_LAMBDA {
        Vec value = Vec::load(place.x + row + i, n);
        sum += value;
        if (n < kLanes) value = select(Mask::first(n), value, Vec(-kInfinity));
        taps = select(value > best, Words::filled(row + i), taps);
        best = max(value, best);
      });
    });
    if (any(sum != sum)) [[unlikely]]
      return put(place, winner_with_nan(place.x, box));
    const Vec peak = across(best, [](Vec a, Vec b) PYDL_LAMBDA { return max(a, b); });
    y[place.at] = peak[0];
    if constexpr (!kWhere) return;
    const Vec offsets = select(best == peak, (taps + Words::counting_from(0)).to_real(), Vec(kExact));
    put(place, static_cast<int64_t>(across(offsets, [](Vec a, Vec b) PYDL_LAMBDA { return min(a, b); })[0]));
  }

  template <int kStride>
  PYDL_INLINE void neighbours(const Place& place, const Box& box, int64_t n) const {
    struct Search {
      Vec best, sum;
      Words taps;

      PYDL_INLINE void meet(const Search& later) {
        taps = select(later.best > best, later.taps, taps);
        best = max(later.best, best), sum += later.sum;
      }
    };
    // Rows are searched apart, so that they need not wait for each other.
    const auto in_row = [&](int64_t row) PYDL_LAMBDA {
      const auto at = [&](int64_t tap) PYDL_LAMBDA {
        const Vec value = load_every<kStride>(place.x + tap);
        return Search{value, value, Words::filled(tap)};
      };
      Search search = at(row);
      for (int64_t column = 1; column < box.width; ++column) search.meet(at(row + column * box.right));
      return search;
    };
    Search search = in_row(0);
    box.for_rows<true>([&](int64_t row) PYDL_LAMBDA { search.meet(in_row(row)); });
    const auto [best, sum, taps] = search;
    // A masked store is slower, even of all lanes.
    n == kLanes ? in_order<kStride>(best).store(y + place.at) : in_order<kStride>(best).store(y + place.at, n);
    const Words corners{Words::counting_from(0).raw * kStride + static_cast<uint32_t>(place.corner)};
    if constexpr (kWhere) (in_order<kStride>(taps) + corners).store(where + place.at, n);
    if (any(sum != sum)) [[unlikely]]
#pragma GCC unroll 1
      for (int64_t i = 0; i < n; ++i) {
        const Place own{place.x + i * kStride, place.corner + i * kStride, place.at + i, 1};
        put(own, winner_with_nan(own.x, box));
      }
  }
};

struct Mean {
  real* y;

  PYDL_INLINE void one(const Place& place, const Box& box) const {
    Vec sums(0);
    real sum = 0;
    if (box.width < kWide) {
      box.for_rows([&](int64_t row) PYDL_LAMBDA {
        const real* x = place.x + row;
        sum += box.width == 1 ? x[0] : box.width == 2 ? x[0] + x[1] : x[0] + x[1] + x[2];
      });
    } else {
      box.for_wide_rows([&](int64_t row, int64_t width) PYDL_LAMBDA {
        Vec line(-0.0);  // row by row, a large window rounds less
        for_vectors(width, [&](int64_t i, int64_t n) PYDL_LAMBDA { line += Vec::load(place.x + row + i, n); });
        sums += line;
      });
      sum = reduce_sum(sums);
    }
    y[place.at] = sum / place.divisor;
  }

  template <int kStride>
  PYDL_INLINE void neighbours(const Place& place, const Box& box, int64_t n) const {
    Vec sum(-0.0);
    box.for_rows([&](int64_t row) PYDL_LAMBDA {
      Vec line(-0.0);
      for (int64_t column = 0; column < box.width; ++column) line += load_every<kStride>(place.x + row + column);
      sum += line;
    });
    in_order<kStride>(sum / Vec(place.divisor)).store(y + place.at, n);
  }
};

// Rows of the result whose windows have one height, and lie equally far apart.
struct Lines {
  Place first;  // at column 0
  Box box;      // without a width
  int64_t count, x_step, corner_step, at_step;

  PYDL_INLINE Place place(int64_t line, int64_t column, int64_t output, real divisor) const {
    return {first.x + line * x_step + column, first.corner + line * corner_step + column,
            first.at + line * at_step + output, first.divisor * divisor};
  }
};

// Pools the `count` windows of `spans`, the first of which is column `output` of the result.
template <class Reducer>
__attribute__((noinline)) void pool_alone(const Reducer reducer, const Lines& lines, int64_t output, const Span* spans,
                                          int64_t count) {
  const Box& box = lines.box;
  // What padding leaves of a window of three at either end of the rows is common enough to unroll.
  if (count == 1 && spans->count == 2 && box.layers == 1 && (box.height == 1 || box.height == 3)) {
    const auto sized = [&, own = lines, span = *spans](int64_t height) PYDL_LAMBDA {
      for (int64_t line = 0; line < own.count; ++line)
        reducer.one(own.place(line, span.begin, output, span.divisor), {1, height, 2, 0, own.box.down, own.box.right});
    };
    return box.height == 1 ? sized(1) : sized(3);
  }
  for (int64_t line = 0; line < lines.count; ++line)
    for (int64_t i = 0; i < count; ++i)
      reducer.one(lines.place(line, spans[i].begin, output + i, spans[i].divisor),
                  {box.layers, box.height, spans[i].count, box.deep, box.down, box.right});
}

// The same for `count` neighbours, the first of which has the taps of `span`. It reads whole vectors: from the first
// window's last tap on, kStride times the larger of `count` and kLanes elements.
template <int kStride, class Reducer>
__attribute__((noinline)) void pool_neighbours(const Reducer reducer, const Lines& lines, int64_t output,
                                               const Span& span, int64_t count) {
  const Box& box = lines.box;
  const auto sized = [&](int64_t layers, int64_t height, int64_t width, int64_t right) PYDL_LAMBDA {
    const Box own{layers, height, width, box.deep, box.down, right};
    const int64_t n = lesser(count, kLanes), x_step = lines.x_step, corner_step = lines.corner_step,
                  at_step = lines.at_step;
    Place row = lines.place(0, span.begin, output, span.divisor);
    for (int64_t left = lines.count; left > 0; --left, row.x += x_step, row.corner += corner_step, row.at += at_step)
#pragma GCC unroll 1
      for (int64_t next = 0; next < count; next += kLanes) {
        for (int ahead = 0; height > 1 && ahead < kStride * kStride * kLanes; ahead += kLine)
          __builtin_prefetch(row.x + kAhead + next * kStride * kStride + ahead, 0, 2);
        // The last vector overlaps the one before it, which is cheaper than masking.
        const int64_t i = lesser(next, count - n);
        reducer.template neighbours<kStride>({row.x + i * kStride, row.corner + i * kStride, row.at + i, row.divisor},
                                             own, n);
      }
  };
  // The sizes of common windows become constants, so that their loops unroll.
  const auto is = [&](int64_t layers, int64_t height, int64_t width) PYDL_LAMBDA {
    return kSingle && span.count == width && box.height == height && box.layers == layers && box.right == 1;
  };
  if (is(1, 2, 2)) return sized(1, 2, 2, 1);
  if (is(1, 3, 3)) return sized(1, 3, 3, 1);
  if (is(1, 1, 3)) return sized(1, 1, 3, 1);
  if (kStride == 2 && is(1, 1, 2)) return sized(1, 1, 2, 1);
  if (kStride == 2 && is(2, 2, 2)) return sized(2, 2, 2, 1);
  sized(box.layers, box.height, span.count, box.right);
}

bool shares_vectors(const PoolShape& shape) {
  return !shape.adaptive && shape.columns.stride <= 2 && shape.columns.output > 1;
}

// About how many taps a window has on one axis.
double extent(const Window& window, bool adaptive) {
  return static_cast<double>(adaptive ? window.input / window.output + 1 : window.kernel);
}

// Pools the rows [begin, end) of the result, which are numbered through all its planes.
template <class Reducer>
void pool_lines(const PoolShape& shape, const Spans& spans, const real* from, const Reducer reducer, int64_t begin,
                int64_t end) {
  const Window across = shape.columns;
  const int64_t pitch = across.input, area = shape.rows.input * pitch, volume = shape.layers.input * area;
  const int64_t rows = shape.rows.output, layers = shape.layers.output, shared = spans.last - spans.first;
  const int64_t whole_rows = shape.adaptive ? 0 : whole_windows(shape.rows);
  const Span leftmost{across.position(spans.first, 0), across.kernel, spans.shared_divisor};
  const real* readable = from + shape.batch * volume;
  const int64_t reach = leftmost.begin + across.span() - 1 + greater(shared, kLanes) * across.stride;
  const bool by_planes = rows * layers == 1;  // then the lines are those of successive planes
  Lines lines{{},
              {0, 0, 1, shape.layers.dilation * area, shape.rows.dilation * pitch, across.dilation},
              0,
              by_planes ? volume : shape.rows.stride * pitch,
              by_planes ? 0 : shape.rows.stride * pitch,
              across.output};
  int64_t row = begin % rows, layer = begin / rows % layers, plane = begin / rows / layers;
  for (; begin < end; begin += lines.count) {
    const Span &front = spans.layers[layer], &top = spans.rows[row];
    const int64_t corner = front.begin * area + top.begin * pitch;
    lines.first = {from + plane * volume + corner, corner, begin * across.output, front.divisor * top.divisor};
    lines.box.layers = front.count, lines.box.height = top.count;
    const int64_t alike = by_planes ? kMostLines : top.count == shape.rows.kernel ? whole_rows - row : 1;
    lines.count = greater(1, lesser(lesser(alike, kMostLines), end - begin));
    // The last few windows of the input go alone, since a vector would reach past its end.
    const int64_t room = readable - lines.first.x - lines.box.last_tap() - reach;
    if (shared && (lines.count - 1) * lines.x_step > room) lines.count = greater(room, 0) / lines.x_step + 1;
    const int64_t count = room >= 0 ? shared : shared + room >= kLanes ? shared + room : 0;

    if (count)
      (across.stride == 1 ? pool_neighbours<1, Reducer> : pool_neighbours<2, Reducer>)(reducer, lines, spans.first,
                                                                                       leftmost, count);
    for (int64_t i = count; i < shared; ++i) {
      const Span span{leftmost.begin + i * across.stride, leftmost.count, leftmost.divisor};
      pool_alone(reducer, lines, spans.first + i, &span, 1);
    }
    if (spans.first) pool_alone(reducer, lines, 0, spans.columns, spans.first);
    if (spans.last < across.output)
      pool_alone(reducer, lines, spans.last, spans.columns + spans.first, across.output - spans.last);

    if (by_planes) {
      plane += lines.count;
    } else if ((row += lines.count) == rows) {
      row = 0;
      if (++layer == layers) layer = 0, ++plane;
    }
  }
}

template <class Reducer>
void pool_forward(const PoolShape& shape, const Spans& spans, const void* x, const Reducer& reducer) {
  const int64_t lines = shape.batch * shape.layers.output * shape.rows.output, shared = spans.last - spans.first;
  const double rows = extent(shape.layers, shape.adaptive) * extent(shape.rows, shape.adaptive);
  const double width = extent(shape.columns, shape.adaptive);
  const Nanoseconds per_line = 3 + static_cast<double>(ceil_div(shared, kLanes)) * (1 + 0.7 * rows * width) +
                               static_cast<double>(shape.columns.output - shared) * (4 + rows * (1 + width / kLanes));
  parallel_ranges(lines, 1, per_line * static_cast<double>(lines), [&](int64_t begin, int64_t end) {
    pool_lines(shape, spans, static_cast<const real*>(x), reducer, begin, end);
  });
}

}  // namespace

void pool_planes(const Context& context, const MaxPool& pool) {
  const Spans spans(context, pool.shape, shares_vectors(pool.shape), false, 0);
  real* y = static_cast<real*>(pool.y);
  if (pool.where) return pool_forward(pool.shape, spans, pool.x, Largest<true>{y, pool.where});
  pool_forward(pool.shape, spans, pool.x, Largest<false>{y, nullptr});
}

void pool_planes(const Context& context, const AvgPool& pool) {
  if (pool.backward) return spread_means(context, pool);
  const Spans spans(context, pool.shape, shares_vectors(pool.shape), pool.count_padding, pool.divisor);
  pool_forward(pool.shape, spans, pool.from, Mean{static_cast<real*>(pool.to)});
}

}  // namespace pydl::cpu::PYDL_COPY
