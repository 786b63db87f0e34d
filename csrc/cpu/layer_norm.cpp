// Layer, RMS and group normalisation. A row's passes depend on each other, so short rows go through each pass a few at
// a time, which lets their latencies overlap.
#include "cpu/column_sums.h"
#include "cpu/walk.h"
#include "kernels/norm.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

constexpr int64_t kPiece = 8192 / sizeof(real);  // stays in the first-level cache from one pass to the next

// Memory would idle during the passes that find their row in the cache, so those fetch what comes later.
PYDL_INLINE void fetch(const real* at, int64_t ahead = 2 * kPiece) { __builtin_prefetch(at + ahead, 0, 2); }

// Summing differences keeps a large mean exact. The median of three as their origin is no lone outlier.
PYDL_INLINE real mean_of(const real* x, int64_t count) {
  const Vec a(x[0]), b(x[count / 2]), c(x[count - 1]), origin = max(min(a, b), min(max(a, b), c));
  const Vec sum = fold_row<Sum>(count, [=](int64_t i, int64_t n) PYDL_LAMBDA { return Vec::load(x + i, n) - origin; });
  return origin[0] + sum[0] / static_cast<real>(count);
}

PYDL_INLINE real squares_about(const real* x, int64_t count, real mean) {
  return fold_row<Sum>(count, [=](int64_t i, int64_t n) PYDL_LAMBDA {
    fetch(x + i);
    const Vec centred = Vec::load(x + i, n) - Vec(mean);
    return centred * centred;
  })[0];
}

// Returns the sum of squares about the mean, which it merges from those of the row's pieces.
real long_row_moments(const real* x, int64_t columns, real& result) {
  double mean = 0, squares = 0;
  for (int64_t done = 0; done < columns; done += kPiece) {
    const int64_t count = lesser(kPiece, columns - done);
    const real own = mean_of(x + done, count);
    const double shift = own - mean, share = static_cast<double>(count) / static_cast<double>(done + count);
    squares += squares_about(x + done, count, own) + shift * shift * share * static_cast<double>(done);
    mean += shift * share;
  }
  result = static_cast<real>(mean);
  return static_cast<real>(squares);
}

void measure_rows(const LayerNorm& norm, int64_t begin, int64_t end) {
  const int64_t columns = norm.columns;
  const real *x = reals(norm.x), share = 1 / static_cast<real>(columns), eps = static_cast<real>(norm.eps);
  real *mean = reals(norm.mean), *rstd = reals(norm.rstd);
  if (norm.centred && columns > kPiece) {
    for (int64_t row = begin; row < end; ++row) rstd[row] = long_row_moments(x + row * columns, columns, mean[row]);
  } else {
    for (int64_t row = begin; row < end; ++row) mean[row] = norm.centred ? mean_of(x + row * columns, columns) : 0;
    for (int64_t row = begin; row < end; ++row) rstd[row] = squares_about(x + row * columns, columns, mean[row]);
  }
#pragma GCC unroll 1
  for (int64_t row = begin; row < end; ++row) rstd[row] = (Vec(1) / sqrt(Vec(rstd[row] * share + eps)))[0];
}

void write_rows(const LayerNorm& norm, int64_t begin, int64_t end) {
  const int64_t columns = norm.columns;
  const real *weight = reals(norm.weight), *bias = reals(norm.bias);
  for (int64_t row = begin; row < end; ++row) {
    const real* x = reals(norm.x) + row * columns;
    real* y = reals(norm.y) + row * columns;
    const Vec mean(reals(norm.mean)[row]), rstd(reals(norm.rstd)[row]);
    for_vectors(columns, [&](int64_t i, int64_t n) PYDL_LAMBDA {
      fetch(y + i);
      Vec value = (Vec::load(x + i, n) - mean) * rstd;
      if (weight) value *= Vec::load(weight + i, n);
      if (bias) value += Vec::load(bias + i, n);
      value.store(y + i, n);
    });
  }
}

void write_groups(const LayerNorm& norm, int64_t begin, int64_t end) {
  const int64_t plane = norm.plane, channels = norm.columns / plane;
  const real *x = reals(norm.x) + begin * norm.columns, *weight = reals(norm.weight), *bias = reals(norm.bias);
  real* y = reals(norm.y) + begin * norm.columns;
  for (int64_t row = begin; row < end; ++row) {
    const Vec mean(reals(norm.mean)[row]);
    const real rstd = reals(norm.rstd)[row];
    for (int64_t c = row % norm.groups * channels, last = c + channels; c < last; ++c, x += plane, y += plane) {
      const Vec scale(weight ? rstd * weight[c] : rstd), shift(bias ? bias[c] : 0);
      for_vectors(plane, [&](int64_t i, int64_t n) PYDL_LAMBDA {
        fetch(y + i);
        fma(Vec::load(x + i, n) - mean, scale, shift).store(y + i, n);
      });
    }
  }
}

// The input's gradient, for at most kRowsAtOnce rows.
void differentiate_rows(const LayerNormBackward& norm, int64_t begin, int64_t end) {
  const int64_t columns = norm.columns;
  const real *x = reals(norm.x), *dy = reals(norm.dy), *weight = reals(norm.weight);
  const real share = 1 / static_cast<real>(columns);
  real* dx = reals(norm.dx);
  const auto gradient = [=](int64_t row, int64_t i, int64_t n) PYDL_LAMBDA {
    const Vec plain = Vec::load(dy + row * columns + i, n);
    return weight ? plain * Vec::load(weight + i, n) : plain;
  };
  real levels[kRowsAtOnce], slopes[kRowsAtOnce];
  for (int64_t row = begin; row < end; ++row) {
    const Vec mean(reals(norm.mean)[row]), rstd(reals(norm.rstd)[row]);
    slopes[row - begin] = share * fold_row<Sum>(columns, [&](int64_t i, int64_t n) PYDL_LAMBDA {
                            return gradient(row, i, n) * ((Vec::load(x + row * columns + i, n) - mean) * rstd);
                          })[0];
    const auto term = [&](int64_t i, int64_t n) PYDL_LAMBDA { return gradient(row, i, n); };
    levels[row - begin] = norm.centred ? share * fold_row<Sum>(columns, term)[0] : 0;
  }
  for (int64_t row = begin; row < end; ++row) {
    const Vec mean(reals(norm.mean)[row]), rstd(reals(norm.rstd)[row]);
    const Vec level(levels[row - begin]), slope(slopes[row - begin]);
    for_vectors(columns, [&](int64_t i, int64_t n) PYDL_LAMBDA {
      const int64_t at = row * columns + i;
      fetch(dx + at);
      ((gradient(row, i, n) - level - (Vec::load(x + at, n) - mean) * rstd * slope) * rstd).store(dx + at, n);
    });
  }
}

// Also gives `sums` each channel's part of dbias and of dweight.
void differentiate_group(const LayerNormBackward& norm, int64_t row, real* sums) {
  const int64_t columns = norm.columns, plane = norm.plane, channels = columns / plane;
  const real *x = reals(norm.x) + row * columns, *dy = reals(norm.dy) + row * columns;
  const real* weight = norm.weight ? reals(norm.weight) + row % norm.groups * channels : nullptr;
  real* dx = reals(norm.dx) + row * columns;
  const Vec mean(reals(norm.mean)[row]);
  const real rstd = reals(norm.rstd)[row];
  double levels = 0, slopes = 0;
  for (int64_t c = 0, at = 0; c < channels; ++c, at += plane) {
    const real dot = rstd * fold_row<Sum>(plane, [&](int64_t i, int64_t n) PYDL_LAMBDA {
                       return Vec::load(dy + at + i, n) * (Vec::load(x + at + i, n) - mean);
                     })[0];
    const real sum =
        fold_row<Sum>(plane, [&](int64_t i, int64_t n) PYDL_LAMBDA { return Vec::load(dy + at + i, n); })[0];
    sums[2 * c] = sum, sums[2 * c + 1] = dot;
    const double factor = weight ? weight[c] : 1;
    levels += factor * sum, slopes += factor * dot;
  }
  const Vec level(levels / static_cast<double>(columns)), slope(slopes * rstd / static_cast<double>(columns));
  for (int64_t c = 0, at = 0; c < channels; ++c, at += plane) {
    const Vec factor(weight ? weight[c] : 1);
    for_vectors(plane, [&](int64_t i, int64_t n) PYDL_LAMBDA {
      fetch(dx + at + i);
      const Vec through_moments = fma(Vec::load(x + at + i, n) - mean, slope, level);
      ((Vec::load(dy + at + i, n) * factor - through_moments) * Vec(rstd)).store(dx + at + i, n);
    });
  }
}

void differentiate_groups(const Context& context, const LayerNormBackward& norm, Nanoseconds cost) {
  const int64_t per_row = norm.columns / norm.plane, channels = norm.groups * per_row, planes = norm.rows * per_row;
  const Scratch scratch(context, 2 * planes * sizeof(real));
  real* sums = scratch.as<real>();
  parallel_ranges(norm.rows, 1, cost + 8 * static_cast<double>(planes), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) differentiate_group(norm, row, sums + 2 * row * per_row);
  });
  for (int64_t c = 0; norm.dweight && c < channels; ++c) {
    double dbias = 0, dweight = 0;
    for (int64_t at = c; at < planes; at += channels) dbias += sums[2 * at], dweight += sums[2 * at + 1];
    reals(norm.dbias)[c] = static_cast<real>(dbias), reals(norm.dweight)[c] = static_cast<real>(dweight);
  }
}

PYDL_INLINE int64_t rows_at_once(int64_t columns) { return greater(1, lesser(kRowsAtOnce, kPiece / columns)); }

}  // namespace

template <>
void Backend::run(const Context&, const LayerNorm& norm) {
  const FlushDenormals flush;
  const Nanoseconds cost = 2 * cost_of_pass(norm.rows * (norm.columns + 6 * kLanes));
  parallel_ranges(norm.rows, 1, cost, [&](int64_t begin, int64_t end) {
    for (int64_t step = rows_at_once(norm.columns); begin < end; begin += step) {
      measure_rows(norm, begin, lesser(begin + step, end));
      (norm.plane > 1 ? write_groups : write_rows)(norm, begin, lesser(begin + step, end));
    }
  });
}

template <>
void Backend::run(const Context& context, const LayerNormBackward& norm) {
  const FlushDenormals flush;
  const Nanoseconds cost = 3 * cost_of_pass(norm.rows * (norm.columns + 4 * kLanes));
  if (norm.plane > 1) return differentiate_groups(context, norm, cost);
  const auto input_gradient = [&norm, step = rows_at_once(norm.columns)](int64_t begin, int64_t end) {
    for (; begin < end; begin += step) differentiate_rows(norm, begin, lesser(begin + step, end));
  };
  if (!norm.dweight) return parallel_ranges(norm.rows, 1, cost, input_gradient);
  ColumnSums sums(context, norm.rows, norm.columns, cost);
  sums.compute([&](ExactTotal* totals, int64_t begin, int64_t end) {
    const int64_t columns = norm.columns;
    const real *x = reals(norm.x), *dy = reals(norm.dy), *mean = reals(norm.mean), *rstd = reals(norm.rstd);
    for (int64_t first = begin; first < end; first += kRowsAtOnce) {
      const int64_t last = lesser(first + kRowsAtOnce, end);
      input_gradient(first, last);
      fold_columns<Sum, 2>(totals, first, last, columns, [&](int64_t row, int64_t column, int64_t n) PYDL_LAMBDA {
        const int64_t at = row * columns + column;
        fetch(x + at, kRowsAtOnce * columns), fetch(dy + at, kRowsAtOnce * columns);
        const Vec g = Vec::load(dy + at, n);
        return Terms<2>{g, g * ((Vec::load(x + at, n) - Vec(mean[row])) * Vec(rstd[row]))};
      });
    }
  });
  for (int64_t c = 0; c < norm.columns; ++c)
    reals(norm.dbias)[c] = sums.at(0, c), reals(norm.dweight)[c] = sums.at(1, c);
}

}  // namespace pydl::cpu::PYDL_COPY
