// Pooling, with vectors along the channels; max pooling of a single channel has them along the rows.
#include "kernels/pool.h"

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

// p[0], p[kStride], ... in the first n lanes. It reads nothing past the last of them.
template <int kStride>
PYDL_INLINE Vec load_every(const real* p, int64_t n) {
  if constexpr (kStride == 1) return Vec::load(p, n);
  return even_then_odd(Vec::load(p, lesser(2 * n - 1, kLanes)), Vec::load(p + kLanes - 1, greater(2 * n - kLanes, 0)));
}

// One channel. Neighbouring windows share a vector, except those that the edges of the image cut short.
template <int kStride>
void max_pool_planes(const MaxPool& pool, const Runs& rows, const Runs& columns) {
  const Window& across = pool.shape.columns;
  const Run* runs = columns.data();
  int64_t first = 0, last = columns.size;
  while (first < last && runs[first].count < across.kernel) ++first;
  while (first < last && runs[last - 1].count < across.kernel) --last;
  const int64_t vectors = ceil_div(last - first, kLanes) + columns.size - (last - first);
  const Nanoseconds per_plane =
      static_cast<double>(vectors) * static_cast<double>(rows.taps * across.kernel + rows.size);

  parallel_ranges(pool.shape.batch * rows.size, 1, per_plane * pool.shape.batch, [&](int64_t begin, int64_t end) {
    const int64_t pitch = across.input, pixels = pool.shape.rows.input * pitch, outputs = columns.size;
    const int64_t down = pool.shape.rows.dilation * pitch, right = across.dilation, kernel = across.kernel;
    const Words lanes{Words::counting_from(0).raw * kStride};
    const real* x = static_cast<const real*>(pool.x) + begin / rows.size * pixels;
    real* y = static_cast<real*>(pool.y);
    int32_t* where = pool.where;
    for (int64_t line = begin, row = begin % rows.size; line < end; ++line) {
      const Run vertical = rows.data()[row];
      const auto windows = [&](int64_t column, int64_t n, int64_t height, int64_t width) PYDL_LAMBDA {
        const int64_t corner = vertical.begin * pitch + runs[column].begin, at = line * outputs + column;
        const Best best = best_of(height, width, down, right,
                                  [&](int64_t tap) PYDL_LAMBDA { return load_every<kStride>(x + corner + tap, n); });
        best.value.store(y + at, n);
        if (where) (best.tap + lanes + Words::filled(corner)).store(where + at, n);
      };
      const auto whole = [&](int64_t height, int64_t width) PYDL_LAMBDA {
        const int64_t count = last - first;
        if (count > 0 && count < kLanes) return windows(first, count, height, width);
        // The last vector overlaps the one before it, which is cheaper than masking.
        for (int64_t i = first; i < last; i += kLanes) windows(lesser(i, last - kLanes), kLanes, height, width);
      };
      for (int64_t column = 0; column < first; ++column) windows(column, 1, vertical.count, runs[column].count);
      if (kernel == 2 && vertical.count == 2)
        whole(2, 2);
      else if (kernel == 3 && vertical.count == 3)
        whole(3, 3);
      else if (kernel == 2 && vertical.count == 1)
        whole(1, 2);
      else if (kernel == 3 && vertical.count == 1)
        whole(1, 3);
      else
        whole(vertical.count, kernel);
      for (int64_t column = last; column < outputs; ++column) windows(column, 1, vertical.count, runs[column].count);
      if (++row == rows.size) row = 0, x += pixels;
    }
  });
}

}  // namespace

template <>
void Backend::run(const Context& context, const MaxPool& pool) {
  const PoolShape& shape = pool.shape;
  const Runs rows(context, shape.rows, shape.adaptive, false), columns(context, shape.columns, shape.adaptive, false);
  if (shape.channels == 1 && !shape.adaptive && shape.columns.stride <= 2)
    return (shape.columns.stride == 1 ? max_pool_planes<1> : max_pool_planes<2>)(pool, rows, columns);
  (pool.where ? max_pool_channels<true> : max_pool_channels<false>)(pool, rows, columns);
}

// A scatter costs the same whatever the window. Rows are cleared just before their first use, while they fit the cache.
template <>
void Backend::run(const Context&, const MaxPoolBackward& pool) {
  const PoolShape& shape = pool.shape;
  const int64_t channels = shape.channels, line_in = shape.columns.input * channels;
  const int64_t line_out = shape.columns.output * channels;
  const int64_t image_in = shape.rows.input * line_in, image_out = shape.rows.output * line_out;
  const int64_t band = ceil_div(1024, line_out);  // rows of dy at a time
  const Nanoseconds cost = static_cast<double>(shape.batch) * (0.05 * image_in + 0.5 * image_out);
  parallel_ranges(shape.batch, 1, cost, [&](int64_t begin, int64_t end) {
    for (int64_t image = begin; image < end; ++image) {
      real* dx = static_cast<real*>(pool.dx) + image * image_in;
      const real* dy = static_cast<const real*>(pool.dy) + image * image_out;
      const int32_t* where = pool.where + image * image_out;
      for (int64_t row = 0, cleared = 0; row < shape.rows.output; row += band) {
        const int64_t next = lesser(row + band, shape.rows.output), count = (next - row) * line_out;
        const int64_t reach =
            next < shape.rows.output ? pool_taps(shape.rows, shape.adaptive, next - 1).end : shape.rows.input;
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
