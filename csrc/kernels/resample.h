// The contract of resizing, and the filters that both devices use.
#pragma once

#include "core/compiler.h"

namespace pydl {

// None leaves an axis as it is. The smooth filters widen as the axis shrinks, against aliasing.
enum class Filter { None, Nearest, NearestExact, Linear, Cubic, SmoothLinear, SmoothCubic };

struct ResampledAxis {
  Filter filter;
  bool corners;  // whether the first and the last outputs lie on the first and the last inputs
  int64_t input, output;
  double step;  // from one output to the next, in inputs
};

// The inputs that one output of an axis blends. Near an end, several taps may read the same one.
template <class T>
class FilterTaps {
 public:
  PYDL_INLINE FilterTaps(const ResampledAxis& axis, int64_t out) : filter_(axis.filter), last_(axis.input - 1) {
    const T step = static_cast<T>(axis.step), centre = step * (static_cast<T>(out) + T(0.5));
    if (filter_ == Filter::None) {
      first_ = out;
    } else if (filter_ <= Filter::NearestExact) {
      // In float32 for every type, as in PyTorch.
      const float place = static_cast<float>(out) + (filter_ == Filter::Nearest ? 0.0f : 0.5f);
      first_ = static_cast<int64_t>(place * static_cast<float>(axis.step));
    } else if (filter_ <= Filter::Cubic) {
      T place = axis.corners ? step * static_cast<T>(out) : centre - T(0.5);
      if (filter_ == Filter::Linear && place < 0) place = 0;
      const int64_t below = static_cast<int64_t>(place) - (place < 0);
      count_ = filter_ == Filter::Linear ? 2 : 4;
      first_ = below + 1 - count_ / 2;
      ahead_ = place - static_cast<T>(below);
    } else {
      const T width = step > 1 ? step : 1, reach = filter_ == Filter::SmoothLinear ? width : 2 * width;
      first_ = greater(static_cast<int64_t>(centre - reach + T(0.5)), 0);
      count_ = lesser(static_cast<int64_t>(centre + reach + T(0.5)), axis.input) - first_;
      ahead_ = centre - static_cast<T>(first_) - T(0.5);
      narrowing_ = 1 / width;
      T total = 0;
      for (int64_t tap = 0; tap < count_; ++tap) total += weight(tap);
      if (total != 0) share_ = 1 / total;
    }
  }

  // No output of the axis has more taps.
  static PYDL_INLINE int64_t most(const ResampledAxis& axis) {
    if (axis.filter <= Filter::NearestExact) return 1;
    if (axis.filter <= Filter::Cubic) return axis.filter == Filter::Linear ? 2 : 4;
    return lesser(axis.input, 4 * static_cast<int64_t>(axis.step) + 8 + (axis.input >> 20));
  }

  PYDL_INLINE int64_t count() const { return count_; }
  PYDL_INLINE int64_t index(int64_t tap) const { return lesser(greater(first_ + tap, 0), last_); }

  PYDL_INLINE T weight(int64_t tap) const {
    if (filter_ <= Filter::NearestExact) return 1;
    if (filter_ == Filter::Linear) return tap ? ahead_ : 1 - ahead_;
    const T offset = (static_cast<T>(tap - (filter_ == Filter::Cubic)) - ahead_) * narrowing_;
    const T distance = offset < 0 ? -offset : offset;
    if (filter_ == Filter::SmoothLinear) return distance < 1 ? (1 - distance) * share_ : 0;
    // Keys' cubic convolution.
    const T a = filter_ == Filter::Cubic ? T(-0.75) : T(-0.5);
    if (distance < 1) return (((a + 2) * distance - (a + 3)) * distance * distance + 1) * share_;
    return distance < 2 ? a * (distance - 1) * (distance - 2) * (distance - 2) * share_ : 0;
  }

 private:
  Filter filter_;
  int64_t last_, first_, count_ = 1;
  T ahead_ = 0, narrowing_ = 1, share_ = 1;
};

// Row-major `in` [outer, the three axes' inputs, inner] to `out` [outer, their outputs, inner]. Each output is the sum,
// over every choice of one tap for each axis, of the input there times the three weights. `transposed` applies the
// transpose of that linear map, so `in` has the outputs' sizes and `out` the inputs'. No size is 0.
struct Resample {
  ResampledAxis axes[3];
  int64_t outer, inner;
  bool transposed;
  const void* in;
  void* out;
};

}  // namespace pydl
