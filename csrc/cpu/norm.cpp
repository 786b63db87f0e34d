// Batch normalisation. It reads its input twice in each direction: once for two sums a column, and once to apply them.
#include "kernels/norm.h"

#include "cpu/column_sums.h"
#include "cpu/walk.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

// An array [rows, columns] seen as lines of several rows each, so that a few channels still fill whole vectors.
// It holds kCount numbers for each column, repeated along a line.
template <int kCount>
class Lines {
 public:
  Lines(const Context& context, int64_t rows, int64_t columns, int64_t)
      : context_(context),
        columns_(columns),
        elements_(rows * columns),
        width_(columns * rows_in_line(rows, columns)),
        numbers_(context, ceil_div(width_, kLanes) * kCount * sizeof(Vec)) {
    for (int k = 0; k < kCount; ++k) numbers_.as<Vec>()[(width_ - 1) / kLanes * kCount + k] = Vec(0);
  }

  void set(int which, int64_t column, double value) {
    for (uint64_t at = column; at < static_cast<uint64_t>(width_); at += columns_)
      numbers_.as<real>()[(at / kLanes * kCount + which) * kLanes + at % kLanes] = static_cast<real>(value);
  }

  // Sums terms(offset, n, numbers) -> Terms<2> down the columns, and calls use(column, first, second) for each.
  template <class Term, class Use>
  void sum(const Term& terms, const Use& use) const {
    const int64_t lines = elements_ / width_;
    ColumnSums sums(context_, lines, width_, cost_of_pass(elements_));
    sums.compute([&](ExactTotal* totals, int64_t begin, int64_t end) {
      const Vec* numbers = numbers_.as<Vec>();
      const int64_t width = width_;
      const Term own = terms;
      const auto fold = [&](int64_t first, int64_t last, int64_t count) {
        fold_columns<Sum, 2>(totals, first, last, count, [&](int64_t line, uint64_t column, int64_t n) PYDL_LAMBDA {
          return own(line * width + column, n, numbers + column / kLanes * kCount);
        });
      };
      fold(begin, end, width);
      if (end == lines) fold(lines, lines + 1, elements_ - lines * width);
    });
    for (int64_t column = 0; column < columns_; ++column) {
      double first = 0, second = 0;
      for (int64_t at = column; at < width_; at += columns_) first += sums.at(0, at), second += sums.at(1, at);
      use(column, first, second);
    }
  }

  // out = value(offset, n, numbers)
  template <class Value>
  void map(real* out, const Value& value) const {
    parallel_ranges(elements_, width_, cost_of_pass(elements_), [&](int64_t begin, int64_t end) {
      const Vec* numbers = numbers_.as<Vec>();
      const int64_t width = width_;
      const Value own = value;
      real* to = out;
      for (int64_t start = begin; start < end; start += width)
        for_vectors(lesser(width, end - start), [&](uint64_t column, int64_t n) PYDL_LAMBDA {
          own(start + column, n, numbers + column / kLanes * kCount).store(to + start + column, n);
        });
    });
  }

 private:
  static int64_t rows_in_line(int64_t rows, int64_t columns) {
    int64_t count = 1;
    while (2 * count * 4 * kRowsAtOnce <= rows && count * columns < 16 * kLanes &&
           (count * columns % kLanes || count * columns < 4 * kLanes))
      count *= 2;
    return count;
  }

  const Context& context_;
  int64_t columns_, elements_, width_;
  Scratch numbers_;
};

// The same for an array [rows / plane, columns, plane].
template <int kCount>
class Planes {
 public:
  Planes(const Context& context, int64_t rows, int64_t columns, int64_t plane)
      : context_(context),
        columns_(columns),
        plane_(plane),
        count_(rows / plane * columns),
        cost_(cost_of_pass(count_ * (plane + 4 * kLanes))),
        numbers_(context, columns * kCount * sizeof(real)) {
    __builtin_memset(numbers_.as<real>(), 0, columns * kCount * sizeof(real));
  }

  void set(int which, int64_t column, double value) {
    numbers_.as<real>()[column * kCount + which] = static_cast<real>(value);
  }

  template <class Term, class Use>
  void sum(const Term& terms, const Use& use) const {
    const Scratch scratch(context_, 2 * count_ * sizeof(real));
    real* sums = scratch.as<real>();
    for_planes([sums, terms](int64_t index, int64_t size, const Vec* numbers) PYDL_LAMBDA {
#pragma GCC unroll 2
      for (int k = 0; k < 2; ++k)
        sums[2 * index + k] = fold_row<Sum>(
            size, [&](int64_t i, int64_t n) PYDL_LAMBDA { return terms(index * size + i, n, numbers).of[k]; })[0];
    });
    for (int64_t column = 0; column < columns_; ++column) {
      double first = 0, second = 0;
      for (int64_t at = column; at < count_; at += columns_) first += sums[2 * at], second += sums[2 * at + 1];
      use(column, first, second);
    }
  }

  template <class Value>
  void map(real* out, const Value& value) const {
    for_planes([out, value](int64_t index, int64_t size, const Vec* numbers) PYDL_LAMBDA {
      for_vectors(size, [&](int64_t i, int64_t n)
                            PYDL_LAMBDA { value(index * size + i, n, numbers).store(out + index * size + i, n); });
    });
  }

 private:
  template <class Body>
  void for_planes(const Body& body) const {
    parallel_ranges(count_, 1, cost_, [&](int64_t begin, int64_t end) {
      const Body own = body;
      const int64_t size = plane_, columns = columns_;
      for (int64_t index = begin, column = begin % columns; index < end; ++index) {
        Vec numbers[kCount];
        for (int k = 0; k < kCount; ++k) numbers[k] = Vec(numbers_.as<real>()[column * kCount + k]);
        own(index, size, numbers);
        if (++column == columns) column = 0;
      }
    });
  }

  const Context& context_;
  int64_t columns_, plane_, count_;
  Nanoseconds cost_;
  Scratch numbers_;
};

// The numbers that batch normalisation keeps for a column.
enum { kMean, kScale, kBias, kSlope, kOffset };

// Forward and backward must agree to the bit on which results are positive.
PYDL_INLINE Vec normalised(Vec x, const Vec* numbers) {
  return fma(x - numbers[kMean], numbers[kScale], numbers[kBias]);
}

template <class Array, class Contract>
void set_affine(Array& lines, const Contract& norm) {
  for (int64_t c = 0; c < norm.columns; ++c) {
    lines.set(kMean, c, reals(norm.mean)[c]);
    lines.set(kScale, c, reals(norm.rstd)[c] * (norm.weight ? reals(norm.weight)[c] : 1));
    lines.set(kBias, c, norm.bias ? reals(norm.bias)[c] : 0);
  }
}

// The sums are taken about the mean of a few rows, which is close enough to the true one that they do not cancel.
template <class Array>
void batch_statistics(Array& lines, const BatchNorm& norm) {
  const real* x = reals(norm.x);
  real* mean = reals(norm.mean);
  const int64_t samples = lesser(norm.rows, 16), gap = norm.rows / samples, plane = norm.plane;
  const real share = 1 / static_cast<real>(samples);
  for (int64_t c = 0; c < norm.columns; ++c) mean[c] = x[c * plane];
  for (int64_t s = 1; s < samples; ++s) {
    // Uneven steps keep the samples off any one position of the images, such as a corner.
    const int64_t row = s * gap + s * gap / samples;
    const real* sample = x + row / plane * norm.columns * plane + row % plane;
    for (int64_t c = 0; c < norm.columns; ++c) mean[c] += (sample[c * plane] - x[c * plane]) * share;
  }
  for (int64_t c = 0; c < norm.columns; ++c) lines.set(kMean, c, mean[c]);

  const auto rows = static_cast<double>(norm.rows);
  const auto move = [&](real& running, double value) {
    running = static_cast<real>((1 - norm.momentum) * running + norm.momentum * value);
  };
  lines.sum(
      [x](int64_t at, int64_t n, const Vec* numbers) PYDL_LAMBDA {
        const Vec centred = Vec::load(x + at, n) - numbers[kMean];
        return Terms<2>{centred, centred * centred};
      },
      [&](int64_t c, double sum, double squares) {
        const double shift = sum / rows, spread = squares / rows - shift * shift, variance = spread < 0 ? 0 : spread;
        mean[c] = static_cast<real>(mean[c] + shift);
        reals(norm.rstd)[c] = static_cast<real>(1 / __builtin_sqrt(variance + norm.eps));
        if (!norm.running_mean) return;
        move(reals(norm.running_mean)[c], mean[c]);
        move(reals(norm.running_var)[c], variance * rows / (rows - 1));
      });
}

template <template <int> class Array>
void batch_norm_forward(const Context& context, const BatchNorm& norm) {
  Array<3> lines(context, norm.rows, norm.columns, norm.plane);
  if (norm.training) {
    batch_statistics(lines, norm);
  } else {
    for (int64_t c = 0; c < norm.columns; ++c) {
      reals(norm.mean)[c] = reals(norm.running_mean)[c];
      reals(norm.rstd)[c] = static_cast<real>(1 / __builtin_sqrt(reals(norm.running_var)[c] + norm.eps));
    }
  }
  set_affine(lines, norm);
  const Vec lowest(norm.relu ? 0 : -kInfinity);
  lines.map(reals(norm.y), [x = reals(norm.x), lowest](int64_t at, int64_t n, const Vec* numbers)
                               PYDL_LAMBDA { return max(lowest, normalised(Vec::load(x + at, n), numbers)); });
}

template <template <int> class Array, bool kRelu>
void batch_norm_backward(const Context& context, const BatchNormBackward& norm) {
  const real *x = reals(norm.x), *dy = reals(norm.dy);
  const auto gradient = [x, dy](int64_t at, int64_t n, const Vec* numbers) PYDL_LAMBDA {
    const Vec g = Vec::load(dy + at, n);
    return kRelu ? select(normalised(Vec::load(x + at, n), numbers) <= Vec(0), Vec(0), g) : g;
  };
  Array<5> lines(context, norm.rows, norm.columns, norm.plane);
  set_affine(lines, norm);
  const double share = 1 / static_cast<double>(norm.rows);
  lines.sum(
      [x, gradient](int64_t at, int64_t n, const Vec* numbers) PYDL_LAMBDA {
        const Vec g = gradient(at, n, numbers);
        return Terms<2>{g, g * (Vec::load(x + at, n) - numbers[kMean])};
      },
      [&](int64_t c, double sum, double dot) {
        const double rstd = reals(norm.rstd)[c];
        reals(norm.dbias)[c] = static_cast<real>(sum);
        reals(norm.dweight)[c] = static_cast<real>(dot * rstd);
        lines.set(kSlope, c, -dot * share * rstd * rstd);
        lines.set(kOffset, c, sum * share);
      });
  if (!norm.dx) return;
  lines.map(reals(norm.dx),
            [x, gradient, training = norm.training](int64_t at, int64_t n, const Vec* numbers) PYDL_LAMBDA {
              Vec g = gradient(at, n, numbers);
              if (training) g = fma(Vec::load(x + at, n) - numbers[kMean], numbers[kSlope], g - numbers[kOffset]);
              return g * numbers[kScale];
            });
}

}  // namespace

template <>
void Backend::run(const Context& context, const BatchNorm& norm) {
  const FlushDenormals flush;
  (norm.plane > 1 ? batch_norm_forward<Planes> : batch_norm_forward<Lines>)(context, norm);
}

template <>
void Backend::run(const Context& context, const BatchNormBackward& norm) {
  const FlushDenormals flush;
  if (norm.plane > 1)
    return (norm.relu ? batch_norm_backward<Planes, true> : batch_norm_backward<Planes, false>)(context, norm);
  (norm.relu ? batch_norm_backward<Lines, true> : batch_norm_backward<Lines, false>)(context, norm);
}

}  // namespace pydl::cpu::PYDL_COPY
