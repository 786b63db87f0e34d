// Contracts of sorting and searching. Arrays are contiguous and do not overlap.
#pragma once

#include <cstring>
#include <type_traits>

#include "core/dtype.h"

namespace pydl {

// values, indices [rows, k - skip] = the first k of each row of x [rows, length] in stable order of sort_key, but for
// the first `skip`. 0 <= skip < k <= length, rows > 0.
struct Sort {
  bool descending;
  DType dtype;
  const void* x;
  void* values;
  int64_t* indices;
  int64_t rows, length, k;
  int64_t skip = 0;
};

// out [rows, count] = for each of values [rows, count], how many elements of its row of sorted [rows, length]
// have a smaller sort_key (or, if `right`, no greater). `length` may be 0.
struct SearchSorted {
  bool right;
  DType dtype;
  const void* sorted;
  const void* values;
  int64_t* out;
  int64_t rows, length, count;
};

namespace formula {

// An unsigned integer that orders as the value does, with -0 equal to 0 and NaN above everything.
template <class T>
PYDL_INLINE auto sort_key(T value) {
  using Key = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  constexpr Key kSign = Key{1} << (8 * sizeof(Key) - 1);
  if constexpr (std::is_floating_point_v<T>) {
    const T plain = value + T(0);  // which is never -0
    Key bits;
    memcpy(&bits, &plain, sizeof bits);
    const Key flipped = (Key{0} - (bits >> (8 * sizeof(Key) - 1))) | kSign;
    return static_cast<Key>((bits ^ flipped) | (Key{0} - (value != value)));
  } else {
    return static_cast<Key>(static_cast<Key>(value) ^ kSign);
  }
}

}  // namespace formula
}  // namespace pydl
