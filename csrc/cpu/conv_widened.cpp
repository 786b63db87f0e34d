// Several neighbouring output pixels as one pixel with more channels: the window grows to cover all of theirs, and each
// one's weights sit at its own place in it, among zeros.
#include "cpu/correlation.h"

namespace pydl::cpu::PYDL_COPY {

Correlation widened(Correlation job, int64_t pixels) {
  job.outputs *= pixels;
  job.columns.kernel += (pixels - 1) * job.columns.stride;
  job.columns.stride *= pixels;
  job.columns.output = ceil_div(job.columns.output, pixels);
  return job;
}

void correlate_widened(const Context& context, const Algorithm& algorithm, const Correlation& job,
                       const Filters& filters, const Destination& out, int64_t pixels) {
  const Correlation wide = widened(job, pixels);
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
  Images images = out.images;
  if (!images.planar() && images.column_stride == job.outputs && images.width % pixels == 0)
    images.width /= pixels, images.channels = images.column_stride = wide.outputs;
  algorithm.correlate(context, wide, Filters::dense(wide, weights), {images, out.bias ? bias : nullptr});
}

}  // namespace pydl::cpu::PYDL_COPY
