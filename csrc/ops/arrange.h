// Ops that move, repeat, frame or pick elements by their positions alone.
#pragma once

#include "autograd/record.h"

namespace pydl {

Tensor movedim(const Tensor& x, const Dims& sources, const Dims& destinations);
Tensor unflatten(const Tensor& x, int64_t axis, const Dims& sizes);
Tensor repeat(const Tensor& x, const Dims& counts);
Tensor roll(const Tensor& x, const Dims& shifts, const Dims& axes);

// Each matrix with zeros above (if `lower`) or below its `diagonal`-th diagonal.
Tensor triangle(bool lower, const Tensor& x, int64_t diagonal);
// The positions that `triangle` keeps, (2, count).
Tensor triangle_indices(bool lower, int64_t rows, int64_t columns, int64_t diagonal, Device device);

enum class Border { Constant, Reflect, Replicate, Circular };
// `amounts` are (before, after) for the last axis, then for the one before it, and so on. Those below 0 crop.
Tensor pad(const Tensor& x, std::span<const int64_t> amounts, Border border, Scalar value);

}  // namespace pydl
