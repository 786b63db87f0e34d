// Contracts of the indexing kernels. Gather, scatter, embedding and advanced indexing all Take or Put. Several indices
// are first turned into element offsets, which then serve as one.
#pragma once

#include <type_traits>

#include "kernels/loop.h"

namespace pydl {

// An index stands for the offset index * stride. With `wraps`, one in [-limit, 0) counts from the end. Any other
// outside [0, limit) is a Fault::Index; limit > 0.
struct IndexedAxis {
  int64_t limit, stride;
  bool wraps;

  PYDL_INLINE int64_t position(int64_t index) const { return index + (index >> 63 & (wraps ? limit : 0)); }
  PYDL_INLINE bool holds(int64_t position) const {
    return static_cast<uint64_t>(position) < static_cast<uint64_t>(limit);
  }
};

// The axis on which an index is an offset in elements.
inline constexpr IndexedAxis kOffsets{INT64_MAX, 1, false};

// out = base + the offset of index, with the operands (out, base, index) all int64. Where the index is bad or the base
// is negative, a kernel that goes on gives -1.
struct IndexOffsets {
  IndexedAxis axis;
  Loop loop;
};

// out[point] = source[point + the offset of index[point]], with the operands (out, source, index); none is a constant.
// `out` is row-major. The source's strides are 0 along the axes that the index stands for.
struct Take {
  IndexedAxis axis;
  DType dtype;
  Loop loop;
};

// How two values become one. For bool, a sum is an or. NaN is both the largest and the smallest value.
enum class Merge { Sum, Product, Max, Min };

// target[point + the offset of index[point]] = value[point], or with `accumulate` the `merge` of the two, which is a
// Sum unless the type is int64 or floating point. The operands are (target, value, index), and only `value` may be a
// constant. Several points may hit one element: on the CPU they apply in order, on the GPU in any. With `separate`,
// they do so only if their offsets are equal, and they differ along no axis on which the target has a stride. A point
// with a bad index writes nothing, and with `guarded`, neither does any other.
struct Put {
  bool accumulate;
  DType dtype;
  Loop loop;
  bool separate = false;
  IndexedAxis axis = kOffsets;
  Merge merge = Merge::Sum;
  bool guarded = false;
};

template <class T>
PYDL_INLINE T merged(Merge merge, T a, T b) {
  if constexpr (std::is_same_v<T, bool>) {
    return a | b;
  } else {
    using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
    if (merge == Merge::Sum) return static_cast<T>(static_cast<Wrapping>(a) + static_cast<Wrapping>(b));
    if (merge == Merge::Product) return static_cast<T>(static_cast<Wrapping>(a) * static_cast<Wrapping>(b));
    const T best = merge == Merge::Max ? (b > a ? b : a) : (b < a ? b : a);
    return b != b ? b : best;
  }
}

// The loop that meets each index of a Take or a Put once. The other operands have no strides in it.
inline Loop indices_of(const Loop& loop) {
  Loop own{0, 3, 1, {1}, {}};
  Operand& index = own.operands[2];
  index.data = loop.operands[2].data;
  for (int d = 0; d < loop.ndim; ++d) {
    const int64_t stride = loop.operands[2].strides[d];
    if (stride == 0) continue;
    if (own.ndim > 0 && stride == index.strides[own.ndim - 1] * own.sizes[own.ndim - 1])
      own.sizes[own.ndim - 1] *= loop.sizes[d];
    else
      index.strides[own.ndim] = stride, own.sizes[own.ndim++] = loop.sizes[d];
    own.count *= loop.sizes[d];
  }
  own.ndim += own.ndim == 0;
  return own;
}

// out [found, ndim] = the positions of the true elements of the row-major `mask` of `count` elements, in order.
// The op has counted them; there are some.
struct Nonzero {
  const bool* mask;
  int64_t count;
  int ndim;
  int64_t sizes[kMaxDims];
  int64_t* out;
};

}  // namespace pydl
