// Correlation with one filter for each channel. There is no matrix product in it: the vectors run over the channels.
#include "cpu/correlation.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

struct Range {
  int64_t begin, end;
};

// The outputs for which `tap` lies inside the input.
PYDL_INLINE Range inside(const Window& w, int64_t tap) {
  const int64_t first = w.position(0, tap);
  return {ceil_div(greater(-first, 0), w.stride), lesser(ceil_div(greater(w.input - first, 0), w.stride), w.output)};
}

// The taps of the window of `output` that lie inside the input.
PYDL_INLINE Range taps_inside(const Window& w, int64_t output) {
  const int64_t first = w.position(output, 0);
  if (w.dilation == 1) return {greater(-first, 0), lesser(w.input - first, w.kernel)};
  return {ceil_div(greater(-first, 0), w.dilation),
          lesser(ceil_div(greater(w.input - first, 0), w.dilation), w.kernel)};
}

// kPixels neighbouring outputs, for which the same taps lie inside the input.
template <int kPixels>
void sum_windows(const Correlation& job, const real* weights, const Destination& out, int64_t n, int64_t row,
                 int64_t column, Range rows, Range columns) {
  const int64_t channels = job.groups, step = job.columns.stride * channels, stride = out.column_stride;
  const int64_t right = job.columns.dilation * channels, down = job.rows.dilation * job.columns.input * channels;
  const int64_t height = rows.end - rows.begin, width = columns.end - columns.begin,
                line = job.columns.kernel * channels;
  const real* corner = job.pixel(n, job.rows.position(row, rows.begin), job.columns.position(column, columns.begin));
  const real *first = weights + rows.begin * line + columns.begin * channels, *bias = out.bias;
  real* to = out.data + out.at(n, row, column);
  for_vectors(channels, [=](int64_t i, int64_t lanes) PYDL_LAMBDA {
    Vec sums[kPixels];
    for (Vec& sum : sums) sum = bias ? Vec::load(bias + i, lanes) : Vec(0);
    for (int64_t r = 0; r < height; ++r) {
      const real *x = corner + r * down + i, *w = first + r * line + i;
      for (int64_t c = 0; c < width; ++c, x += right, w += channels) {
        const Vec weight = Vec::load(w, lanes);
#pragma GCC unroll 8
        for (int p = 0; p < kPixels; ++p) sums[p] = fma(Vec::load(x + p * step, lanes), weight, sums[p]);
      }
    }
#pragma GCC unroll 8
    for (int p = 0; p < kPixels; ++p) sums[p].store(to + p * stride + i, lanes);
  });
}

// totals [kRows, channels] += the sums over `count` pixels of dy times x, for kRows taps above one another.
template <int kRows>
void sum_taps(const Correlation& job, const real* input, const real* gradient, int64_t count, real* totals) {
  const int64_t channels = job.groups, step = job.columns.stride * channels, line = job.columns.kernel * channels;
  const int64_t down = job.rows.dilation * job.columns.input * channels;
  for_vectors(channels, [=](int64_t i, int64_t lanes) PYDL_LAMBDA {
    Vec sums[2][kRows] = {};
    const real *x = input + i, *g = gradient + i;
    const auto take = [&](Vec(&into)[kRows]) PYDL_LAMBDA {
      const Vec dy = Vec::load(g, lanes);
#pragma GCC unroll 4
      for (int r = 0; r < kRows; ++r) into[r] = fma(Vec::load(x + r * down, lanes), dy, into[r]);
      x += step, g += channels;
    };
    for (int64_t pairs = count / 2; pairs > 0; --pairs) take(sums[0]), take(sums[1]);
    if (count % 2) take(sums[0]);
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r)
      (Vec::load(totals + r * line + i, lanes) + sums[0][r] + sums[1][r]).store(totals + r * line + i, lanes);
  });
}

Nanoseconds cost_of(const Correlation& job) {
  return 0.5 * job.pixels() * (job.taps() + 1) * ceil_div(job.groups, kLanes);
}

void correlate(const Context& context, const Correlation& job, const Filters& filters, const Destination& out) {
  const int64_t channels = job.groups;
  const Scratch scratch(context, job.taps() * channels * sizeof(real));
  real* weights = scratch.as<real>();
  for (int64_t tap = 0; tap < job.taps(); ++tap) {
    const int64_t stored =
        filters.first + tap / job.columns.kernel * filters.row_step + tap % job.columns.kernel * filters.column_step;
    for (int64_t i = 0; i < channels; ++i) weights[tap * channels + i] = filters.data[i * filters.stored_taps + stored];
  }
  const Range whole{inside(job.columns, 0).begin, inside(job.columns, job.columns.kernel - 1).end};
  parallel_for(job.batch * job.rows.output, cost_of(job), [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      const int64_t n = line / job.rows.output, row = line % job.rows.output;
      const Range rows = taps_inside(job.rows, row);
      for (int64_t column = 0, pixels; column < job.columns.output; column += pixels) {
        const int64_t alike = column >= whole.begin ? whole.end - column : 1;
        pixels = alike >= 8 ? 8 : alike >= 4 ? 4 : 1;
        (pixels == 8   ? sum_windows<8>
         : pixels == 4 ? sum_windows<4>
                       : sum_windows<1>)(job, weights, out, n, row, column, rows, taps_inside(job.columns, column));
      }
    }
  });
}

int64_t partial_sums(const Correlation& job, int threads) { return lesser(threads, job.batch * job.rows.output); }

void weight_gradient(const Context&, const Correlation& job, const real* dy, const PartialSums& sums) {
  const int64_t channels = job.groups;
  // A run of pixels stays in the first-level cache for all taps.
  const int64_t run = greater(2048 / channels, 16);
  parallel_tasks(sums.count, cost_of(job), static_cast<int>(sums.count), [&](int64_t part, int) {
    real* totals = sums[part];
    for (int64_t i = 0; i < sums.size; ++i) totals[i] = 0;
    const Span lines = share_of(job.batch * job.rows.output, part, sums.count);
    for (int64_t line = lines.first; line < lines.first + lines.count; ++line) {
      const int64_t n = line / job.rows.output, row = line % job.rows.output;
      const Range rows = taps_inside(job.rows, row);
      for (int64_t start = 0; start < job.columns.output; start += run)
        for (int64_t c = 0; c < job.columns.kernel; ++c) {
          const Range range = inside(job.columns, c);
          const int64_t first = greater(range.begin, start), count = lesser(range.end, start + run) - first;
          for (int64_t r = rows.begin; r < rows.end && count > 0; r += 3)
            (rows.end - r >= 3   ? sum_taps<3>
             : rows.end - r == 2 ? sum_taps<2>
                                 : sum_taps<1>)(job,
                                                job.pixel(n, job.rows.position(row, r), job.columns.position(first, c)),
                                                dy + (line * job.columns.output + first) * channels, count,
                                                totals + (r * job.columns.kernel + c) * channels);
        }
    }
  });
}

}  // namespace

constinit const Algorithm depthwise{correlate, partial_sums, weight_gradient};

}  // namespace pydl::cpu::PYDL_COPY
