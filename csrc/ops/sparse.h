// Gradients of a table that are zero but for some rows. Such a tensor keeps a list of ids and their rows in place of
// its memory. Only the tape and the optimiser step know of that: to any other op it turns into an ordinary matrix,
// in place and for good. Nothing here is recorded or reads a value back from the device.
#pragma once

#include "autograd/record.h"
#include "kernels/sampling.h"

namespace pydl {

// Contiguous `ids` (n,) and `values` (n, width). Rows with the same id add up. An id outside the table marks a slot
// that is not in use, so that `n` can be known on the host.
struct SparseRows {
  Tensor ids, values;
};

inline bool is_sparse(const Tensor& x) { return static_cast<bool>(x.storage().row_ids); }
// Of a tensor that has turned dense, all of them.
SparseRows rows_of(const Tensor& x);
void set_rows(const Tensor& x, const SparseRows& rows);

// Of a contiguous matrix.
inline RowTable row_table(const Tensor& x) { return {x.data(), x.size(0), x.size(1)}; }

// A matrix of `sizes` with these rows. It takes them over, and with `sparse` stays in that form.
Tensor from_rows(const Dims& sizes, const SparseRows& rows, bool sparse);

// The rows of `x` with each id once, in rising order. Unused slots have the id -1 and zeros.
SparseRows merged_rows(const Tensor& x);

// sum += term, for a sparse `term`. A sparse `sum` stays so.
void add_sparse_(const Tensor& sum, const Tensor& term);
Tensor clone_sparse(const Tensor& x);

// Whether this optimiser's step leaves the rows alone whose gradient is zero. Raises for a kind that never does.
bool steps_by_rows(OptimizerKind kind, const OptimizerOptions& options);
// That step, on contiguous tensors that the caller has checked. `sums` and `step` are Adagrad's.
void step_rows(OptimizerKind kind, OptimizerOptions options, const Tensor& lr, const Tensor& parameter,
               const Tensor& gradient, const Tensor& sums, const Tensor& step);

}  // namespace pydl
