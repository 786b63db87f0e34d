#include "ops/lookup.h"

#include "ops/copy.h"
#include "ops/elementwise.h"
#include "ops/index.h"
#include "ops/launch.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace pydl {

Tensor bucketize(const Tensor& x, const Tensor& boundaries, bool as_int32, bool right) {
  PYDL_CHECK(Value, boundaries.dim() == 1, "bucketize: boundaries must be 1-D, got shape ", boundaries.sizes());
  const Tensor places = searchsorted(boundaries, x, right);
  return as_int32 ? to(places, DType::Int32) : places;
}

Tensor isin(const Tensor& x, const Tensor& candidates, bool invert) {
  constexpr int64_t kFewCandidates = 8, kFewPairs = 1 << 13;
  const CompareOp test = invert ? CompareOp::NotEqual : CompareOp::Equal;
  if (candidates.dim() == 0) return compare(test, x, candidates);
  const int64_t count = candidates.numel();
  const Device device = common_device("isin", {x, candidates});
  if (count == 0) return full(x.sizes(), invert, DType::Bool, device);
  const Tensor list = reshape(candidates.alias(), {count});
  if (count <= kFewCandidates || x.numel() <= kFewPairs / count) {
    // Every pair is compared, with the longer of the two lists innermost.
    const bool across = count > x.numel();
    const Tensor flat = x.dim() ? reshape(x.alias(), across ? Dims{x.numel(), 1} : Dims{x.numel()}) : x;
    const Tensor pairs = compare(test, flat, across || !x.dim() ? list : unsqueeze(list, 1));
    return view(truth(!invert, pairs, Dims{across ? -1 : 0}, false), x.sizes());
  }
  // Without the last candidate, the search cannot end past it.
  const Tensor sorted = sort(list, 0, false, {}).values;
  return compare(test, take_flat(sorted, searchsorted(slice(sorted, 0, 0, count - 1, 1), x, false)), x);
}

Tensor one_hot(const Tensor& labels, int64_t classes) {
  PYDL_CHECK(Type, !is_floating(labels.dtype()), "one_hot: labels must be integers, not ", name_of(labels.dtype()));
  const auto extreme = [&](bool largest) { return item(extremum(largest, labels, {}, false)).integer; };
  if (classes == -1) {
    PYDL_CHECK(Value, labels.numel(), "one_hot: num_classes is needed, as there are no labels to take it from");
    classes = lesser(greater(extreme(true), 0), INT64_MAX - 1) + 1;
  }
  Selection ones{"one_hot", labels.sizes(), {}, {to(labels, DType::Int64)}, false};
  for (int d = 0; d < labels.dim(); ++d) ones.runs_along.push_back(d);
  ones.runs_along.push_back(-1);
  Dims sizes = labels.sizes();
  sizes.push_back(classes);
  try {
    return put(Into::Own, full(sizes, 0, DType::Int64, labels.device()), ones, Tensor::number(1), false);
  } catch (const Error& error) {
    if (error.kind != ErrorKind::Index) throw;
    fail(ErrorKind::Index, "one_hot: label ", extreme(extreme(false) >= 0), " is out of range for ", classes,
         " classes");
  }
}

}  // namespace pydl
