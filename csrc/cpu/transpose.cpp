// The transposition behind Copy, in squares that fit the registers. It only moves bits, so it also serves integers.
#include "cpu/exports.h"
#include "cpu/simd/vec.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

PYDL_INLINE void transpose_square(const real* from, int64_t from_pitch, real* to, int64_t to_pitch, int64_t rows,
                                  int64_t columns) {
  Vec square[kLanes];
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i, from += from_pitch) square[i] = i < rows ? Vec::load(from, columns) : Vec(0);
  transpose(square);
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i, to += to_pitch)
    if (i < columns) square[i].store(to, rows);
}

typedef real Bits __attribute__((may_alias));

// For a few channels, which the compiler interleaves with far fewer shuffles than a square takes.
template <int kRows>
void interleave(const Tile& tile) {
  const Bits* __restrict from = static_cast<const Bits*>(tile.from);
  Bits* __restrict to = static_cast<Bits*>(tile.to);
  for (int64_t column = 0, columns = tile.columns, pitch = tile.from_pitch; column < columns; ++column)
    for (int row = 0; row < kRows; ++row) to[column * kRows + row] = from[row * pitch + column];
}

template <int kColumns>
void deinterleave(const Tile& tile) {
  const Bits* __restrict from = static_cast<const Bits*>(tile.from);
  Bits* __restrict to = static_cast<Bits*>(tile.to);
  const int64_t rows = tile.rows, pitch = tile.to_pitch;
  for (int64_t row = 0; row < rows; ++row)
    for (int column = 0; column < kColumns; ++column) to[column * pitch + row] = from[row * kColumns + column];
}

}  // namespace

void transpose_tile(const Tile& tile) {
  const auto [source, target, from_pitch, to_pitch, rows, columns] = tile;
  if (rows == to_pitch && rows == 2) return interleave<2>(tile);
  if (rows == to_pitch && rows == 3) return interleave<3>(tile);
  if (rows == to_pitch && rows == 4) return interleave<4>(tile);
  if (columns == from_pitch && columns == 3) return deinterleave<3>(tile);
  if (columns == from_pitch && columns == 4) return deinterleave<4>(tile);
  // Whole cache lines are used up at once, since pitches that are powers of two evict them early.
  for (int64_t left = 0; left < columns; left += kLine)
    for (int64_t row = 0; row < rows; row += kLanes)
      for (int64_t column = left; column < lesser(left + kLine, columns); column += kLanes) {
        const real* from = static_cast<const real*>(source) + row * from_pitch + column;
        real* to = static_cast<real*>(target) + column * to_pitch + row;
        if (row + kLanes <= rows && column + kLanes <= columns)
          transpose_square(from, from_pitch, to, to_pitch, kLanes, kLanes);
        else
          transpose_square(from, from_pitch, to, to_pitch, lesser(kLanes, rows - row),
                           lesser(kLanes, columns - column));
      }
}

}  // namespace pydl::cpu::PYDL_COPY
