// Reading images at given positions. The taps are found for a vector of positions at a time, and each position then
// blends its pixels by vectors of channels.
#include "kernels/grid.h"

#include "cpu/simd/math.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

template <int kFirst>
struct EveryOther {
  static constexpr int at(int i) { return 2 * i + kFirst; }
};

// The pixels and the weights of a run of positions. A pixel outside the image is -1.
template <int kTaps>
struct Taps {
  static constexpr int64_t kPoints = 64;
  using Lane = std::conditional_t<kSingle, int32_t, int64_t>;

  PYDL_INLINE Taps(const GridSample& job, const real* grid, int64_t count) {
    const auto width = static_cast<Lane>(job.width), height = static_cast<Lane>(job.height);
    for (int64_t i = 0; i < count; i += kLanes) {
      const int64_t left = 2 * lesser(count - i, kLanes);
      const Vec low = Vec::load(grid + 2 * i, lesser(left, kLanes));
      const Vec high = left > kLanes ? Vec::load(grid + 2 * i + kLanes, left - kLanes) : Vec(0);
      const auto x = formula::grid_taps(job.options, 0, job.width, shuffle<EveryOther<0>>(low, high));
      const auto y = formula::grid_taps(job.options, 1, job.height, shuffle<EveryOther<1>>(low, high));
      for (int tap = 0; tap < kTaps; ++tap) {
        const NativeBits column = __builtin_convertvector(x.first.raw, NativeBits) + tap % 2;
        const NativeBits row = __builtin_convertvector(y.first.raw, NativeBits) + tap / 2;
        const NativeBits inside = (column >= 0) & (column < width) & (row >= 0) & (row < height);
        const NativeBits pixel = ((row & inside) * width + column) | ~inside;
        __builtin_memcpy(pixels[tap] + i, &pixel, sizeof pixel);
        (x.weights[tap % 2] * y.weights[tap / 2]).store(weights[tap] + i);
      }
    }
  }

  alignas(64) Lane pixels[kTaps][kPoints];
  alignas(64) real weights[kTaps][kPoints];
};

// Calls body(taps, i, sample) for the positions from `begin` to `end` of image `n`.
template <int kTaps, class Body>
PYDL_INLINE void for_points(const GridSample& job, int64_t n, int64_t begin, int64_t end, const Body& body) {
  for (int64_t at = n * job.points + begin, stop = n * job.points + end; at < stop; at += Taps<kTaps>::kPoints) {
    const int64_t count = lesser(stop - at, Taps<kTaps>::kPoints), channels = job.channels;
    const Taps<kTaps> taps(job, static_cast<const real*>(job.grid) + 2 * at, count);
    body(taps, count, static_cast<real*>(job.samples) + at * channels);
  }
}

template <int kTaps>
void sample(const GridSample& job, int64_t n, int64_t begin, int64_t end) {
  const int64_t channels = job.channels, area = job.height * job.width;
  const real* image = static_cast<const real*>(job.image) + n * area * channels;
  for_points<kTaps>(job, n, begin, end, [&](const Taps<kTaps>& taps, int64_t count, real* out) PYDL_LAMBDA {
    if (job.planar) {
      for (int64_t c = 0; c < channels; ++c)
        for (int64_t i = 0; i < count; ++i) {
          real sum = 0;
          for (int t = 0; t < kTaps; ++t)
            sum += taps.weights[t][i] * (taps.pixels[t][i] < 0 ? 0 : image[c * area + taps.pixels[t][i]]);
          out[i * channels + c] = sum;
        }
      return;
    }
    for (int64_t i = 0; i < count; ++i, out += channels)
      for_vectors(channels, [&](int64_t c, int64_t lanes) PYDL_LAMBDA {
        Vec sum(0);
        for (int t = 0; t < kTaps; ++t) {
          const int64_t pixel = taps.pixels[t][i];
          sum = fma(pixel < 0 ? Vec(0) : Vec::load(image + pixel * channels + c, lanes), Vec(taps.weights[t][i]), sum);
        }
        sum.store(out + c, lanes);
      });
  });
}

template <int kTaps>
void splat(const GridSample& job, int64_t n) {
  const int64_t channels = job.channels, area = job.height * job.width;
  real* image = static_cast<real*>(job.image) + n * area * channels;
  __builtin_memset(image, 0, area * channels * sizeof(real));
  for_points<kTaps>(job, n, 0, job.points, [&](const Taps<kTaps>& taps, int64_t count, const real* in) PYDL_LAMBDA {
    if (job.planar) {
      for (int64_t c = 0; c < channels; ++c)
        for (int64_t i = 0; i < count; ++i)
          for (int t = 0; t < kTaps; ++t)
            if (taps.pixels[t][i] >= 0)
              image[c * area + taps.pixels[t][i]] += taps.weights[t][i] * in[i * channels + c];
      return;
    }
    // One tap of all the positions comes first, since the next tap's partial vectors overlap these.
    for (int t = 0; t < kTaps; ++t)
      for (int64_t i = 0; i < count; ++i) {
        if (taps.pixels[t][i] < 0) continue;
        real* pixel = image + taps.pixels[t][i] * channels;
        for_vectors(channels, [&](int64_t c, int64_t lanes) PYDL_LAMBDA {
          fma(Vec::load(in + i * channels + c, lanes), Vec(taps.weights[t][i]), Vec::load(pixel + c, lanes))
              .store(pixel + c, lanes);
        });
      }
  });
}

}  // namespace

template <>
void Backend::run(const Context&, const GridSample& job) {
  const int64_t points = job.batch * job.points;
  const Nanoseconds cost =
      static_cast<double>(points) * (2 + static_cast<double>(job.channels) * (job.planar ? 1 : 2.0 / kLanes));
  const bool nearest = job.options.nearest;
  if (job.transposed) {
    const auto clearing = 0.05 * static_cast<double>(job.batch * job.channels * job.height * job.width);
    return parallel_for(job.batch, 2 * cost + clearing, [&](int64_t begin, int64_t end) {
      for (int64_t n = begin; n < end; ++n) nearest ? splat<1>(job, n) : splat<4>(job, n);
    });
  }
  parallel_for(points, cost, [&](int64_t begin, int64_t end) {
    for (int64_t n = begin / job.points; n * job.points < end; ++n) {
      const int64_t first = greater(begin - n * job.points, 0), last = lesser(end - n * job.points, job.points);
      nearest ? sample<1>(job, n, first, last) : sample<4>(job, n, first, last);
    }
  });
}

}  // namespace pydl::cpu::PYDL_COPY
