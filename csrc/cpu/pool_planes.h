// Pooling of images and volumes that have a single channel.
#pragma once

#include "cpu/simd/vec.h"
#include "kernels/pool.h"

namespace pydl::cpu::PYDL_COPY {

void pool_planes(const Context& context, const MaxPool& pool);
void pool_planes(const Context& context, const AvgPool& pool);
// The backward half of that.
void spread_means(const Context& context, const AvgPool& pool);

// A window's taps on one axis, and that axis' factor of its divisor.
struct Span {
  int64_t begin, count;
  real divisor;
};

// How many windows end within the input.
PYDL_INLINE int64_t whole_windows(const Window& window) {
  const int64_t room = window.input + window.padding - window.span();
  return room < 0 ? 0 : room / window.stride + 1;
}

// The windows of all three axes. The columns in [first, last) are those that share vectors, and have no entry.
class Spans {
 public:
  Spans(const Context& context, const PoolShape& shape, bool shared, bool count_padding, int64_t divisor)
      : first(shared ? lesser(ceil_div(shape.columns.padding, shape.columns.stride), shape.columns.output) : 0),
        last(shared ? greater(first, whole_windows(shape.columns)) : 0),
        scratch_(context,
                 (shape.layers.output + shape.rows.output + shape.columns.output - (last - first)) * sizeof(Span)) {
    Span* next = scratch_.as<Span>();
    const auto list = [&](const Window& window, int64_t begin, int64_t end, int64_t fixed) {
      const Span* listed = next;
      for (int64_t out = begin; out < end; ++out) {
        const formula::Taps taps = formula::pool_taps(window, shape.adaptive, out);
        const int64_t length = taps.end - taps.begin;
        const int64_t count = window.dilation == 1 ? length : ceil_div(length, window.dilation);
        *next++ = {taps.begin, count, static_cast<real>(divisor ? fixed : count_padding ? taps.padded_count : count)};
      }
      return listed;
    };
    layers = list(shape.layers, 0, shape.layers.output, divisor);
    rows = list(shape.rows, 0, shape.rows.output, 1);
    columns = list(shape.columns, 0, first, 1);
    list(shape.columns, last, shape.columns.output, 1);
    shared_divisor = divisor ? 1 : static_cast<real>(shape.columns.kernel);
  }

  const int64_t first, last;
  const Span *layers, *rows, *columns;
  real shared_divisor;

 private:
  Scratch scratch_;
};

// The taps of a window, as offsets from its corner.
struct Box {
  int64_t layers, height, width;
  int64_t deep, down, right;

  template <bool kSkipFirst = false, class Visit>
  PYDL_INLINE void for_rows(const Visit& visit) const {
    for (int64_t layer = 0; layer < layers; ++layer)
      for (int64_t row = kSkipFirst && layer == 0; row < height; ++row) visit(layer * deep + row * down);
  }
  // The same, with the width. The compiler can tell from it when a row is one partial vector, and drop the loop.
  template <class Visit>
  PYDL_INLINE void for_wide_rows(const Visit& visit) const {
    if (width < kLanes)
      return for_rows([&, n = greater(1, lesser(width, kLanes - 1))](int64_t row) PYDL_LAMBDA { visit(row, n); });
    for_rows([&](int64_t row) PYDL_LAMBDA { visit(row, width); });
  }
  PYDL_INLINE int64_t last_tap() const { return (layers - 1) * deep + (height - 1) * down + (width - 1) * right; }
};

}  // namespace pydl::cpu::PYDL_COPY
