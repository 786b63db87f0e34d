// Copy: fills, plain copies, transpositions and casts.
#include <utility>

#include "cpu/generic/staging.h"
#include "kernels/copies.h"
#include "kernels/elementwise_formulas.h"

namespace pydl::cpu::generic {
namespace {

// The axis along which the input is contiguous, if the output is contiguous along another; else 0.
int transposed_axis(const Loop& loop) {
  constexpr int64_t kSmallestPlane = 48;
  const Operand &out = loop.operands[0], &in = loop.operands[1];
  if (!in.data || out.strides[0] != 1 || in.strides[0] == 0 || in.strides[0] == 1) return 0;
  for (int axis = 1; axis < loop.ndim; ++axis)
    if (in.strides[axis] == 1 && loop.sizes[0] * loop.sizes[axis] >= kSmallestPlane) return axis;
  return 0;
}

void prefetch(const void* first, int64_t rows, int64_t bytes, int64_t pitch) {
  if (pitch == bytes) bytes *= rows, rows = 1;
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t at = 0; at < bytes + 63; at += 64)
      __builtin_prefetch(static_cast<const char*>(first) + row * pitch + at, 0, 2);
}

// Cuts each plane of axes 0 and `axis` into tiles that fit the L1 cache, and numbers them in the output's order.
void transpose(const Loop& loop, int axis, int64_t size) {
  const Operand &out = loop.operands[0], &in = loop.operands[1];
  const int64_t rows = loop.sizes[0], columns = loop.sizes[axis];
  // The hardware cannot follow as many streams as a tile has rows, so beyond the caches each is fetched at once.
  const bool from_memory = loop.count * size > (8 << 20) && lesser(rows, columns) >= 16;
  const int64_t side = from_memory ? 32 : 64;
  const int64_t tile_rows = round_up(side * side / lesser(columns, side), 16);
  const int64_t tile_columns = round_up(side * side / lesser(rows, side), 16);
  const int64_t down = ceil_div(rows, tile_rows), across = ceil_div(columns, tile_columns);
  const int64_t tiles = loop.count / (rows * columns) * down * across;
  const Nanoseconds per_point = lesser(rows, columns) < 8 ? 0.3 : 0.15;
  parallel_ranges(tiles, 1, per_point * static_cast<double>(loop.count), [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const int64_t row = index % down * tile_rows, column = index / down % across * tile_columns;
      int64_t to = column * out.strides[axis] + row, from = row * in.strides[0] + column;
      for (int64_t d = 1, rest = index / (down * across); rest > 0; ++d) {
        if (d == axis) continue;
        to += rest % loop.sizes[d] * out.strides[d];
        from += rest % loop.sizes[d] * in.strides[d];
        rest /= loop.sizes[d];
      }
      const Tile tile{static_cast<const char*>(in.data) + from * size,
                      static_cast<char*>(out.data) + to * size,
                      in.strides[0],
                      out.strides[axis],
                      lesser(tile_rows, rows - row),
                      lesser(tile_columns, columns - column)};
      if (from_memory) {
        prefetch(tile.from, tile.rows, tile.columns * size, tile.from_pitch * size);
        prefetch(tile.to, tile.columns, tile.rows * size, tile.to_pitch * size);
      }
      size == 4 ? transpose_words(tile) : float64::transpose_tile(tile);
    }
  });
}

template <class To, class From>
void cast(const Copy& copy) {
  // The compiler vectorises bytes, but not bools.
  using In = std::conditional_t<std::is_same_v<From, bool>, uint8_t, From>;
  using Out = std::conditional_t<std::is_same_v<To, bool>, uint8_t, To>;
  staged(copy.loop, {copy.to, copy.from}, 0.2, [](void* const* arrays, int64_t count) {
    Out* out = static_cast<Out*>(arrays[0]);
    const In* in = static_cast<const In*>(arrays[1]);
    for (int64_t i = 0; i < count; ++i) out[i] = formula::convert<To>(in[i]);
  });
}

}  // namespace

template <>
void Backend::run(const Context&, const Copy& copy) {
  const Loop& loop = copy.loop;
  if (copy.to != copy.from && loop.operands[1].data)
    return with_type(copy.to, [&]<class To>(To) {
      with_type(copy.from, [&]<class From>(From) {
        if constexpr (!std::is_same_v<To, From>) cast<To, From>(copy);
      });
    });
  const int64_t size = item_size(copy.to);
  if (const int axis = size > 1 ? transposed_axis(loop) : 0) return transpose(loop, axis, size);
  const Elements out(loop, 0, copy.to), in(loop, 1, copy.to);
  const bool dense = out.at(0).step == 1 && (in.at(0).step == 0 || in.at(0).step == 1);
  parallel_rectangles(loop, dense ? 0.015 * static_cast<double>(size) : 0.4,
                      [&](const int64_t* offsets, int64_t width, int64_t height) {
                        copy_rectangle(size, out.at(offsets[0]), in.at(offsets[1]), width, height);
                      });
}

template <>
void Backend::run(const Context& context, const Copies& all) {
  // Blocks that are too small to share out one by one, such as the samples of a batch, are shared out whole.
  constexpr int64_t kSmallBlock = 256 << 10;
  int64_t bytes = 0;
  bool blocks = true;
  for (int64_t i = 0; blocks && i < all.count; ++i) {
    const auto& [to, from, loop] = all.copies[i];
    bytes += loop.count * item_size(to);
    blocks = to == from && loop.ndim == 1 && stride_of(loop, 0, 0) == 1 && stride_of(loop, 1, 0) == 1 &&
             loop.count * item_size(to) <= kSmallBlock;
  }
  if (!blocks) {
    for (int64_t i = 0; i < all.count; ++i) run(context, all.copies[i]);
    return;
  }
  parallel_ranges(all.count, 1, 0.02 * static_cast<double>(bytes), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const Loop& loop = all.copies[i].loop;
      std::memmove(loop.operands[0].data, loop.operands[1].data, loop.count * item_size(all.copies[i].to));
    }
  });
}

}  // namespace pydl::cpu::generic
