// Softmax and cross-entropy.
#pragma once

#include "autograd/record.h"

namespace pydl {

Tensor softmax(const Tensor& x, int64_t axis, bool log);

enum class Reduction { None, Mean, Sum };

// `logits` is (C), (N, C) or (N, C, ...), and `targets` holds class indices in that shape without C.
Tensor cross_entropy(const Tensor& logits, const Tensor& targets, const Tensor& class_weight, int64_t ignore_index,
                     Reduction reduction, double smoothing);

}  // namespace pydl
