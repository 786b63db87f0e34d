// Going through the loop of a Take or a Put. The kernels only note that an index is bad; a second pass finds the first.
#pragma once

#include <atomic>

#include "cpu/generic/staging.h"
#include "kernels/fault.h"
#include "kernels/index.h"

namespace pydl::cpu::generic {

// A rectangle of a Take or a Put.
struct IndexedRows {
  char *first, *second;
  const int64_t* indices;
  int64_t steps[3], pitches[3];  // in bytes, but for those of the indices
  int64_t width, height;
  IndexedAxis axis;        // with its stride in bytes
  uint64_t share, shares;  // of the positions, which put_blocks deals out by a hash
  bool separate;           // as in Put

  void next() { first += pitches[0], second += pitches[1], indices += pitches[2]; }

  // Turns an index into a position, if it stands for one. Few indices are negative, so that case costs a branch.
  PYDL_INLINE bool locate(int64_t& index) const {
    if (axis.holds(index)) [[likely]]
      return true;
    index = axis.position(index);
    return axis.holds(index);
  }
};

// Returns whether all the indices were good.
using RowsKernel = bool (*)(const IndexedRows&);

// A loop with the operands (first, second, index), and the kernel for its rectangles.
class IndexWalker {
 public:
  IndexWalker(const Loop& loop, DType dtype, IndexedAxis axis, bool separate, RowsKernel kernel)
      : loop_(loop), second_(loop, 1, dtype), kernel_(kernel), size_(item_size(dtype)) {
    rows_.first = static_cast<char*>(loop.operands[0].data);
    rows_.second = second_.at(0).data;
    rows_.indices = static_cast<const int64_t*>(loop.operands[2].data);
    for (int i = 0; i < 3; ++i) rows_.steps[i] = stride(i, 0), rows_.pitches[i] = stride(i, 1);
    rows_.axis = {axis.limit, axis.stride * size_, axis.wraps};
    rows_.separate = separate;
  }

  // Where the operand `indexed` is met all over its columns, it takes as many at a time as the cache holds.
  void use_strips(int indexed) {
    constexpr int64_t kCached = 256 << 10, kNarrowest = 64, kLine = 64;
    const int64_t limit = rows_.axis.limit;
    if (rows_.separate && rows_.steps[indexed] == size_ && rows_.steps[2] && loop_.ndim > 1 &&
        !rows_.pitches[indexed] && loop_.sizes[1] * (kLine / size_) > limit)
      strip_ = greater(kNarrowest, kCached / size_ / limit / kNarrowest * kNarrowest);
  }

  // Covers the `part`th of `parts` along `axis`.
  void cover(int axis, int64_t part, int64_t parts, int64_t share = 0, int64_t shares = 1) {
    int64_t sizes[kMaxDims], counters[kMaxDims] = {};
    sizes[1] = 1;
    for (int d = 0; d < loop_.ndim; ++d) sizes[d] = loop_.sizes[d];
    IndexedRows rows = rows_;
    rows.share = share, rows.shares = shares;
    if (parts > 1) {
      const int64_t begin = sizes[axis] * part / parts;
      sizes[axis] = sizes[axis] * (part + 1) / parts - begin;
      if (sizes[axis] == 0) return;
      advance(rows, axis, begin);
    }
    rows.height = sizes[1];
    bool good = true;
    for (int d = 0; d < loop_.ndim;) {
      int64_t column = 0;
      for (; sizes[0] - column > strip_; column += strip_, advance(rows, 0, strip_))
        rows.width = strip_, good &= kernel_(rows);
      rows.width = sizes[0] - column, good &= kernel_(rows);
      if (column) advance(rows, 0, -column);
      for (d = 2; d < loop_.ndim && ++counters[d] == sizes[d]; ++d) counters[d] = 0, advance(rows, d, 1 - sizes[d]);
      if (d < loop_.ndim) advance(rows, d, 1);
    }
    if (!good) good_ = false;
  }

  // Covers the loop in any order.
  void cover_all(Nanoseconds cost) {
    const int64_t parts = parts_for(loop_.count, cost);
    int axis = loop_.ndim - 1;
    for (int d = axis; !cuts_evenly(axis, parts) && --d >= 0;)
      if (loop_.sizes[d] > loop_.sizes[axis]) axis = d;
    parallel_tasks(parts, cost, threads_for(cost), [&](int64_t part, int) { cover(axis, part, parts); });
  }

  bool cuts_evenly(int axis, int64_t parts) const {
    return parts == 1 || loop_.sizes[axis] % parts == 0 || loop_.sizes[axis] >= greater(parts, 4 * num_threads());
  }

  // Raises for the first bad index, if a kernel has met one.
  void finish(const Context& context) const {
    if (!good_) raise_first(context, loop_, rows_.axis);
  }

  static void raise_first(const Context& context, const Loop& whole, IndexedAxis axis) {
    const Loop loop = indices_of(whole);
    for_rectangles(loop, 0, loop.count, [&](const int64_t* at, int64_t width, int64_t height) {
      const int64_t* indices = static_cast<const int64_t*>(loop.operands[2].data) + at[2];
      for (int64_t row = 0; row < height; ++row)
        for (int64_t i = 0; i < width; ++i) {
          const int64_t index = indices[row * stride_of(loop, 2, 1) + i * stride_of(loop, 2, 0)];
          if (!axis.holds(axis.position(index))) raise_fault(context.op, Fault::Index, index, axis.limit);
        }
    });
  }

 private:
  int64_t stride(int operand, int axis) const { return stride_of(loop_, operand, axis) * (operand < 2 ? size_ : 1); }
  PYDL_INLINE void advance(IndexedRows& rows, int axis, int64_t steps) const {
    rows.first += steps * stride(0, axis), rows.second += steps * stride(1, axis);
    rows.indices += steps * stride(2, axis);
  }

  const Loop& loop_;
  Elements second_;
  RowsKernel kernel_;
  int64_t size_, strip_ = INT64_MAX;
  IndexedRows rows_;
  std::atomic<bool> good_ = true;
};

}  // namespace pydl::cpu::generic
