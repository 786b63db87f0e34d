// The one problem that a convolution and both of its gradients come down to, and the algorithms that solve it.
#pragma once

#include "cpu/microkernel.h"
#include "kernels/conv.h"
#include "kernels/window.h"

namespace pydl::cpu::PYDL_COPY {

// Windows that slide over a channels-last image. The padding may be negative, and there may be no taps.
struct Correlation {
  int64_t batch, groups;
  int64_t inputs, outputs;  // channels of one group
  Window rows, columns;
  const real* image;  // [batch, rows.input, columns.input, groups * inputs]

  PYDL_INLINE int64_t taps() const { return rows.kernel * columns.kernel; }
  PYDL_INLINE int64_t pixels() const { return batch * rows.output * columns.output; }
  PYDL_INLINE const real* pixel(int64_t n, int64_t row, int64_t column) const {
    return image + ((n * rows.input + row) * columns.input + column) * groups * inputs;
  }
  PYDL_INLINE double multiply_adds() const {
    return static_cast<double>(pixels()) * groups * (taps() * inputs + 4) * round_up(outputs, kLanes);
  }
};

PYDL_INLINE Correlation forward_job(const ConvShape& s, const void* x) {
  return {s.batch, s.groups,  s.in_channels / s.groups,   s.out_channels / s.groups,
          s.rows,  s.columns, static_cast<const real*>(x)};
}

// Some neighbouring channels, lines or tiles.
struct Span {
  int64_t first, count;
};

// Part `part` of `parts` about equal ones.
PYDL_INLINE Span share_of(int64_t count, int64_t part, int64_t parts) {
  return {count * part / parts, count * (part + 1) / parts - count * part / parts};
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

  int64_t outputs, vectors, count;
};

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

  // Writes whole vectors, with `outputs` in their first lanes and zeros in the rest. There must be taps.
  void copy(const Correlation& job, int64_t group, Span inputs, Span outputs, FilterLayout to) const;
};

// Where the result goes. A pixel has groups * outputs neighbouring values.
struct Destination {
  real* data;
  int64_t image_stride, row_stride, column_stride;
  const real* bias;

  PYDL_INLINE int64_t at(int64_t n, int64_t row, int64_t column) const {
    return n * image_stride + row * row_stride + column * column_stride;
  }
};

// The weight gradient as `count` partial sums, each [taps, inputs, groups * outputs].
struct PartialSums {
  real* data;
  int64_t count, size;

  PYDL_INLINE real* operator[](int64_t part) const { return data + part * size; }
};

// `dy` is contiguous: [batch, rows.output, columns.output, groups * outputs].
struct Algorithm {
  void (*correlate)(const Context&, const Correlation&, const Filters&, const Destination&);
  // Into how many partial sums to cut the weight gradient, at most `threads`.
  int64_t (*partial_sums)(const Correlation&, int threads);
  void (*weight_gradient)(const Context&, const Correlation&, const real* dy, const PartialSums&);
};

extern const Algorithm direct, winograd, depthwise;

// In multiply-adds; infinite if Winograd's method does not apply.
double winograd_work(const Correlation& job);
PYDL_INLINE bool winograd_wins(const Correlation& job) { return winograd_work(job) < 0.9 * job.multiply_adds(); }

// A few output channels leave most lanes idle, so several neighbouring pixels can be computed as one. This gives how
// many; 1 if that does not pay.
int64_t best_widening(const Correlation& job, const Destination& out);
void correlate_widened(const Context& context, const Correlation& job, const Filters& filters, const Destination& out,
                       int64_t pixels);

}  // namespace pydl::cpu::PYDL_COPY
