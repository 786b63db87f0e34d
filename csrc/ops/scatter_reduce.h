// Scattering with a reduction of the values that meet: "sum", "prod", "mean", "amax" or "amin".
#pragma once

#include <string_view>

#include "ops/index.h"

namespace pydl {

Tensor scatter_reduce(Into into, const Tensor& x, int64_t axis, const Tensor& index, const Tensor& source,
                      std::string_view reduce, bool include_self);
Tensor index_reduce(Into into, const Tensor& x, int64_t axis, const Tensor& index, const Tensor& source,
                    std::string_view reduce, bool include_self);

}  // namespace pydl
