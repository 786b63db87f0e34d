#include "cpu/generic/staging.h"

#include <algorithm>
#include <cstdlib>

#include "kernels/elementwise_formulas.h"

namespace pydl::cpu::generic {
namespace {

template <class T>
void copy_rows(Strided to, Strided from, int64_t width, int64_t height) {
  constexpr int64_t kShort = 8, kStrip = 256, kWorthCall = 256 / sizeof(T);
  if (width < kShort && height > width) {
    // Short rows: go down the columns instead, a few cache lines at a time.
    for (int64_t row = 0; row < height; row += kStrip / 4)
      for (int64_t column = 0; column < width; ++column) {
        T* out = reinterpret_cast<T*>(to.data) + row * to.pitch + column * to.step;
        const T* in = reinterpret_cast<const T*>(from.data) + row * from.pitch + column * from.step;
#pragma GCC unroll 4
        for (int64_t i = 0, rows = lesser(kStrip / 4, height - row); i < rows; ++i)
          out[i * to.pitch] = in[i * from.pitch];
      }
    return;
  }
  // Narrow strips keep a transposed operand's cache lines until they are used up.
  const int64_t strip = height > 1 && std::abs(from.step) > greater(std::abs(from.pitch), 1) ? kStrip : width;
  for (int64_t column = 0; column < width; column += strip) {
    const int64_t count = lesser(strip, width - column);
    for (int64_t row = 0; row < height; ++row) {
      T* out = reinterpret_cast<T*>(to.data) + row * to.pitch + column * to.step;
      const T* in = reinterpret_cast<const T*>(from.data) + row * from.pitch + column * from.step;
      if (to.step == 1 && from.step == 1 && count >= kShort) {
        std::memmove(out, in, count * sizeof(T));
      } else if (to.step == 1 && from.step == 0) {
        if (*in == 0 && count >= kWorthCall)
          std::memset(out, 0, count * sizeof(T));
        else
          std::fill_n(out, count, T{*in});
      } else if (to.step == 1 && from.step == -1) {
        std::reverse_copy(in + 1 - count, in + 1, out);
      } else {
#pragma GCC unroll 4
        for (int64_t i = 0; i < count; ++i) out[i * to.step] = in[i * from.step];
      }
    }
  }
}

}  // namespace

void copy_rectangle(int64_t size, const Strided& to, const Strided& from, int64_t width, int64_t height) {
  if (size > 1 && to.step == 1 && from.pitch == 1 && from.step > 1 && lesser(width, height) >= 8)
    return (size == 4 ? transpose_words
                      : float64::transpose_tile)({from.data, to.data, from.step, to.pitch, width, height});
  with_size(size, [&]<class T>(T) { vectorised([=] { copy_rows<T>(to, from, width, height); }); });
}

void Elements::bind(const Loop& loop, int index, DType dtype) {
  const Operand& operand = loop.operands[index];
  size_ = item_size(dtype);
  first_ = {operand.data ? static_cast<char*>(operand.data) : constant_, stride_of(loop, index, 0),
            stride_of(loop, index, 1)};
  if (operand.data) return;
  with_type(dtype, [&]<class T>(T) {
    const Scalar& constant = operand.constant;
    const T value = is_floating(constant.type) ? formula::convert<T>(constant.real) : static_cast<T>(constant.integer);
    std::memcpy(constant_, &value, sizeof value);
  });
}

void run_staged(const Loop& loop, const Types& types, Nanoseconds per_point,
                void (*body)(const void*, void* const*, int64_t), const void* closure) {
  constexpr int64_t kBufferBytes = 8192;
  const int operands = loop.operand_count;
  Elements elements[Loop::kMaxOperands];
  bool transposed = false, buffered = false;
  int64_t stretch = kBufferBytes;
  for (int i = 0; i < operands; ++i) {
    elements[i].bind(loop, i, types[i]);
    stretch = lesser(stretch, kBufferBytes / elements[i].size());
    buffered |= stride_of(loop, i, 0) != 1;
    transposed |= stride_of(loop, i, 0) > 1 && stride_of(loop, i, 1) == 1;
  }

  parallel_rectangles(
      loop, per_point + (transposed ? 0.3 : 0), [&](const int64_t* offsets, int64_t width, int64_t height) {
        alignas(64) char buffers[Loop::kMaxOperands][kBufferBytes];
        // Short rows are taken several at a time, and so are pieces of rows that one operand holds as columns.
        const int64_t span = transposed && height >= 8 ? 64 : buffered ? stretch : width;
        const int64_t rows_at_once =
            height > 1 && lesser(span, width) <= stretch / 16 ? stretch / lesser(span, width) : 1;
        for (int64_t row = 0; row < height; row += rows_at_once)
          for (int64_t column = 0; column < width; column += span) {
            const int64_t columns = lesser(span, width - column), rows = lesser(rows_at_once, height - row);
            void* arrays[Loop::kMaxOperands];
            Strided places[Loop::kMaxOperands];
            for (int i = 0; i < operands; ++i) {
              Strided& place = places[i] = elements[i].at(offsets[i]);
              place.data += (row * place.pitch + column * place.step) * elements[i].size();
              const bool direct = place.step == 1 && (rows == 1 || place.pitch == columns);
              arrays[i] = direct ? place.data : buffers[i];
              const bool still_there =
                  place.pitch == 0 && (place.step == 0 ? row > 0 || column > 0 : row > 0 && width <= span);
              if (i > 0 && !direct && !still_there)
                copy_rectangle(elements[i].size(), {buffers[i], 1, columns}, place, columns, rows);
            }
            body(closure, arrays, columns * rows);
            if (arrays[0] == buffers[0])
              copy_rectangle(elements[0].size(), places[0], {buffers[0], 1, columns}, columns, rows);
          }
      });
}

}  // namespace pydl::cpu::generic
