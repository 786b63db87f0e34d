// The patches of channels-last images as a matrix, [pixel, (tap row, tap column, channel)], that is never stored:
// the product's kernel gathers its tiles straight from the images.
#pragma once

#include "cuda/divisor.cuh"
#include "cuda/gemm_tile.cuh"

namespace pydl::cuda::conv {

// Coordinates stay within this of zero, so that sums of them fit in 32 bits.
inline constexpr int kMaxCoordinate = 1 << 28;

// Along one axis of `size`, tap t of position p < count reads p * stride + start + t * step.
struct Sweep {
  int size, count, taps, stride, start, step;
};

struct Pixel {
  int image, row, column;
};

// Numbers the pixels of a batch in row-major order.
struct PixelGrid {
  Divisor rows, columns;

  __device__ __forceinline__ Pixel operator[](int index) const {
    const int line = columns.divide(index), image = rows.divide(line);
    return {image, line - image * int(rows.value), index - line * int(columns.value)};
  }
};

// A Source whose batch is the group.
struct PatchSource {
  const float* data;
  Sweep rows, columns;
  int channels, pixels, length;
  PixelGrid grid;
  Divisor group_channels, tap_columns;
  bool vectors;

  PatchSource(const void* images, int64_t batch, int64_t channels, int64_t groups, Sweep rows, Sweep columns)
      : data(static_cast<const float*>(images)),
        rows(rows),
        columns(columns),
        channels(static_cast<int>(channels)),
        pixels(static_cast<int>(batch * rows.count * columns.count)),
        length(static_cast<int>(channels / groups * rows.taps * columns.taps)),
        grid{Divisor(rows.count), Divisor(columns.count)},
        group_channels(channels / groups),
        tap_columns(greater(1, columns.taps)),
        vectors(gemm::is_vector_aligned(images, channels / groups)) {}

  // A Line is a patch's first element, and a Place a step from there. One that is past the end of the matrix has a
  // row that nothing brings back into the image.
  struct Line {
    int64_t offset;
    int row, column;
  };
  using Place = Line;
  static constexpr int kNoRow = -2 * kMaxCoordinate;

  __device__ __forceinline__ Line line(int group, int index) const {
    if (index >= pixels) return {0, kNoRow, 0};
    const Pixel pixel = grid[index];
    const int row = pixel.row * rows.stride + rows.start, column = pixel.column * columns.stride + columns.start;
    const int64_t position = (int64_t{pixel.image} * rows.size + row) * columns.size + column;
    return {position * channels + group * int(group_channels.value), row, column};
  }

  __device__ __forceinline__ Place place(int index) const {
    if (index >= length) return {0, kNoRow, 0};
    const int tap = group_channels.divide(index), tap_row = tap_columns.divide(tap);
    const int row = tap_row * rows.step, column = (tap - tap_row * columns.taps) * columns.step;
    return {(int64_t{row} * columns.size + column) * channels + (index - tap * int(group_channels.value)), row, column};
  }

  __device__ __forceinline__ const float* at(Line line, Place place, bool& valid) const {
    valid = unsigned(line.row + place.row) < unsigned(rows.size) &&
            unsigned(line.column + place.column) < unsigned(columns.size);
    return data + line.offset + place.offset;
  }
};

}  // namespace pydl::cuda::conv
