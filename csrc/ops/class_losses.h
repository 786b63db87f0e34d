// The losses over classes, but for cross-entropy with labels (softmax.h). `x` is (C), (N, C) or (N, C, ...), `weight`
// is (C) or undefined, and `reduction` is "none", "mean" or "sum".
#pragma once

#include <string_view>

#include "autograd/record.h"

namespace pydl {

Tensor nll_loss(const Tensor& x, const Tensor& labels, const Tensor& weight, int64_t ignore_index,
                std::string_view reduction);
Tensor multi_margin_loss(const Tensor& x, const Tensor& labels, const Tensor& weight, double power, double margin,
                         std::string_view reduction);
// `target` holds probabilities, in the shape of `x`.
Tensor soft_cross_entropy(const Tensor& x, const Tensor& target, const Tensor& weight, double smoothing,
                          std::string_view reduction);

// `log_probs` is (T, N, C) or (T, C). `targets` is (N, S), or holds the sequences end to end.
Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, int64_t blank, std::string_view reduction, bool zero_infinity);

}  // namespace pydl
