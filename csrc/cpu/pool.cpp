// Pooling, with vectors along the channels. A single channel goes to pool_planes.cpp.
#include "kernels/pool.h"

#include "cpu/pool_planes.h"
#include "cpu/simd/words.h"
#include "cpu/walk.h"
#include "kernels/window.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

using formula::pool_taps;
using formula::Taps;

// The positions begin, begin + dilation, ... of one axis.
struct Run {
  int64_t begin, count;
};

// For each position of one axis of the result, the run of positions that it is computed from.
class Runs {
 public:
  // The pixels of each window, or with `reverse` the windows of each pixel (for dilation 1).
  Runs(const Context& context, const Window& window, bool adaptive, bool reverse)
      : size(reverse ? window.input : window.output), scratch_(context, size * sizeof(Run)) {
    Run* runs = scratch_.as<Run>();
    for (int64_t i = 0; reverse && i < size; ++i) runs[i] = {0, 0};
    for (int64_t out = 0; out < window.output; ++out) {
      const Taps taps = pool_taps(window, adaptive, out);
      if (!reverse) runs[out] = {taps.begin, ceil_div(taps.end - taps.begin, window.dilation)};
      for (int64_t i = taps.begin; reverse && i < taps.end; ++i)
        if (runs[i].count++ == 0) runs[i].begin = out;
    }
    for (int64_t i = 0; i < size; ++i) taps += runs[i].count;
  }

  const Run* data() const { return scratch_.as<Run>(); }

  const int64_t size;
  int64_t taps = 0;  // in all the runs

 private:
  Scratch scratch_;
};

// Calls pixel(image, at, top, left, height, width) for each pixel of the result, where `at` numbers them all.
// The sizes of common windows arrive as constants, so that their loops unroll.
template <class Pixel>
PYDL_INLINE void for_pixels(const PoolShape& shape, const Runs& rows, const Runs& columns, const Pixel& shared) {
  const double taps = static_cast<double>(rows.taps) * static_cast<double>(columns.taps);
  const double per_vector = 0.5 * taps + static_cast<double>(rows.size * columns.size);
  const Nanoseconds cost = per_vector * static_cast<double>(shape.batch * ceil_div(shape.channels, kLanes));
  parallel_ranges(shape.batch * rows.size, 1, cost, [&](int64_t begin, int64_t end) {
    const Pixel pixel = shared;
    const Run *first = columns.data(), *last = first + columns.size;
    for (int64_t line = begin, at = begin * columns.size; line < end; ++line) {
      const int64_t image = line / rows.size;
      const int64_t top = rows.data()[line % rows.size].begin, height = rows.data()[line % rows.size].count;
      for (const Run* run = first; run != last;) {
        const auto squares = [&](int64_t side) PYDL_LAMBDA {
          for (; run != last && run->count == side; ++run) pixel(image, at++, top, run->begin, side, side);
        };
        if (height != run->count || height < 1 || height > 3)
          pixel(image, at++, top, run->begin, height, run->count), ++run;
        else if (height == 1)
          squares(1);
        else if (height == 2)
          squares(2);
        else
          squares(3);
      }
    }
  });
}

struct Best {
  Vec value;
  Words tap;  // in pixels from the window's corner
};

// The first largest of load(tap) over a window whose taps are `down` and `right` pixels apart.
template <class Load>
PYDL_INLINE Best best_of(int64_t height, int64_t width, int64_t down, int64_t right, const Load& load) {
  Best best;
  Vec sum;
  const auto search = [&](const auto& step) PYDL_LAMBDA {
    best = {sum = load(0), Words::filled(0)};
    for (int64_t i = 0; i < height; ++i)
      for (int64_t j = i == 0; j < width; ++j) {
        const int64_t tap = i * down + j * right;
        best.tap = select(step(load(tap)), Words::filled(tap), best.tap);
      }
  };
  // The quick search overlooks NaN, but its sum tells whether there can be one.
  search([&](Vec value) PYDL_LAMBDA {
    const Mask wins = value > best.value;
    best.value = max(value, best.value);
    sum += value;
    return wins;
  });
  if (any(sum != sum)) [[unlikely]]
    search([&](Vec value) PYDL_LAMBDA {
      const Mask wins = (value > best.value) | (value != value);
      best.value = select(wins, value, best.value);
      return wins;
    });
  return best;
}

template <bool kWhere>
void max_pool_channels(const MaxPool& pool, const Runs& rows, const Runs& columns) {
  const PoolShape& shape = pool.shape;
  const int64_t channels = shape.channels, pitch = shape.columns.input, pixels = shape.rows.input * pitch;
  const int64_t down = shape.rows.dilation * pitch, right = shape.columns.dilation;
  const real* x = static_cast<const real*>(pool.x);
  real* y = static_cast<real*>(pool.y);
  int32_t* where = pool.where;
  for_pixels(shape, rows, columns,
             [=](int64_t image, int64_t at, int64_t top, int64_t left, int64_t height, int64_t width) PYDL_LAMBDA {
               const int64_t corner = top * pitch + left;
               const real* window = x + (image * pixels + corner) * channels;
               for_vectors(channels, [&](int64_t c, int64_t n) PYDL_LAMBDA {
                 const Best best = best_of(height, width, down, right, [&](int64_t tap) PYDL_LAMBDA {
                   return Vec::load(window + tap * channels + c, n);
                 });
                 best.value.store(y + at * channels + c, n);
                 if constexpr (kWhere) (best.tap + Words::filled(corner)).store(where + at * channels + c, n);
               });
             });
}

}  // namespace

template <>
void Backend::run(const Context& context, const MaxPool& pool) {
  const PoolShape& shape = pool.shape;
  if (shape.channels == 1) return pool_planes(context, pool);
  const Runs rows(context, shape.rows, shape.adaptive, false), columns(context, shape.columns, shape.adaptive, false);
  (pool.where ? max_pool_channels<true> : max_pool_channels<false>)(pool, rows, columns);
}

// A scatter costs the same whatever the window. Rows are cleared just before their first use, while they fit the cache.
template <>
void Backend::run(const Context&, const MaxPoolBackward& pool) {
  const PoolShape& shape = pool.shape;
  const bool volumes = shape.layers.input * shape.layers.output > 1;  // whose layers count as rows here
  const Window rows = volumes ? shape.layers : shape.rows;
  const int64_t channels = shape.channels, line_in = (volumes ? shape.rows.input : channels) * shape.columns.input;
  const int64_t line_out = (volumes ? shape.rows.output : channels) * shape.columns.output;
  const int64_t image_in = rows.input * line_in, image_out = rows.output * line_out;
  const int64_t band = ceil_div(1024, line_out);  // rows of dy at a time
  const Nanoseconds cost = static_cast<double>(shape.batch) * (0.05 * image_in + 0.5 * image_out);
  parallel_ranges(shape.batch, 1, cost, [&](int64_t begin, int64_t end) {
    for (int64_t image = begin; image < end; ++image) {
      real* dx = static_cast<real*>(pool.dx) + image * image_in;
      const real* dy = static_cast<const real*>(pool.dy) + image * image_out;
      const int32_t* where = pool.where + image * image_out;
      for (int64_t row = 0, cleared = 0; row < rows.output; row += band) {
        const int64_t next = lesser(row + band, rows.output), count = (next - row) * line_out;
        const int64_t reach = next < rows.output ? pool_taps(rows, shape.adaptive, next - 1).end : rows.input;
        __builtin_memset(dx + cleared * line_in, 0, (reach - cleared) * line_in * sizeof(real));
        cleared = reach;
        if (channels == 1) {
#pragma GCC unroll 4
          for (int64_t i = 0; i < count; ++i) dx[where[i]] += dy[i];
        } else {
          for (int64_t i = 0; i < count; i += channels)
#pragma GCC unroll 4
            for (int64_t c = 0; c < channels; ++c) dx[where[i + c] * channels + c] += dy[i + c];
        }
        dy += count, where += count;
      }
    }
  });
}

// Both directions are a sum over a rectangle: of the window's pixels, or of the windows that hold the pixel.
template <>
void Backend::run(const Context& context, const AvgPool& pool) {
  const PoolShape& shape = pool.shape;
  if (shape.channels == 1) return pool_planes(context, pool);
  const Runs rows(context, shape.rows, shape.adaptive, pool.backward);
  const Runs columns(context, shape.columns, shape.adaptive, pool.backward);
  const int64_t windows = shape.rows.output * shape.columns.output;
  const Scratch scratch(context, windows * sizeof(real));
  real* factors = scratch.as<real>();  // each window's divisor, or for backward its reciprocal
  for (int64_t i = 0, at = 0; i < shape.rows.output; ++i) {
    const Taps taps = pool_taps(shape.rows, shape.adaptive, i);
    for (int64_t j = 0; j < shape.columns.output; ++j, ++at) {
      factors[at] = static_cast<real>(formula::pool_divisor(pool, taps, pool_taps(shape.columns, shape.adaptive, j)));
      if (pool.backward) factors[at] = 1 / factors[at];
    }
  }

  const auto sum_rectangles = [&]<bool kBackward>() {
    const int64_t channels = shape.channels, pitch = kBackward ? shape.columns.output : shape.columns.input;
    const int64_t pixels = kBackward ? windows : shape.rows.input * pitch;
    const real* from = static_cast<const real*>(pool.from);
    real* to = static_cast<real*>(pool.to);
    for_pixels(shape, rows, columns,
               [=](int64_t image, int64_t at, int64_t top, int64_t left, int64_t height, int64_t width) PYDL_LAMBDA {
                 const int64_t corner = top * pitch + left;
                 const real* rectangle = from + (image * pixels + corner) * channels;
                 for_vectors(channels, [&](int64_t c, int64_t n) PYDL_LAMBDA {
                   Vec sum(0);
                   for (int64_t i = 0; i < height; ++i) {
                     Vec line(-0.0);  // row by row, a large window rounds less
                     for (int64_t tap = i * pitch; tap < i * pitch + width; ++tap) {
                       const Vec value = Vec::load(rectangle + tap * channels + c, n);
                       line += kBackward ? value * Vec(factors[corner + tap]) : value;
                     }
                     sum += line;
                   }
                   (kBackward ? sum : sum / Vec(factors[at - image * windows])).store(to + at * channels + c, n);
                 });
               });
  };
  pool.backward ? sum_rectangles.operator()<true>() : sum_rectangles.operator()<false>();
}

}  // namespace pydl::cpu::PYDL_COPY
