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

// What a write changes. With a bad index, `Self` changes nothing, which takes a pass over the indices. `Own` spares
// that pass, for a tensor that nobody else has seen or indices that are known to be good.
enum class Into { Self, Own, Copy };

Tensor take(const Tensor& x, const Selection& selection);
// `values` broadcast to the selection's sizes.
Tensor put(Into into, const Tensor& x, const Selection& selection, const Tensor& values, bool accumulate);

Tensor gather(const Tensor& x, int64_t axis, const Tensor& index);
Tensor take_along(const Tensor& x, const Tensor& index, std::optional<int64_t> axis);
// From the flattened `x`.
Tensor take_flat(const Tensor& x, const Tensor& index);
Tensor index_select(const Tensor& x, int64_t axis, const Tensor& index);
Tensor embedding(const Tensor& ids, const Tensor& weight, std::optional<int64_t> padding);

Tensor scatter(Into into, const Tensor& x, int64_t axis, const Tensor& index, const Tensor& source, bool accumulate);
inline Tensor scatter_(const Tensor& self, int64_t axis, const Tensor& index, const Tensor& source, bool accumulate) {
  return scatter(Into::Self, self, axis, index, source, accumulate);
}
Tensor index_add(Into into, const Tensor& x, int64_t axis, const Tensor& index, const Tensor& source);
Tensor index_copy(Into into, const Tensor& x, int64_t axis, const Tensor& index, const Tensor& source);
Tensor index_fill(Into into, const Tensor& x, int64_t axis, const Tensor& index, const Tensor& value);

Tensor masked_select(const Tensor& x, const Tensor& mask);
Tensor masked_scatter(Into into, const Tensor& x, const Tensor& mask, const Tensor& source);

// For each axis of `x`, the positions of its non-zero elements along it.
std::vector<Tensor> nonzero_positions(const Tensor& x);
Tensor nonzero(const Tensor& x);

}  // namespace pydl
