// Ops that find each value among others.
#pragma once

#include "autograd/record.h"

namespace pydl {

Tensor bucketize(const Tensor& x, const Tensor& boundaries, bool as_int32, bool right);
Tensor isin(const Tensor& x, const Tensor& candidates, bool invert);
// With -1 `classes`, one more than the largest label.
Tensor one_hot(const Tensor& labels, int64_t classes);

}  // namespace pydl
