// The contract of reading images at given positions, and the formula that both devices use.
#pragma once

#include "kernels/scalar_math.h"

namespace pydl {

enum class GridPadding { Zeros, Border, Reflection };

struct GridOptions {
  GridPadding padding;
  bool nearest, corners;
  bool slopes[2];  // along x and y: whether to give the derivative by that coordinate, in place of the value
};

// samples = the image at the positions `grid` [batch, points, 2], blended by the weights of formula::grid_taps. Pixels
// outside the image count as 0. The image is [batch, channels, height, width] and the samples [batch, channels, points]
// if `planar`, and otherwise both are channels-last. An image has fewer than 2^31 pixels, and if planar at least 2.
// `transposed` applies the transpose of that linear map: it reads `samples` and overwrites `image`. No size is 0.
struct GridSample {
  GridOptions options;
  int64_t batch, channels, height, width, points;
  bool planar, transposed;
  const void* grid;
  void *image, *samples;
};

namespace formula {

// Pixel `first` and the next, and their weights. `first` is whole, from -2 to the size; the next is unused if nearest.
template <class V>
struct GridTaps {
  V first, weights[2];
};

// For a coordinate from -1 to 1 along `axis` (0 for x), which has `size` pixels.
template <class V>
PYDL_INLINE GridTaps<V> grid_taps(const GridOptions& options, int axis, int64_t size, V position) {
  const V zero(0), one(1), span(size - options.corners), last(size - 1);
  V slope = span * V(0.5), place = (position + one) * slope;
  if (options.padding == GridPadding::Reflection && size > options.corners) {
    const V period = span + span, phase = abs(place) - floor(abs(place) / period) * period;
    slope = select(place < zero, -slope, slope);
    slope = select(phase > span, -slope, slope);
    place = select(phase > span, period - phase, phase);
  }
  if (!options.corners) place = place - V(0.5);
  if (options.padding != GridPadding::Zeros) {
    slope = select((place > zero) & (place < last), slope, zero);
    place = select(place < zero, zero, select(place > last, last, place));
  }
  const V first = options.nearest ? rint(place) : floor(place), ahead = place - first;
  // Also a NaN lands outside.
  const V near = select((first >= -one) & (first <= last), first, V(-2));
  if (options.nearest) return {near, {one, zero}};
  if (options.slopes[axis]) return {near, {-slope, slope}};
  return {near, {one - ahead, ahead}};
}

}  // namespace formula
}  // namespace pydl
