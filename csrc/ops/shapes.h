// The joins, splits, grids and diagonals that NumPy named.
#pragma once

#include "autograd/record.h"

namespace pydl {

// A view with at least `count` axes, up to 3: a vector becomes a row, and a matrix gains a last axis.
Tensor at_least(int count, const Tensor& x);
Tensor hstack(Tensors tensors);
Tensor vstack(Tensors tensors);
Tensor dstack(Tensors tensors);
Tensor column_stack(Tensors tensors);

// Views that are `sections` nearly equal parts, or that end at `cuts`, which count as the bounds of slices do.
std::vector<Tensor> tensor_split(const Tensor& x, int64_t sections, int64_t axis);
std::vector<Tensor> tensor_split(const Tensor& x, const std::vector<int64_t>& cuts, int64_t axis);

std::vector<Tensor> broadcast_tensors(Tensors tensors);
std::vector<Tensor> meshgrid(Tensors vectors, bool swaps_first_two);
Tensor cartesian_prod(Tensors vectors);

Tensor rot90(const Tensor& x, int64_t turns, const Dims& axes);
Tensor diag_embed(const Tensor& x, int64_t offset, int64_t first_axis, int64_t second_axis);
Tensor diag(const Tensor& x, int64_t offset);

// `repeats` is one count for all slices, or has one for each.
Tensor repeat_interleave(const Tensor& x, int64_t repeats, int64_t axis);
Tensor repeat_interleave(const Tensor& x, const Tensor& repeats, int64_t axis);

// Stacks tensors (length, ...) as (longest, batch, ...), or as (batch, longest, ...), in the dtype of the first.
Tensor pad_sequence(Tensors sequences, bool batch_first, Scalar value, bool on_the_left);

}  // namespace pydl
