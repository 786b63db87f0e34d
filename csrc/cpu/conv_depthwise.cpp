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

// Calls visit(tap, outputs, input) for each tap that meets the image in one line of the output; `input` is the pixel
// under the tap for the first of those outputs.
template <class Visit>
PYDL_INLINE void for_line_taps(const Correlation& job, int64_t line, const Visit& visit) {
  for (int64_t c = 0; c < job.columns.kernel; ++c) {
    const Range range = inside(job.columns, c);
    for (int64_t r = 0; r < job.rows.kernel && range.begin < range.end; ++r) {
      const int64_t row = job.rows.position(line % job.rows.output, r);
      if (row >= 0 && row < job.rows.input)
        visit(r * job.columns.kernel + c, range,
              job.pixel(line / job.rows.output, row, job.columns.position(range.begin, c)));
    }
  }
}

Nanoseconds cost_of(const Correlation& job) {
  return 0.5 * job.pixels() * (job.taps() + 1) * ceil_div(job.groups, kLanes);
}

void correlate(const Context& context, const Correlation& job, const Filters& filters, const Destination& out) {
  const int64_t channels = job.groups, step = job.columns.stride * channels, stride = out.column_stride;
  const Scratch scratch(context, job.taps() * channels * sizeof(real));
  real* weights = scratch.as<real>();
  for (int64_t tap = 0; tap < job.taps(); ++tap) {
    const int64_t stored =
        filters.first + tap / job.columns.kernel * filters.row_step + tap % job.columns.kernel * filters.column_step;
    for (int64_t i = 0; i < channels; ++i) weights[tap * channels + i] = filters.data[i * filters.stored_taps + stored];
  }
  parallel_for(job.batch * job.rows.output, cost_of(job), [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      real* sums = out.data + out.at(line / job.rows.output, line % job.rows.output, 0);
      for (int64_t column = 0; column < job.columns.output; ++column)
        for_vectors(channels, [&](int64_t i, int64_t lanes) PYDL_LAMBDA {
          (out.bias ? Vec::load(out.bias + i, lanes) : Vec(0)).store(sums + column * stride + i, lanes);
        });
      for_line_taps(job, line, [&](int64_t tap, Range range, const real* input) PYDL_LAMBDA {
        for_vectors(channels, [=](int64_t i, int64_t lanes) PYDL_LAMBDA {
          const Vec weight = Vec::load(weights + tap * channels + i, lanes);
          const real* x = input + i;
          real* y = sums + range.begin * stride + i;
          for (int64_t left = range.end - range.begin; left > 0; --left, x += step, y += stride)
            fma(Vec::load(x, lanes), weight, Vec::load(y, lanes)).store(y, lanes);
        });
      });
    }
  });
}

int64_t partial_sums(const Correlation& job, int threads) { return lesser(threads, job.batch * job.rows.output); }

void weight_gradient(const Context&, const Correlation& job, const real* dy, const PartialSums& sums) {
  const int64_t channels = job.groups, step = job.columns.stride * channels, lines = job.batch * job.rows.output;
  parallel_tasks(sums.count, cost_of(job), static_cast<int>(sums.count), [&](int64_t part, int) {
    real* totals = sums[part];
    for (int64_t i = 0; i < sums.size; ++i) totals[i] = 0;
    for (int64_t line = lines * part / sums.count; line < lines * (part + 1) / sums.count; ++line)
      for_line_taps(job, line, [&](int64_t tap, Range range, const real* input) PYDL_LAMBDA {
        const real* gradient = dy + (line * job.columns.output + range.begin) * channels;
        for_vectors(channels, [=](int64_t i, int64_t lanes) PYDL_LAMBDA {
          Vec sum(0);
          const real *x = input + i, *g = gradient + i;
          for (int64_t left = range.end - range.begin; left > 0; --left, x += step, g += channels)
            sum = fma(Vec::load(x, lanes), Vec::load(g, lanes), sum);
          real* total = totals + tap * channels + i;
          (Vec::load(total, lanes) + sum).store(total, lanes);
        });
      });
  });
}

}  // namespace

constinit const Algorithm depthwise{correlate, partial_sums, weight_gradient};

}  // namespace pydl::cpu::PYDL_COPY
