// Ops whose results share the memory of their input.
#pragma once

#include <bitset>
#include <optional>

#include "autograd/record.h"

namespace pydl {

using AxisSet = std::bitset<kMaxDims>;
// Raises if an axis is out of range or listed twice.
AxisSet axis_set(const char* op, const Dims& axes, int ndim);

Tensor view(const Tensor& x, const Dims& sizes);
// A view if the strides allow it, else a copy.
Tensor reshape(const Tensor& x, const Dims& sizes);
Tensor flatten(const Tensor& x, int64_t first, int64_t last);
Tensor squeeze(const Tensor& x, const std::optional<Dims>& axes);
Tensor unsqueeze(const Tensor& x, int64_t axis);
Tensor permute(const Tensor& x, const Dims& axes);
Tensor transpose(const Tensor& x, int64_t a, int64_t b);
Tensor expand(const Tensor& x, const Dims& sizes);
Tensor select(const Tensor& x, int64_t axis, int64_t index);
// `count` elements from `start` on, `step` apart. The caller has checked them.
Tensor slice(const Tensor& x, int axis, int64_t start, int64_t count, int64_t step);
Tensor narrow(const Tensor& x, int64_t axis, int64_t start, int64_t length);
Tensor diagonal(const Tensor& x, int64_t offset, int64_t a, int64_t b);
Tensor unfold(const Tensor& x, int64_t axis, int64_t size, int64_t step);

// The parts share one node, so that their gradients are joined once.
std::vector<Tensor> split(const Tensor& x, const std::vector<int64_t>& lengths, int64_t axis);
std::vector<Tensor> split(const Tensor& x, int64_t length, int64_t axis);
std::vector<Tensor> chunk(const Tensor& x, int64_t chunks, int64_t axis);
std::vector<Tensor> unbind(const Tensor& x, int64_t axis);

}  // namespace pydl
