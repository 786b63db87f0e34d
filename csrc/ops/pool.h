// Pooling over the last two axes of (N, C, H, W) or (C, H, W), or with `axes` 1 over the last of (N, C, L) or (C, L).
#pragma once

#include "ops/reduce.h"

namespace pydl {

struct PoolOptions {
  int axes;
  Dims kernel, stride, padding, dilation;  // no stride means the kernel's size
  bool ceil_mode;
};

// The indices are defined only `with_indices`.
Indexed max_pool(const Tensor& x, const PoolOptions& options, bool with_indices);
Tensor avg_pool(const Tensor& x, const PoolOptions& options, bool count_padding, std::optional<int64_t> divisor);

// One size for all axes, or one for each. A size that is not given stays as it is.
using PoolSize = std::vector<std::optional<int64_t>>;
Indexed adaptive_max_pool(const Tensor& x, int axes, const PoolSize& size, bool with_indices);
Tensor adaptive_avg_pool(const Tensor& x, int axes, const PoolSize& size);

}  // namespace pydl
