// Copies into separate parts of one result, which are made together.
#pragma once

#include <utility>

#include "kernels/copies.h"
#include "ops/launch.h"
#include "ops/layout.h"

namespace pydl {

// A place is an offset into physical(out). A kernel may let other threads run, which may rearrange a source, so the
// values that the copies point to are held.
class CopyBatch {
 public:
  // The copies span the axes that lie further apart in memory than `axis`, if one is given. See Copies for `ordered`.
  CopyBatch(const char* op, const Tensor& out, int axis = -1, bool ordered = false)
      : op_(op), values_(physical(out)), ordered_(ordered) {
    if (axis >= 0 && out.numel()) slices_ = out.numel() / (values_.stride(axis) * out.size(axis));
  }

  const Tensor& values() const { return values_; }

  // Writes `from`, which may be a number, to a box of the result.
  void add(int64_t place, const Dims& sizes, const Dims& strides, const Tensor& from) {
    if (!sizes.product()) return;
    LoopBuilder loop(sizes);
    loop.add(at(values_, place), strides);
    copies_[count_].loop = (from.is_number() ? loop.add_input(from) : loop.add(from)).finish();
    keep(physical(from));
  }

  // The same, from a box of the memory of `from`, which has no stand-in. The box's strides may be negative.
  void add(int64_t place, const Dims& sizes, const Tensor& from, int64_t from_place, const Dims& from_strides) {
    if (!sizes.product()) return;
    LoopBuilder loop(sizes);
    copies_[count_].loop =
        loop.add(at(values_, place), values_.strides()).add(at(from, from_place), from_strides).finish();
    keep(from);
  }

  // The same, for a contiguous `from` without a stand-in, which stays one block.
  void add_block(int64_t place, const Tensor& from) {
    if (!from.numel()) return;
    Loop& loop = copies_[count_].loop;
    loop.ndim = 1, loop.operand_count = 2, loop.count = loop.sizes[0] = from.numel();
    loop.operands[0].data = at(values_, place), loop.operands[1].data = from.data();
    loop.operands[0].strides[0] = loop.operands[1].strides[0] = 1;
    keep(from);
  }

  // Makes the copies that are still waiting.
  void flush() {
    if (count_) launch(op_, values_, Copies{copies_, std::exchange(count_, 0), slices_, ordered_});
  }

 private:
  static constexpr int64_t kAtOnce = 64;

  static char* at(const Tensor& values, int64_t place) {
    return values.data<char>() + place * item_size(values.dtype());
  }

  void keep(const Tensor& from) {
    copies_[count_].to = values_.dtype(), copies_[count_].from = from.dtype();
    held_[count_] = from;
    if (++count_ == kAtOnce) flush();
  }

  const char* op_;
  Tensor values_;
  bool ordered_;
  int64_t slices_ = 1, count_ = 0;
  Copy copies_[kAtOnce];
  Tensor held_[kAtOnce];
};

// Whether an op that can work in either layout should keep `x` channels-last.
inline bool is_image(const Tensor& x) { return !physical(x).is_contiguous() && is_channels_last(physical(x)); }

// A result that is channels-last if `x` is, and otherwise row-major.
inline Tensor empty_as(const Dims& sizes, DType dtype, const Tensor& x) {
  return is_image(x) ? empty_image(sizes, dtype, x) : Tensor::empty(sizes, dtype, x.device());
}

}  // namespace pydl
