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
  const int64_t height = job.rows.kernel, width = job.columns.kernel, vectors = job.inputs * job.taps();
  const Scratch scratch(context, (vectors * kLanes + size + wide.outputs) * sizeof(real));
  real *narrow = scratch.as<real>(), *weights = narrow + vectors * kLanes, *bias = weights + size;
  for (int64_t i = 0; i < size; ++i) weights[i] = 0;
  for (int64_t i = 0; i < wide.outputs; ++i) bias[i] = out.bias ? out.bias[i % job.outputs] : 0;
  filters.copy(job, 0, {0, job.inputs}, {0, job.outputs}, {narrow, job.taps() * kLanes, width * kLanes, kLanes});
  for (int64_t channel = 0; channel < wide.outputs; ++channel) {
    real* to = weights + channel * job.inputs * taps + channel / job.outputs * job.columns.stride;
    const real* from = narrow + channel % job.outputs;
    for (int64_t row = 0; row < job.inputs * height; ++row, to += wide.columns.kernel)
      for (int64_t c = 0; c < width; ++c, from += kLanes) to[c] = *from;
  }
  direct.correlate(context, wide, {weights, taps, job.inputs * taps, taps, 0, wide.columns.kernel, 1},
                   {out.data, out.image_stride, out.row_stride, wide.outputs, bias});
  Destination last = out;
  last.data += wide.columns.output * wide.outputs;
  if (rest.columns.output) direct.correlate(context, rest, filters, last);
}

}  // namespace pydl::cpu::PYDL_COPY
