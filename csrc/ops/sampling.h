// Ops that use a few rows of a large table `weight` (rows, width). With `sparse`, its gradient is too (ops/sparse.h).
#pragma once

#include <optional>

#include "autograd/record.h"
#include "kernels/sampling.h"

namespace pydl {

// embedding(), with a sparse gradient. `padding` is not negative.
Tensor sparse_embedding(const Tensor& ids, const Tensor& weight, std::optional<int64_t> padding);

struct BagOptions {
  BagMode mode;
  bool last_offset;  // `offsets` has one more element, where the last bag ends
  int64_t padding;   // -1 for none
  bool sparse;
};

// `ids` and `factors`, which may be undefined, are (n,); `offsets` says where each bag starts.
Tensor embedding_bag(const Tensor& ids, const Tensor& weight, const Tensor& offsets, const Tensor& factors,
                     BagOptions options);

// The loss of each row of `x` (n, width), for `targets` (n,) and `noise` (n, negatives).
Tensor negative_sampling(const Tensor& x, const Tensor& weight, const Tensor& targets, const Tensor& noise,
                         int64_t ignore_index, bool sparse);

}  // namespace pydl
