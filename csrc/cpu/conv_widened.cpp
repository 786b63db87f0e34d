// Several neighbouring output pixels as one pixel with more channels: the window grows to cover all of theirs, and each
// one's weights sit at its own place in it, among zeros.
#include "cpu/correlation.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

Correlation widened(Correlation job, int64_t pixels) {
  job.outputs *= pixels;
  job.columns.kernel += (pixels - 1) * job.columns.stride;
  job.columns.stride *= pixels;
  job.columns.output /= pixels;
  return job;
}

// The last columns, which do not fill a wide pixel.
Correlation left_over(Correlation job, int64_t pixels) {
  job.columns.padding -= job.columns.output / pixels * pixels * job.columns.stride;
  job.columns.output %= pixels;
  return job;
}

}  // namespace

int64_t best_widening(const Correlation& job, const Destination& out) {
  if (job.groups > 1 || job.columns.dilation > 1 || out.column_stride != job.outputs || job.taps() == 0) return 1;
  int64_t best = 1;
  double least = 0.85 * (winograd_wins(job) ? winograd_work(job) : job.multiply_adds());
  for (int64_t pixels = 2; pixels * job.outputs <= kLanes && pixels <= job.columns.output; ++pixels) {
    const double work = widened(job, pixels).multiply_adds() + left_over(job, pixels).multiply_adds();
    if (work < least) best = pixels, least = work;
  }
  return best;
}

void correlate_widened(const Context& context, const Correlation& job, const Filters& filters, const Destination& out,
                       int64_t pixels) {
  const Correlation wide = widened(job, pixels), rest = left_over(job, pixels);
  const int64_t taps = wide.taps(), size = wide.outputs * job.inputs * taps;
  const Scratch scratch(context, (size + wide.outputs) * sizeof(real));
  real *weights = scratch.as<real>(), *bias = weights + size;
  for (int64_t i = 0; i < size; ++i) weights[i] = 0;
  for (int64_t i = 0; i < wide.outputs; ++i) bias[i] = out.bias ? out.bias[i % job.outputs] : 0;
  for (int64_t input = 0; input < job.inputs; ++input)
    filters.for_taps(job, 0, input, 0, job.outputs, [&](int64_t r, int64_t c, Vec w) PYDL_LAMBDA {
      for (int64_t pixel = 0; pixel < pixels; ++pixel)
        for (int o = 0; o < job.outputs; ++o)
          weights[((pixel * job.outputs + o) * job.inputs + input) * taps + r * wide.columns.kernel + c +
                  pixel * job.columns.stride] = w[o];
    });
  direct.correlate(context, wide, {weights, taps, job.inputs * taps, taps, 0, wide.columns.kernel, 1},
                   {out.data, out.image_stride, out.row_stride, wide.outputs, bias});
  Destination last = out;
  last.data += wide.columns.output * wide.outputs;
  if (rest.columns.output) direct.correlate(context, rest, filters, last);
}

}  // namespace pydl::cpu::PYDL_COPY
