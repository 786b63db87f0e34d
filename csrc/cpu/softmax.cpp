// Softmax and cross-entropy, a row at a time, so that the passes after the first find it in the cache.
// Cross-entropy never stores the probabilities: backward computes them again from two numbers a row.
#include "kernels/softmax.h"

#include "cpu/first_fault.h"
#include "cpu/fold_rows.h"
#include "cpu/softmax_inner.h"
#include "cpu/walk.h"
#include "kernels/reduce.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

constexpr int64_t kPrefetch = 8192 / sizeof(real);
constexpr int kShort = 12;  // vectors in a row

PYDL_INLINE Vec row_peak(const real* x, int64_t columns) {
  return fold_row<Peak>(columns, [&](int64_t i, int64_t n) PYDL_LAMBDA { return Vec::load(x + i, n); });
}

// Returns the sum of the terms exp(x - peak), calls use(i, n, term) on each, and replaces `peak` by that of the row
// `next`. Reading ahead like this hides both the wait for memory and the latency of the maximum.
template <class Use>
PYDL_INLINE Vec sum_exponentials(const real* x, const real* next, int64_t columns, Vec& peak, const Use& use) {
  Vec next_peak = Peak::identity();
  const Vec sum = fold_row<Sum>(columns, [&](int64_t i, int64_t n) PYDL_LAMBDA {
    __builtin_prefetch(next + i + kPrefetch, 0, 2);
    const Vec ahead = Vec::load(next + i, n);
    next_peak = max(next_peak, n == kLanes ? ahead : select(Mask::first(n), ahead, next_peak));
    const Vec term = exp_nonpositive(Vec::load(x + i, n) - peak);
    use(i, n, term);
    return term;
  });
  peak = fold_lanes<Peak>(next_peak);
  return sum;
}

constexpr auto kDiscard = [](int64_t, int64_t, Vec) {};

template <class Body>
PYDL_INLINE void parallel_rows(int64_t rows, int64_t columns, const Body& body) {
  const FlushDenormals flush;
  const Nanoseconds per_row = 8 + static_cast<double>(ceil_div(columns, kLanes)) * (kSingle ? 4 : 12);
  parallel_ranges(rows, 1, static_cast<double>(rows) * per_row, body);
}

// A short row would wait for its maximum, its sum and then the logarithm or reciprocal of that. So up to kLanes rows go
// through each pass together. Returns a vector of their sums, and calls use(offset, term) on all the terms in order.
template <class Use>
PYDL_INLINE Vec sum_short_rows(const real* x, int64_t rows, int64_t columns, real* peaks, const Use& use) {
  Vec partial[kLanes];
  for (int64_t row = 0; row < rows; ++row) {
    Vec peak = Peak::identity();
    for_vectors(columns, [&](int64_t i, int64_t n) PYDL_LAMBDA {
      const Vec value = Vec::load(x + row * columns + i, n);
      peak = max(peak, n == kLanes ? value : select(Mask::first(n), value, peak));
    });
    partial[row] = peak;
  }
  for (int64_t row = rows; row < kLanes; ++row) partial[row] = Vec(1);
  fold_each<Peak>(partial).store(peaks);
  for (int64_t row = 0; row < rows; ++row) {
    Vec sum(0);
    for_vectors(columns, [&](int64_t i, int64_t n) PYDL_LAMBDA {
      __builtin_prefetch(x + (row + kLanes) * columns + i);
      const Vec term = exp_nonpositive(Vec::load(x + row * columns + i, n) - Vec(peaks[row]));
      sum += n == kLanes ? term : select(Mask::first(n), term, Vec(0));
      use(row * columns + i, term);
    });
    partial[row] = sum;
  }
  return fold_each<Sum>(partial);
}

// `columns`, in a form that lets the compiler prune the loops over a row of at most kVectors.
template <int kVectors>
PYDL_INLINE int64_t bounded(int64_t columns) {
  return greater(1, lesser(columns, kVectors * kLanes));
}

template <bool kLog, int kVectors>
void softmax_short_rows(const Softmax& softmax, int64_t begin, int64_t end) {
  const int64_t columns = bounded<kVectors>(softmax.columns);
  real peaks[kLanes], lasts[kLanes];
  Vec terms[kLog ? 1 : kLanes * kVectors];
  for (; begin < end; begin += kLanes) {
    const real* x = static_cast<const real*>(softmax.x) + begin * columns;
    real* y = static_cast<real*>(softmax.y) + begin * columns;
    const int64_t rows = lesser(kLanes, end - begin);
    Vec* term = terms;
    const Vec sums = sum_short_rows(x, rows, columns, peaks, [&](int64_t at, Vec own) PYDL_LAMBDA {
      __builtin_prefetch(y + at, 1);
      if constexpr (!kLog) *term++ = own;
    });
    (kLog ? log(sums) : Vec(1) / sums).store(lasts);
    term = terms;
    for (int64_t row = 0; row < rows; ++row)
      for_vectors(columns, [&, peak = Vec(peaks[row]), last = Vec(lasts[row])](int64_t i, int64_t n) PYDL_LAMBDA {
        const int64_t at = row * columns + i;
        (kLog ? Vec::load(x + at, n) - peak - last : *term++ * last).store(y + at, n);
      });
  }
}

// Each row is finished during the exponentials of the one after it.
template <bool kLog>
void softmax_rows(const Softmax& softmax, int64_t begin, int64_t end) {
  const int64_t columns = softmax.columns;
  const real* x = static_cast<const real*>(softmax.x);
  real* y = static_cast<real*>(softmax.y);
  Vec peak = row_peak(x + begin * columns, columns), last_peak(0), last_factor(0);
  const auto finish = [&](int64_t at, int64_t n) PYDL_LAMBDA {
    (kLog ? Vec::load(x + at, n) - last_peak - last_factor : Vec::load(y + at, n) * last_factor).store(y + at, n);
  };
  for (int64_t row = begin; row < end; ++row) {
    const int64_t at = row * columns;
    const Vec own_peak = peak;
    const Vec sum = sum_exponentials(x + at, x + lesser(row + 1, end - 1) * columns, columns, peak,
                                     [&](int64_t i, int64_t n, Vec term) PYDL_LAMBDA {
                                       __builtin_prefetch(y + at + i + kPrefetch, 1, 2);
                                       if (row > begin) finish(at - columns + i, n);
                                       if constexpr (!kLog) term.store(y + at + i, n);
                                     });
    last_peak = own_peak;
    last_factor = kLog ? log(sum) : Vec(1) / sum;
  }
  for_vectors(columns, [&](int64_t i, int64_t n) PYDL_LAMBDA { finish((end - 1) * columns + i, n); });
}

// The class weights, and how a row's loss is shared among the classes.
struct Shares {
  const real* weights;
  real on_target, on_each;  // 1 - smoothing, and smoothing / columns
  bool smooth;

  explicit Shares(const CrossEntropyRows& input)
      : weights(static_cast<const real*>(input.class_weight)),
        on_target(static_cast<real>(1 - input.smoothing)),
        on_each(static_cast<real>(input.smoothing / static_cast<double>(input.columns))),
        smooth(input.smoothing != 0) {}

  PYDL_INLINE real weight(int64_t c) const { return weights ? weights[c] : 1; }
  PYDL_INLINE Vec weight(int64_t i, int64_t n) const { return weights ? Vec::load(weights + i, n) : Vec(1); }
};

// Writes the results of a row, given the maximum and log(sum(exp(x - maximum))) of one that counts.
PYDL_INLINE void put_loss(const CrossEntropy& entropy, const Shares& shares, int64_t row, int64_t columns, real peak,
                          real log_sum, FirstFault& fault) {
  const real* x = static_cast<const real*>(entropy.input.logits) + row * columns;
  const int64_t target = entropy.input.targets[row];
  real loss = 0;
  if (entropy.input.counts(target)) {
    loss = shares.on_target * shares.weight(target) * (log_sum - (x[target] - peak));
    if (shares.smooth)
      loss += shares.on_each * fold_row<Sum>(columns, [&](int64_t i, int64_t n) PYDL_LAMBDA {
                return shares.weight(i, n) * (Vec(log_sum) - (Vec::load(x + i, n) - Vec(peak)));
              })[0];
  } else {
    peak = log_sum = 0;
    if (target != entropy.input.ignore_index) fault.report(row, target);
  }
  static_cast<real*>(entropy.loss)[row] = loss;
  static_cast<real*>(entropy.normaliser)[2 * row] = peak;
  static_cast<real*>(entropy.normaliser)[2 * row + 1] = log_sum;
}

template <int kVectors>
void short_losses(const CrossEntropy& entropy, int64_t begin, int64_t end, FirstFault& fault) {
  const int64_t columns = bounded<kVectors>(entropy.input.columns);
  const Shares shares(entropy.input);
  real peaks[kLanes], log_sums[kLanes];
  for (; begin < end; begin += kLanes) {
    const real* x = static_cast<const real*>(entropy.input.logits) + begin * columns;
    const int64_t rows = lesser(kLanes, end - begin);
    log(sum_short_rows(x, rows, columns, peaks, [](int64_t, Vec) {})).store(log_sums);
    for (int64_t row = 0; row < rows; ++row)
      put_loss(entropy, shares, begin + row, columns, peaks[row], log_sums[row], fault);
  }
}

}  // namespace

template <>
void Backend::run(const Context&, const Softmax& softmax) {
  if (softmax.inner > 1) return run_inner(softmax);
  parallel_rows(softmax.rows, softmax.columns, [&](int64_t begin, int64_t end) {
    if (softmax.columns <= kLanes)
      return (softmax.log ? softmax_short_rows<true, 1> : softmax_short_rows<false, 1>)(softmax, begin, end);
    if (softmax.columns <= kShort * kLanes)
      return (softmax.log ? softmax_short_rows<true, kShort> : softmax_short_rows<false, kShort>)(softmax, begin, end);
    softmax.log ? softmax_rows<true>(softmax, begin, end) : softmax_rows<false>(softmax, begin, end);
  });
}

template <>
void Backend::run(const Context&, const SoftmaxBackward& softmax) {
  if (softmax.inner > 1) return run_inner(softmax);
  parallel_rows(softmax.rows, softmax.columns, [&](int64_t begin, int64_t end) {
    const int64_t columns = softmax.columns;
    for (int64_t at = begin * columns; at < end * columns; at += columns) {
      const real *y = static_cast<const real*>(softmax.y) + at, *dy = static_cast<const real*>(softmax.dy) + at;
      real* dx = static_cast<real*>(softmax.dx) + at;
      if (softmax.log) {
        const Vec sum = fold_row<Sum>(columns, [&](int64_t i, int64_t n) PYDL_LAMBDA { return Vec::load(dy + i, n); });
        for_vectors(columns, [&](int64_t i, int64_t n) PYDL_LAMBDA {
          (Vec::load(dy + i, n) - exp(Vec::load(y + i, n)) * sum).store(dx + i, n);
        });
      } else {
        const Vec dot = fold_row<Sum>(
            columns, [&](int64_t i, int64_t n) PYDL_LAMBDA { return Vec::load(dy + i, n) * Vec::load(y + i, n); });
        for_vectors(columns, [&](int64_t i, int64_t n) PYDL_LAMBDA {
          (Vec::load(y + i, n) * (Vec::load(dy + i, n) - dot)).store(dx + i, n);
        });
      }
    }
  });
}

template <>
void Backend::run(const Context&, const CrossEntropyBackward& entropy) {
  const CrossEntropyRows& input = entropy.input;
  const LossGradient& wanted = entropy.gradient;
  const auto* dlosses = static_cast<const real*>(wanted.dloss);
  const real divisor = wanted.divisor ? *static_cast<const real*>(wanted.divisor) : 1;
  const Shares shares(input);
  const real all_weights =
      shares.smooth ? fold_row<Sum>(input.columns, [&](int64_t i, int64_t n) { return shares.weight(i, n); })[0] : 0;
  const auto dloss_of = [&](int64_t row)
                            PYDL_LAMBDA { return (dlosses ? dlosses[row * wanted.dloss_stride] : 1) / divisor; };
  const auto differentiate = [&](int64_t begin, int64_t end) {
    const int64_t columns = input.columns;
    for (int64_t row = begin; row < end; ++row) {
      const real* x = static_cast<const real*>(input.logits) + row * columns;
      real* dx = static_cast<real*>(wanted.dlogits) + row * columns;
      const int64_t target = input.targets[row];
      if (!input.counts(target)) {
        __builtin_memset(dx, 0, columns * sizeof(real));
        continue;
      }
      const real* normaliser = static_cast<const real*>(entropy.normaliser) + 2 * row;
      const real dloss = dloss_of(row);
      const real target_share = shares.on_target * shares.weight(target);
      const Vec peak(normaliser[0]), log_sum(normaliser[1]);
      const Vec scale(dloss * (target_share + shares.on_each * all_weights)), spread(dloss * shares.on_each);
      const bool smooth = shares.smooth;
      for_vectors(columns, [&](int64_t i, int64_t n) PYDL_LAMBDA {
        const Vec gradient = scale * exp_nonpositive(Vec::load(x + i, n) - peak - log_sum);
        (smooth ? gradient - spread * shares.weight(i, n) : gradient).store(dx + i, n);
      });
    }
    // Reading an element straight after the partial store of its vector would stall.
    for (int64_t row = begin; row < end; ++row)
      if (const int64_t target = input.targets[row]; input.counts(target))
        static_cast<real*>(wanted.dlogits)[row * columns + target] -=
            dloss_of(row) * (shares.on_target * shares.weight(target));
  };
  const int64_t step = greater(1, kPrefetch / input.columns);
  parallel_rows(input.rows, input.columns, [&](int64_t begin, int64_t end) {
    for (; begin < end; begin += step) differentiate(begin, lesser(begin + step, end));
  });
}

template <>
void Backend::run(const Context& context, const CrossEntropy& entropy) {
  const CrossEntropyRows& input = entropy.input;
  const Shares shares(input);
  FirstFault fault;
  parallel_rows(input.rows, input.columns, [&](int64_t begin, int64_t end) {
    const int64_t columns = input.columns;
    if (columns <= kShort * kLanes)
      return (columns <= kLanes ? short_losses<1> : short_losses<kShort>)(entropy, begin, end, fault);
    int64_t ahead = -1;  // the row whose peak is known
    Vec peak_ahead(0);
    for (int64_t row = begin; row < end; ++row) {
      const real* x = static_cast<const real*>(input.logits) + row * columns;
      Vec peak(0), log_sum(0);
      if (input.counts(input.targets[row])) {
        peak = peak_ahead = ahead == row ? peak_ahead : row_peak(x, columns);
        ahead = lesser(row + 1, end - 1);
        log_sum = log(sum_exponentials(x, x + (ahead - row) * columns, columns, peak_ahead, kDiscard));
      }
      put_loss(entropy, shares, row, columns, peak[0], log_sum[0], fault);
    }
  });
  fault.raise_if_any(context.op, Fault::Label, input.columns);
  if (entropy.gradient.dlogits) run(context, CrossEntropyBackward{input, entropy.normaliser, entropy.gradient, false});
}

template <>
void Backend::run(const Context& context, const CrossEntropyMean& mean) {
  const CrossEntropyRows input = mean.input;
  const auto* weights = static_cast<const real*>(input.class_weight);
  int64_t counted = 0;
  double weight = 0;
  for (int64_t row = 0; !weights && row < input.rows; ++row) counted += input.targets[row] != input.ignore_index;
  for (int64_t row = 0; weights && row < input.rows; ++row)
    if (input.counts(input.targets[row])) weight += weights[input.targets[row]];
  if (!weights) weight = static_cast<double>(counted);
  const real divisor = *static_cast<real*>(mean.divisor) = weight == 0 ? 1 : static_cast<real>(weight);
  if (mean.loss) run(context, Reduce{ReduceOp::Sum, mean.loss, mean.mean, {1, input.rows, 1}, divisor});
}

}  // namespace pydl::cpu::PYDL_COPY
