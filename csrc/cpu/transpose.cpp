// The transposition behind Copy, in squares that fit the registers. It only moves bits, so it also serves integers.
#include "cpu/exports.h"
#include "cpu/simd/vec.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

PYDL_INLINE void transpose_square(const real* from, int64_t from_pitch, real* to, int64_t to_pitch) {
  Vec square[kLanes];
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i, from += from_pitch) square[i] = Vec::load(from);
  transpose(square);
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i, to += to_pitch) square[i].store(to);
}

#if defined(__AVX2__)
PYDL_INLINE void transpose_four(const real* from, int64_t from_pitch, real* to, int64_t to_pitch) {
  __m128 rows[4];
  for (int i = 0; i < 4; ++i) rows[i] = _mm_loadu_ps(from + i * from_pitch);
  _MM_TRANSPOSE4_PS(rows[0], rows[1], rows[2], rows[3]);
  for (int i = 0; i < 4; ++i) _mm_storeu_ps(to + i * to_pitch, rows[i]);
}
#endif

// Covers a tile with squares. The last of each row and column overlap those before them, which is quicker than masks.
template <int kSide, void (*kSquare)(const real*, int64_t, real*, int64_t)>
void by_squares(const Tile& tile) {
  const auto [source, target, from_pitch, to_pitch, rows, columns] = tile;
  // Whole cache lines are used up at once, since pitches that are powers of two evict them early.
  for (int64_t left = 0; left < columns; left += kLine)
    for (int64_t top = 0; top < rows; top += kSide)
      for (int64_t start = left; start < lesser(left + kLine, columns); start += kSide) {
        const int64_t row = lesser(top, rows - kSide), column = lesser(start, columns - kSide);
        kSquare(static_cast<const real*>(source) + row * from_pitch + column, from_pitch,
                static_cast<real*>(target) + column * to_pitch + row, to_pitch);
      }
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
#if defined(__AVX2__)
  if (lesser(rows, columns) >= 4 &&
      (lesser(rows, columns) < kLanes || 2 * round_up(rows, kLanes) * round_up(columns, kLanes) > 3 * rows * columns))
    return by_squares<4, transpose_four>(tile);
#endif
  if (lesser(rows, columns) >= kLanes) return by_squares<kLanes, transpose_square>(tile);
  const Bits* from = static_cast<const Bits*>(source);
  Bits* to = static_cast<Bits*>(target);
  const bool wide = columns > rows;
  const int64_t to_step = wide ? to_pitch : 1, from_step = wide ? 1 : from_pitch;
  for (int64_t line = 0; line < lesser(rows, columns); ++line, to += wide ? 1 : to_pitch, from += wide ? from_pitch : 1)
#pragma GCC unroll 4
    for (int64_t i = 0; i < greater(rows, columns); ++i) to[i * to_step] = from[i * from_step];
}

}  // namespace pydl::cpu::PYDL_COPY
