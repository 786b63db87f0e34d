// Attention that never stores its largest intermediate. The caller has checked the shapes.
#pragma once

#include "autograd/record.h"

namespace pydl {

inline constexpr const char* kDotProduct = "scaled_dot_product_attention";
inline constexpr const char* kAdditive = "additive_attention";

struct AttentionOptions {
  double scale, dropout;
  int64_t reach;  // query i sees the keys up to i + reach
};

// query (B, H, L, D), key (B, G, S, D) and value (B, G, S, V) to (B, H, L, V), where G divides H. `mask` is undefined,
// or broadcasts to (B, H, L, S) and gets no gradient; it is bool or like `query`. No size is zero, and dropout is
// below 1.
Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask,
                 const AttentionOptions& options);

// query (B, Q, H), key (B, K, H) and weight (H,) to tanh(query + key) . weight, which is (B, Q, K). No size is zero.
Tensor additive_scores(const Tensor& query, const Tensor& key, const Tensor& weight);

}  // namespace pydl
