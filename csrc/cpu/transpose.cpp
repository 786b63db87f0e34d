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

}  // namespace

void transpose_tile(const Tile& tile) {
  const auto [source, target, from_pitch, to_pitch, rows, columns] = tile;
  for (int64_t column = 0; column < columns; column += kLanes)
    for (int64_t row = 0; row < rows; row += kLanes) {
      const real* from = static_cast<const real*>(source) + row * from_pitch + column;
      real* to = static_cast<real*>(target) + column * to_pitch + row;
      if (row + kLanes <= rows && column + kLanes <= columns)
        transpose_square(from, from_pitch, to, to_pitch, kLanes, kLanes);
      else
        transpose_square(from, from_pitch, to, to_pitch, lesser(kLanes, rows - row), lesser(kLanes, columns - column));
    }
}

}  // namespace pydl::cpu::PYDL_COPY
