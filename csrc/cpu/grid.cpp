// Reading images at given positions. The taps are found for a vector of positions at a time. With channels last, each
// position then blends its pixels by vectors of channels. In planes, it fetches two pairs of neighbouring pixels, which
// are blended by vectors of positions.
#include "kernels/grid.h"

#include "cpu/simd/math.h"
#include "cpu/walk.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

template <int kFirst>
struct EveryOther {
  static constexpr int at(int i) { return 2 * i + kFirst; }
};

using Lane = std::conditional_t<kSingle, int32_t, int64_t>;
constexpr int64_t kPoints = 64;

// The pixels and the weights of up to kPoints positions, in two rows of two taps unless kTaps is 1.
template <int kTaps>
struct Taps {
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
        lanes(pixels[tap], i) = ((row & inside) * width + column) | ~inside;
        (x.weights[tap % 2] * y.weights[tap / 2]).store(weights[tap] + i);
        if (tap % 2 == 0) continue;
        const NativeBits first = lanes(pixels[tap - 1], i), second = lanes(pixels[tap], i),
                         last = NativeBits{} + (width * height - 2);
        const NativeBits pair = first >= 0 ? first : second > 0 ? second - 1 : NativeBits{};
        lanes(pairs[tap / 2], i) = pair < last ? pair : last;
      }
    }
  }

  typedef NativeBits Lanes __attribute__((may_alias));
  static PYDL_INLINE Lanes& lanes(const Lane* array, int64_t i) {
    return *reinterpret_cast<Lanes*>(const_cast<Lane*>(array + i));
  }

  alignas(64) Lane pixels[kTaps][kPoints];  // -1 outside the image
  alignas(64) Lane pairs[2][kPoints];       // for each row, the first of two neighbours that hold its pixels
  alignas(64) real weights[kTaps][kPoints];
};

PYDL_INLINE void sample_plane(const Taps<1>& taps, int64_t count, const real* plane, real* out) {
  for (int64_t i = 0; i < count; ++i) out[i] = taps.pixels[0][i] < 0 ? 0 : plane[taps.pixels[0][i]];
}

// A vector of the pairs of pixels that start at `firsts`.
template <int... kPair>
PYDL_INLINE Vec load_pairs(const real* plane, const Lane* firsts, std::integer_sequence<int, kPair...>) {
  if constexpr (!kSingle) return Vec::load(plane + *firsts);
  typedef double Pair __attribute__((aligned(4), may_alias));
  typedef double Pairs __attribute__((vector_size(kVectorBytes)));
  return (Native)Pairs{*reinterpret_cast<const Pair*>(plane + firsts[kPair])...};
}

// Inlined, its loads of the pairs' places would be spilled for all channels at once.
__attribute__((noinline)) void sample_plane(const Taps<4>& taps, int64_t count, const real* plane, real* out) {
  for (int64_t i = 0; i < count; i += kLanes) {
    constexpr auto kHalf = std::make_integer_sequence<int, kLanes / 2>{};
    Vec sum(0);
    for (int row = 0; row < 2; ++row) {
      const Vec low = load_pairs(plane, taps.pairs[row] + i, kHalf);
      const Vec high = load_pairs(plane, taps.pairs[row] + i + kLanes / 2, kHalf);
      const Native left = shuffle<EveryOther<0>>(low, high).raw, right = shuffle<EveryOther<1>>(low, high).raw;
      for (int tap = 2 * row; tap < 2 * row + 2; ++tap) {
        const NativeBits pixel = taps.lanes(taps.pixels[tap], i);
        const Native value = pixel == taps.lanes(taps.pairs[row], i) ? left : right;
        sum = fma(pixel < 0 ? Native{} : value, Vec::load(taps.weights[tap] + i), sum);
      }
    }
    sum.store(out + i, lesser(count - i, kLanes));
  }
}

template <int kTaps>
PYDL_INLINE void splat_plane(const Taps<kTaps>& taps, int64_t count, real* plane, const real* in) {
  for (int64_t i = 0; i < count; ++i) {
    const real value = in[i];
    for (int t = 0; t < kTaps; ++t)
      if (taps.pixels[t][i] >= 0) plane[taps.pixels[t][i]] += taps.weights[t][i] * value;
  }
}

template <int kTaps>
PYDL_INLINE void sample_pixels(const Taps<kTaps>& taps, int64_t count, int64_t channels, const real* image, real* out) {
  for (int64_t i = 0; i < count; ++i, out += channels)
    for_vectors(channels, [&](int64_t c, int64_t lanes) PYDL_LAMBDA {
      Vec sum(0);
      for (int t = 0; t < kTaps; ++t) {
        const int64_t pixel = taps.pixels[t][i];
        sum = fma(pixel < 0 ? Vec(0) : Vec::load(image + pixel * channels + c, lanes), Vec(taps.weights[t][i]), sum);
      }
      sum.store(out + c, lanes);
    });
}

// One tap of all the positions comes first, since the next tap's partial vectors overlap these.
template <int kTaps>
PYDL_INLINE void splat_pixels(const Taps<kTaps>& taps, int64_t count, int64_t channels, real* image, const real* in) {
  for (int t = 0; t < kTaps; ++t)
    for (int64_t i = 0; i < count; ++i) {
      if (taps.pixels[t][i] < 0) continue;
      real* pixel = image + taps.pixels[t][i] * channels;
      for_vectors(channels, [&](int64_t c, int64_t lanes) PYDL_LAMBDA {
        fma(Vec::load(in + i * channels + c, lanes), Vec(taps.weights[t][i]), Vec::load(pixel + c, lanes))
            .store(pixel + c, lanes);
      });
    }
}

// Serves the positions from `begin` to `end` of image `n`.
template <int kTaps>
void serve(const GridSample& given, int64_t n, int64_t begin, int64_t end) {
  const GridSample job = given;  // which no store can change
  const int64_t channels = job.channels, area = job.height * job.width;
  real* const image = static_cast<real*>(job.image) + n * area * channels;
  real* const samples = static_cast<real*>(job.samples) + n * job.points * channels;
  if (job.transposed) __builtin_memset(image, 0, area * channels * sizeof(real));
  for (; begin < end; begin += kPoints) {
    const int64_t count = lesser(end - begin, kPoints);
    const Taps<kTaps> taps(job, static_cast<const real*>(job.grid) + 2 * (n * job.points + begin), count);
    if (!job.planar && job.transposed) splat_pixels(taps, count, channels, image, samples + begin * channels);
    if (!job.planar && !job.transposed) sample_pixels(taps, count, channels, image, samples + begin * channels);
    for (int64_t c = 0; job.planar && c < channels; ++c)
      (job.transposed ? splat_plane(taps, count, image + c * area, samples + c * job.points + begin)
                      : sample_plane(taps, count, image + c * area, samples + c * job.points + begin));
  }
}

}  // namespace

template <>
void Backend::run(const Context&, const GridSample& job) {
  const int64_t points = job.batch * job.points;
  const Nanoseconds cost =
      static_cast<double>(points) * (2 + static_cast<double>(job.channels) * (job.planar ? 1 : 2.0 / kLanes));
  const Nanoseconds clearing = 0.05 * static_cast<double>(job.batch * job.channels * job.height * job.width);
  // Only one thread may add to an image.
  parallel_ranges(points, job.transposed ? job.points : kPoints, job.transposed ? 2 * cost + clearing : cost,
                  [&](int64_t begin, int64_t end) {
                    for (int64_t n = begin / job.points; n * job.points < end; ++n)
                      (job.options.nearest ? serve<1> : serve<4>)(job, n, greater(begin - n * job.points, 0),
                                                                  lesser(end - n * job.points, job.points));
                  });
}

}  // namespace pydl::cpu::PYDL_COPY
