// Pooling over the last `axes` (1 to 3) axes of (N, C, ...) or (C, ...).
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

// The inverse of max pooling, for 1 or 2 axes. `size` lists the result's last axes or all of them.
Tensor max_unpool(const Tensor& x, const Tensor& indices, const PoolOptions& options, const std::optional<Dims>& size);

// One size for all axes, or one for each. A size that is not given stays as it is.
using PoolSize = std::vector<std::optional<int64_t>>;
Indexed adaptive_max_pool(const Tensor& x, int axes, const PoolSize& size, bool with_indices);
Tensor adaptive_avg_pool(const Tensor& x, int axes, const PoolSize& size);

}  // namespace pydl
