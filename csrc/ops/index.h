// Ops that read or write the elements that index tensors name.
#pragma once

#include <optional>

#include "autograd/record.h"

namespace pydl {

// A choice of elements from a source tensor. Each axis of the source either runs along an axis of the result or
// is read from an index tensor.
struct Selection {
  const char* op;
  Dims sizes;                   // of the result
  Dims runs_along;              // for each axis of the source, the result's; -1 if it is indexed
  std::vector<Tensor> indices;  // for the indexed axes in order; they broadcast to `sizes`
  bool wraps;                   // whether a negative index counts from the end
};

Tensor take(const Tensor& x, const Selection& selection);
// `values` broadcast to the selection's sizes.
Tensor put_(const Tensor& self, const Selection& selection, const Tensor& values, bool accumulate);

Tensor gather(const Tensor& x, int64_t axis, const Tensor& index);
Tensor scatter_(const Tensor& self, int64_t axis, const Tensor& index, const Tensor& source, bool accumulate);
Tensor index_select(const Tensor& x, int64_t axis, const Tensor& index);
Tensor index_add_(const Tensor& self, int64_t axis, const Tensor& index, const Tensor& source);
Tensor embedding(const Tensor& ids, const Tensor& weight, std::optional<int64_t> padding);

// For each axis of `x`, the positions of its non-zero elements along it.
std::vector<Tensor> nonzero_positions(const Tensor& x);
Tensor nonzero(const Tensor& x);

}  // namespace pydl
