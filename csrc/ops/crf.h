// The linear-chain conditional random field. `emissions` is (batch, steps, tags); `gold` and `mask`, which may be
// undefined, are (batch, steps); `moves` is (tags + 2, tags), as kernels/crf.h describes.
#pragma once

#include "ops/reduce.h"

namespace pydl {

Tensor crf_log_likelihood(const Tensor& emissions, const Tensor& gold, const Tensor& mask, const Tensor& moves);
// The probability of each tag at each step. Not recorded.
Tensor crf_marginals(const Tensor& emissions, const Tensor& mask, const Tensor& moves);
// The score of each sequence's best path, and its tags, with -1 at masked steps. Not recorded.
Indexed crf_decode(const Tensor& emissions, const Tensor& mask, const Tensor& moves);

}  // namespace pydl
