// Contracts of the kernels that place elements by their positions alone.
#pragma once

#include "kernels/loop.h"

namespace pydl {

// out = rank <= highest ? in : 0, with the operands (out, in, rank). The last is never read: a point's rank is its
// offset in that operand, whose strides are -1, 0 or 1.
struct Triangle {
  DType dtype;
  int64_t highest;
  Loop loop;
};

// out [2, count] = the rows and the columns of the entries of a matrix that lie on or below (if `lower`) or on or above
// its `diagonal`-th diagonal, row after row. They all lie in the rows from `top` to `bottom`. An item is `band` rows.
struct TriangleIndices {
  bool lower;
  int64_t columns, diagonal, top, bottom, band;
  int64_t* out;

  // How many entries lie above `row`.
  PYDL_INLINE int64_t before(int64_t row) const {
    // Left of the edge, the rows up to `some` have nothing, and those from `all` on have everything.
    const int64_t edge = diagonal + lower;
    const int64_t some = lesser(greater(1 - edge, 0), row), all = lesser(greater(columns - edge, some), row);
    const int64_t left = (all - some) * (some + all - 1 + 2 * edge) / 2 + (row - all) * columns;
    return lower ? left : row * columns - left;
  }

  PYDL_INLINE int64_t items() const { return ceil_div(bottom - top, band); }

  template <class, class Team>
  PYDL_INLINE void work(int64_t item, Team team) const {
    const int64_t first_row = top + item * band, last_row = lesser(first_row + band, bottom), count = before(bottom);
    int64_t* place = out + before(first_row);
    for (int64_t row = first_row; row < last_row; ++row) {
      const int64_t edge = lesser(greater(row + diagonal + lower, 0), columns);
      const int64_t first = lower ? 0 : edge, length = lower ? edge : columns - edge;
      for (int64_t i = team.member(); i < length; i += Team::kSize) place[i] = row, place[count + i] = first + i;
      place += length;
    }
  }
};

// out[ends[i - 1] .. ends[i]) = i for each i < count, where the first run starts at 0 and `ends` never falls.
struct RunNumbers {
  const int64_t* ends;
  int64_t count;
  int64_t* out;

  PYDL_INLINE int64_t items() const { return count; }

  template <class, class Team>
  PYDL_INLINE void work(int64_t run, Team team) const {
    for (int64_t i = (run ? ends[run - 1] : 0) + team.member(), end = ends[run]; i < end; i += Team::kSize)
      out[i] = run;
  }
};

// out += in, where several points may hit one element of `out`: on the GPU in any order. No stride is negative.
struct Spread {
  Loop loop;
};

}  // namespace pydl
