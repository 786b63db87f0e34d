#include "cpu/winograd_tiles.h"

#include "cpu/winograd_transforms.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

using namespace transforms;

// Calls body<taps, side>(). float64 has no use for these transforms, so it compiles none.
template <int kTaps = kFewestTaps, class Body>
PYDL_INLINE void with_sizes(const Tiling& tiling, const Body& body) {
  if constexpr (kSingle && kTaps <= kMostTaps) {
    if (tiling.taps != kTaps) return with_sizes<kTaps + 1>(tiling, body);
    body.template operator()<kTaps, kPoints + 1 - kTaps>();
  }
}

// Some channels of a channels-last image, seen with the given padding.
struct Source {
  const real* data;
  int64_t height, width, pixel_stride, channels, row_padding, column_padding;
};

template <class Transform, bool kWhole>
__attribute__((noinline)) void transform_in(const Source& image, const Tiling::Corner& corner, int64_t channel,
                                            Matrices to) {
  const int64_t top = corner.row - image.row_padding, left = corner.column - image.column_padding;
  const int64_t step = image.pixel_stride, pitch = image.width * step, height = image.height, width = image.width;
  const int64_t lanes = kWhole ? kLanes : lesser(kLanes, image.channels - channel);
  const real* from = image.data + (corner.n * height + top) * pitch + left * step + channel;
  transform_square<Transform>(
      [=](int i, int j) PYDL_LAMBDA {
        const bool inside = static_cast<uint64_t>(top + i) < static_cast<uint64_t>(height) &&
                            static_cast<uint64_t>(left + j) < static_cast<uint64_t>(width);
        return kWhole || inside ? Vec::load(from + i * pitch + j * step, lanes) : Vec(0);
      },
      [=](int i, int j, Vec v) PYDL_LAMBDA { v.store(to[i * kPoints + j]); });
}

// place(tile, channel) is where a vector goes in each matrix.
template <class Transform, class Place>
PYDL_INLINE void transform_tiles(const Source& image, const Tiling& tiling, Span tiles, Matrices to,
                                 const Place& place) {
  for (int64_t tile = 0; tile < tiles.count; ++tile) {
    const Tiling::Corner corner = tiling.corner(tiles.first + tile);
    const int64_t top = corner.row - image.row_padding, left = corner.column - image.column_padding;
    const bool inside =
        top >= 0 && left >= 0 && top + Transform::kFrom <= image.height && left + Transform::kFrom <= image.width;
    for (int64_t channel = 0; channel < image.channels; channel += kLanes)
      (inside && channel + kLanes <= image.channels
           ? transform_in<Transform, true>
           : transform_in<Transform, false>)(image, corner, channel, {to.data + place(tile, channel), to.stride});
  }
}

template <int kSide, bool kWhole>
__attribute__((noinline)) void transform_out(Matrices from, const Destination& out, int64_t offset, int64_t channel,
                                             int64_t rows, int64_t columns, int64_t count) {
  const int64_t lanes = kWhole ? kLanes : count, pitch = out.row_stride, step = out.column_stride;
  const Vec bias = out.bias ? Vec::load(out.bias + channel, lanes) : Vec(0);
  real* to = out.data + offset + channel;
  transform_square<Combine<kSide, false>>([=](int i, int j) PYDL_LAMBDA { return Vec::load(from[i * kPoints + j]); },
                                          [=](int i, int j, Vec v) PYDL_LAMBDA {
                                            if (kWhole || (i < rows && j < columns))
                                              (v + bias).store(to + i * pitch + j * step, lanes);
                                          });
}

}  // namespace

void spread_tiles(const Correlation& job, Span tiles, Span inputs, Matrices to) {
  const Source image{job.image + inputs.first, job.rows.input,     job.columns.input, job.inputs, inputs.count,
                     job.rows.padding,         job.columns.padding};
  const int64_t pitch = round_up(inputs.count, kLanes);
  transform_tiles<Spread>(image, Tiling(job), tiles, to,
                          [=](int64_t tile, int64_t channel) { return tile * pitch + channel; });
}

void evaluate_gradient(const Correlation& job, const real* dy, Span tiles, Span outputs, Matrices to) {
  const Source image{dy + outputs.first, job.rows.output, job.columns.output, job.outputs, outputs.count, 0, 0};
  const Packing packing{tiles.count, outputs.count};
  const Tiling tiling(job);
  with_sizes(tiling, [&]<int kTaps, int kSide>() {
    transform_tiles<Evaluate<kSide, false>>(image, tiling, tiles, to,
                                            [=](int64_t tile, int64_t channel) { return packing.at(tile, channel); });
  });
}

void evaluate_filters(const Correlation& job, const Filters& filters, Span inputs, Span outputs, int64_t depth,
                      Matrices to) {
  const Packing packing{depth, outputs.count};
  with_sizes(Tiling(job), [&]<int kTaps, int kSide>() {
    // A few inputs' taps at a time. Those that a kernel lacks stay zero.
    constexpr int64_t kAtOnce = 16;
    Vec staged[kAtOnce][kTaps][kTaps];
    if (job.taps() < kTaps * kTaps) __builtin_memset(staged, 0, sizeof staged);
    for (int64_t input = 0; input < inputs.count; input += kAtOnce)
      for_vectors(outputs.count, [&](int64_t output, int64_t lanes) {
        const int64_t count = lesser(kAtOnce, inputs.count - input);
        filters.copy(job, 0, {inputs.first + input, count}, {outputs.first + output, lanes},
                     {reinterpret_cast<real*>(staged), kTaps * kTaps * kLanes, kTaps * kLanes, kLanes});
        for (int64_t i = 0; i < count; ++i) {
          const Matrices out{to.data + packing.at(input + i, output), to.stride};
          transform_square<Evaluate<kTaps, true>>([&](int r, int c) PYDL_LAMBDA { return staged[i][r][c]; },
                                                  [=](int r, int c, Vec v)
                                                      PYDL_LAMBDA { v.store(out[r * kPoints + c]); });
        }
      });
  });
}

void combine_tiles(const Correlation& job, Matrices from, Span tiles, Span outputs, const Destination& out) {
  const Tiling tiling(job);
  const int64_t pitch = round_up(outputs.count, kLanes);
  with_sizes(tiling, [&]<int kTaps, int kSide>() {
    for (int64_t tile = 0; tile < tiles.count; ++tile) {
      const Tiling::Corner corner = tiling.corner(tiles.first + tile);
      const int64_t rows = job.rows.output - corner.row, columns = job.columns.output - corner.column;
      for (int64_t channel = 0; channel < outputs.count; channel += kLanes) {
        const int64_t lanes = lesser(kLanes, outputs.count - channel);
        (rows >= kSide && columns >= kSide && lanes == kLanes
             ? transform_out<kSide, true>
             : transform_out<kSide, false>)({from.data + tile * pitch + channel, from.stride}, out,
                                            out.at(corner.n, corner.row, corner.column), outputs.first + channel, rows,
                                            columns, lanes);
      }
    }
  });
}

void combine_filters(const Correlation& job, Matrices from, Span inputs, Span outputs, real* sums) {
  const int64_t pitch = round_up(outputs.count, kLanes), tap_stride = job.inputs * job.outputs;
  const int64_t height = job.rows.kernel, width = job.columns.kernel;
  with_sizes(Tiling(job), [&]<int kTaps, int kSide>() {
    for (int64_t i = 0; i < inputs.count; ++i)
      for (int64_t o = 0; o < outputs.count; o += kLanes) {
        const Matrices in{from.data + i * pitch + o, from.stride};
        real* to = sums + (inputs.first + i) * job.outputs + outputs.first + o;
        const int64_t lanes = lesser(kLanes, outputs.count - o);
        transform_square<Combine<kTaps, true>>([=](int r, int c) PYDL_LAMBDA { return Vec::load(in[r * kPoints + c]); },
                                               [=](int r, int c, Vec v) PYDL_LAMBDA {
                                                 if (r < height && c < width)
                                                   v.store(to + (r * width + c) * tap_stride, lanes);
                                               });
      }
  });
}

}  // namespace pydl::cpu::PYDL_COPY
