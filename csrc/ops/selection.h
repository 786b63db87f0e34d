// What the ops that write through a Selection share.
#pragma once

#include "kernels/index.h"
#include "ops/copy.h"
#include "ops/index.h"
#include "ops/launch.h"
#include "ops/view.h"

namespace pydl {

inline Tensor at_least_1d(const Tensor& x) { return x.dim() ? x : unsqueeze(x, 0); }

// The checked arguments of a write. The target and the values have at least one axis, unless the values are a number.
struct Scattering {
  Tensor target;
  Selection selection;
  Tensor values;
};

// For scatter, and for index_add. With `as_subscript`, the index and the source are taken as in x[index] = source.
Scattering points_from(const char* op, const Tensor& x, int64_t axis, const Tensor& index, const Tensor& source);
Scattering slices_from(const char* op, const Tensor& x, int64_t axis, const Tensor& index, const Tensor& source,
                       bool as_subscript = false);

// Calls write(out) and returns `out`, which is `x` or a copy without its history.
template <class Write>
Tensor written(const char* op, Into into, const Tensor& x, const Write& write) {
  const Tensor out = into == Into::Copy ? clone(x.alias()) : x;
  const uint64_t version = out.storage().version;
  begin_write(op, out);
  try {
    write(out);
  } catch (const Error& error) {
    // Nothing has changed, so values that were saved for backward are still good.
    if (into == Into::Self && error.kind == ErrorKind::Index) out.storage().version = version;
    throw;
  }
  return out;
}

// The result of an op on `x`, from that of a write to its Scattering's target.
inline Tensor shaped_as(Into into, const Tensor& x, const Tensor& out) {
  return into != Into::Copy ? x : x.dim() ? out : view(out, {});
}

// Runs Put, and records nothing. Without `merge`, the values replace the elements.
void write_selection(const Tensor& self, const Selection& selection, const Tensor& values, std::optional<Merge> merge,
                     bool guarded);

// record(), for a rule(backward, selection). The indices follow `saved` on the tape, so that changes to them are
// caught.
template <class Rule>
Tensor record_selection(const Tensor& out, TensorList inputs, TensorList saved, const Selection& selection, Rule rule) {
  if (!is_floating(out.dtype()) || !tracks(inputs)) return out;
  Selection bare = selection;
  std::fill(bare.indices.begin(), bare.indices.end(), Tensor());
  std::vector<Tensor> kept(saved);
  kept.insert(kept.end(), selection.indices.begin(), selection.indices.end());
  record_always(selection.op, out, inputs, kept, [bare, first = saved.size(), rule](Backward& b) {
    Selection restored = bare;
    for (size_t i = 0; i < restored.indices.size(); ++i) restored.indices[i] = b.saved(first + i);
    rule(b, restored);
  });
  return out;
}

}  // namespace pydl
