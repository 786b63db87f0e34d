// The attention functions of nn.functional: broadcasting, masks, and what the kernels of attention.h leave to
// composed ops. A mask may be undefined; it is added to the scores or, if bool, is true where a query may attend.
#pragma once

#include <optional>

#include "ops/attention.h"

namespace pydl {

// `mask`, which is bool or else is given the dtype of `query`.
Tensor checked_mask(const char* op, const char* name, const Tensor& mask, const Tensor& query);
// What a mask adds to the scores, which are like `like`.
Tensor mask_terms(const Tensor& mask, const Tensor& like);

// All the weights (..., L, S) at once.
Tensor attention_weights(const Tensor& query, const Tensor& key, const Tensor& mask, const AttentionOptions& options);

enum class Causality { None, TopLeft, BottomRight };

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask,
                                    double dropout, Causality causality, std::optional<double> scale, bool grouped);

// The context and the weights.
std::pair<Tensor, Tensor> additive_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                             const Tensor& score, const Tensor& mask);

}  // namespace pydl
