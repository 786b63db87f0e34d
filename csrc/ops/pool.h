// Pooling over the last two axes of (N, C, H, W) or (C, H, W).
#pragma once

#include "ops/reduce.h"

namespace pydl {

struct PoolOptions {
  Dims kernel, stride, padding, dilation;  // no stride means the kernel's size
  bool ceil_mode;
};

// The indices are defined only `with_indices`.
Indexed max_pool(const Tensor& x, const PoolOptions& options, bool with_indices);
Tensor avg_pool(const Tensor& x, const PoolOptions& options, bool count_padding, std::optional<int64_t> divisor);

// A size that is not given stays as it is.
using PoolSize = std::pair<std::optional<int64_t>, std::optional<int64_t>>;
Indexed adaptive_max_pool(const Tensor& x, const PoolSize& size, bool with_indices);
Tensor adaptive_avg_pool(const Tensor& x, const PoolSize& size);

}  // namespace pydl
