// Resizing, and reading images at given positions. A thread has one resampled element, and finds its taps itself. It
// sums them, or for the transpose adds its value to each.
#include "cuda/divisor.cuh"
#include "cuda/threads.cuh"
#include "kernels/grid.h"
#include "kernels/resample.h"

namespace pydl::cuda {
namespace {

struct Clear {
  float* out;

  __device__ void operator()(int64_t i) const { out[i] = 0; }
};

// One resampled element's side of the taps of `source`.
template <bool kTransposed>
class Blend {
 public:
  __device__ Blend(float* source, float* element)
      : source_(source), element_(element), value_(kTransposed ? *element : -0.0f) {}

  __device__ void tap(int64_t at, float weight) {
    if (kTransposed)
      atomicAdd(source_ + at, weight * value_);
    else
      value_ += weight * source_[at];
  }
  // A pixel of zeros still passes on a weight that is NaN.
  __device__ void tap_outside(float weight) {
    if (!kTransposed) value_ += weight * 0;
  }
  __device__ void finish() const {
    if (!kTransposed) *element_ = value_;
  }

 private:
  float *source_, *element_;
  float value_;
};

template <bool kTransposed>
struct Resize {
  Resample job;
  float *source, *resized;
  WideDivisor inner, outputs[3];

  __device__ void operator()(int64_t element) const {
    Blend<kTransposed> blend(source, resized + element);
    const int64_t channel = inner.peel(element);
    const FilterTaps<float> x(job.axes[2], outputs[2].peel(element)), y(job.axes[1], outputs[1].peel(element)),
        z(job.axes[0], outputs[0].peel(element));
#pragma unroll 1
    for (int64_t k = 0; k < z.count(); ++k)
#pragma unroll 1
      for (int64_t j = 0; j < y.count(); ++j) {
        const int64_t row = (element * job.axes[0].input + z.index(k)) * job.axes[1].input + y.index(j);
        const float weight = z.weight(k) * y.weight(j);
#pragma unroll 1
        for (int64_t i = 0; i < x.count(); ++i)
          blend.tap((row * job.axes[2].input + x.index(i)) * job.inner + channel, weight * x.weight(i));
      }
    blend.finish();
  }
};

template <bool kTransposed>
void resize(const Context& context, const Resample& job, const void* source, const void* resized) {
  const auto& [z, y, x] = job.axes;
  if (kTransposed)
    launch_each(context, job.outer * z.input * y.input * x.input * job.inner, Clear{static_cast<float*>(job.out)});
  const auto floats = [](const void* data) { return static_cast<float*>(const_cast<void*>(data)); };
  launch_each(context, job.outer * z.output * y.output * x.output * job.inner,
              Resize<kTransposed>{job,
                                  floats(source),
                                  floats(resized),
                                  WideDivisor(job.inner),
                                  {WideDivisor(z.output), WideDivisor(y.output), WideDivisor(x.output)}});
}

template <bool kTransposed>
struct Sample {
  GridSample job;
  WideDivisor channels, points;

  __device__ void operator()(int64_t element) const {
    const int64_t area = job.height * job.width;
    int64_t n = element, point = job.planar ? points.peel(n) : 0;
    const int64_t channel = channels.peel(n);
    if (!job.planar) point = points.peel(n);
    float* plane = static_cast<float*>(job.image) + n * job.channels * area + channel * (job.planar ? area : 1);
    Blend<kTransposed> blend(plane, static_cast<float*>(job.samples) + element);
    const float* position = static_cast<const float*>(job.grid) + 2 * (n * job.points + point);
    const auto x = formula::grid_taps(job.options, 0, job.width, position[0]);
    const auto y = formula::grid_taps(job.options, 1, job.height, position[1]);
#pragma unroll
    for (int tap = 0; tap < 4; ++tap) {
      if (tap && job.options.nearest) break;
      const int64_t column = static_cast<int64_t>(x.first) + tap % 2, row = static_cast<int64_t>(y.first) + tap / 2;
      const float weight = x.weights[tap % 2] * y.weights[tap / 2];
      if (column >= 0 && column < job.width && row >= 0 && row < job.height)
        blend.tap((row * job.width + column) * (job.planar ? 1 : job.channels), weight);
      else
        blend.tap_outside(weight);
    }
    blend.finish();
  }
};

}  // namespace

template <>
void Backend::run(const Context& context, const Resample& job) {
  job.transposed ? resize<true>(context, job, job.out, job.in) : resize<false>(context, job, job.in, job.out);
}

template <>
void Backend::run(const Context& context, const GridSample& job) {
  const int64_t count = job.batch * job.points * job.channels;
  const WideDivisor channels(job.channels), points(job.points);
  if (!job.transposed) return launch_each(context, count, Sample<false>{job, channels, points});
  launch_each(context, job.batch * job.channels * job.height * job.width, Clear{static_cast<float*>(job.image)});
  launch_each(context, count, Sample<true>{job, channels, points});
}

}  // namespace pydl::cuda
