// Tensors that follow from a few numbers.
#pragma once

#include <optional>

#include "core/tensor.h"

namespace pydl {

// `count` evenly spaced values from `start` to `end`, both included; or `base` to those powers.
Tensor spaced(double start, double end, int64_t count, std::optional<double> base, DType dtype, Device device);

Tensor eye(int64_t rows, int64_t columns, DType dtype, Device device);

}  // namespace pydl
