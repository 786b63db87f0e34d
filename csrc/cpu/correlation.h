// The one problem that a convolution and both of its gradients come down to, and the algorithms that solve it.
#pragma once

#include "cpu/conv_images.h"
#include "cpu/conv_tasks.h"
#include "kernels/conv.h"
#include "kernels/window.h"

namespace pydl::cpu::PYDL_COPY {

// Windows that slide over an image. The padding may be negative, and there may be no taps.
struct Correlation {
  int64_t batch, groups;
  int64_t inputs, outputs;  // channels of one group
  Window rows, columns;
  Images image;  // of rows.input by columns.input pixels, with groups * inputs channels

  PYDL_INLINE int64_t taps() const { return rows.kernel * columns.kernel; }
  PYDL_INLINE int64_t lines() const { return batch * rows.output; }
  PYDL_INLINE int64_t pixels() const { return lines() * columns.output; }
  PYDL_INLINE double multiply_adds() const {
    return static_cast<double>(pixels()) * groups * (taps() * inputs + 4) * round_up(outputs, kLanes);
  }
};

// The input positions that `outputs` neighbouring windows cover.
PYDL_INLINE int64_t reach(const Window& w, int64_t outputs) {
  return w.kernel ? (outputs - 1) * w.stride + w.span() : 0;
}

// Output channels in blocks of whole vectors and at most `widest`, as many for each thread if there are enough.
struct ColumnBlocks {
  PYDL_INLINE ColumnBlocks(int64_t outputs, int64_t widest, int threads)
      : outputs(outputs),
        vectors(ceil_div(outputs, kLanes)),
        count(lesser(round_up(ceil_div(outputs, widest), threads), vectors)) {}

  PYDL_INLINE Span operator[](int64_t block) const {
    const Span own = share_of(vectors, block, count);
    return {own.first * kLanes, lesser(own.count * kLanes, outputs - own.first * kLanes)};
  }
  PYDL_INLINE int64_t widest() const { return ceil_div(vectors, count) * kLanes; }

  int64_t outputs, vectors, count;
};

// How to cut the output channels between threads that each transform their own filters. A thread needs only its
// block's, but the `rows` of the products are transformed again for each block.
PYDL_INLINE ColumnBlocks best_cut(int64_t outputs, int64_t rows, int threads) {
  constexpr double kPerRow = 10, kPerFilter = 24;  // in multiply-adds
  ColumnBlocks best(outputs, outputs, 1);
  double least = __builtin_inf();
  for (int parts = 1; parts <= lesser(threads, best.vectors); ++parts) {
    const ColumnBlocks cut(outputs, outputs, parts);
    const double each = ceil_div(rows, threads / parts) * (cut.widest() + kPerRow) + kPerFilter * cut.widest();
    if (threads % parts == 0 && each < least) best = cut, least = each;
  }
  return best;
}

// How many columns of a product of this depth to take at a time, for their weights to stay in cache.
PYDL_INLINE int64_t columns_at_once(int64_t depth) {
  return greater(cache_budget() / 2 / depth / kTileColumns, 1) * kTileColumns;
}

// Where the vector of each input channel and tap goes.
struct FilterLayout {
  real* data;
  int64_t input_step, row_step, column_step;
};

// The weights, as they lie in the user's tensor: each pair of channels has `stored_taps` neighbouring values, of
// which the correlation's tap (r, c) is number first + r * row_step + c * column_step.
struct Filters {
  const real* data;
  int64_t input_stride, output_stride, stored_taps;
  int64_t first, row_step, column_step;

  // Those of a contiguous [groups * outputs, inputs, rows.kernel, columns.kernel].
  static PYDL_INLINE Filters dense(const Correlation& job, const void* data) {
    return {static_cast<const real*>(data), job.taps(), job.inputs * job.taps(), job.taps(), 0, job.columns.kernel, 1};
  }

  // Writes whole vectors, with `outputs` in their first lanes and zeros in the rest. There must be taps.
  void copy(const Correlation& job, int64_t group, Span inputs, Span outputs, FilterLayout to) const;
  // Packs the matrix whose row (r, c, input) holds the weights of `outputs`, for the `depth` inputs from to[0] on.
  // Writes the rows of `inputs`.
  void pack(const Correlation& job, int64_t group, Span inputs, Span outputs, int64_t depth, real* to) const;
};

// Where the result goes. If the job is widened, `images` has narrower pixels than the job, and may end before it does.
struct Destination {
  Images images;
  const real* bias;

  PYDL_INLINE bool needs_stage(const Correlation& job) const {
    return images.planar() || images.channels != job.groups * job.outputs;
  }

  // The channels of `images` that those of the job go to. A widened job has one vector of them, which is never cut.
  PYDL_INLINE Span stored(Span span) const { return {span.first, lesser(span.count, images.channels)}; }

  // Writes whole lines, given as contiguous pixels of the job with the channels of `span`.
  PYDL_INLINE void write(const Correlation& job, Span lines, Span span, real* from) const {
    const int64_t pitch = job.columns.output * span.count;
    span = stored(span);
    for_each_image(lines, images.height, [&](int64_t n, Span rows, int64_t done) PYDL_LAMBDA {
      images.write({n, rows, {0, images.width}}, span, {from + done * pitch, span.count, pitch});
    });
  }
};

// The weight gradient as `count` partial sums, each [taps, inputs, groups * outputs]. If the bias's gradient is
// wanted, each is followed by one for that, which starts at zero.
struct PartialSums {
  real* data;
  int64_t count, size, stride;
  int threads;  // that `count` was chosen for
  bool with_bias;

  PYDL_INLINE real* operator[](int64_t part) const { return data + part * stride; }
  PYDL_INLINE real* bias(int64_t part) const { return (*this)[part] + size; }
};

// `dy` is dense, of rows.output by columns.output pixels with groups * outputs channels.
struct Algorithm {
  // In multiply-adds; infinite if the algorithm does not apply.
  double (*work)(const Correlation&);
  void (*correlate)(const Context&, const Correlation&, const Filters&, const Destination&);
  // Into how many partial sums to cut the weight gradient, at most `threads`.
  int64_t (*partial_sums)(const Correlation&, int threads);
  void (*weight_gradient)(const Context&, const Correlation&, const Images& dy, const PartialSums&);
};

extern const Algorithm direct, winograd, winograd_by_columns, depthwise;

// A few output channels leave most lanes idle, so several neighbouring pixels can be computed as one.
Correlation widened(Correlation job, int64_t pixels);
void correlate_widened(const Context& context, const Algorithm& algorithm, const Correlation& job,
                       const Filters& filters, const Destination& out, int64_t pixels);

}  // namespace pydl::cpu::PYDL_COPY
