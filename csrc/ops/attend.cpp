#include "ops/attend.h"

#include <cmath>
#include <numeric>

#include "ops/arrange.h"
#include "ops/copy.h"
#include "ops/elementwise.h"
#include "ops/launch.h"
#include "ops/matmul.h"
#include "ops/random.h"
#include "ops/reduce.h"
#include "ops/softmax.h"
#include "ops/view.h"

namespace pydl {
namespace {

constexpr double kHidden = -INFINITY;

// Softmax over the last axis, with zeros for a row that the mask hides entirely.
Tensor masked_softmax(const Tensor& scores, const Tensor& mask) {
  if (!mask) return softmax(scores, -1, false);
  const Tensor terms = mask_terms(mask, scores), alive = truth(true, ne(terms, kHidden), Dims{-1}, true);
  return softmax(scores + pick(alive, terms, 0), -1, false) * alive;
}

void check_mask_shape(const char* op, const char* name, const Tensor& mask, const Dims& weights) {
  PYDL_CHECK(Value, broadcasts_to(mask.sizes(), weights), op, ": ", name, " ", mask.sizes(),
             " does not broadcast to the weights ", weights);
}

Dims joined(Dims sizes, const Dims& more) {
  sizes.append(more);
  return sizes;
}

int64_t heads_of(const Tensor& x) { return x.dim() > 2 ? x.size(-3) : 1; }

// The axes before the last two of the result.
Dims leading_axes(const Tensor& query, const Tensor& key, const Tensor& value, bool grouped) {
  const auto require = [&](bool condition, const char* problem) {
    PYDL_CHECK(Value, condition, kDotProduct, ": query ", query.sizes(), ", key ", key.sizes(), " and value ",
               value.sizes(), " ", problem);
  };
  require(std::min({query.dim(), key.dim(), value.dim()}) >= 2 + grouped && query.size(-1) == key.size(-1) &&
              key.size(-2) == value.size(-2),
          grouped ? "must be (..., heads, L, D), (..., heads, S, D) and (..., heads, S, V)"
                  : "must be (..., L, D), (..., S, D) and (..., S, V)");
  Dims leading = query.sizes().slice(0, query.dim() - 2);
  for (const Tensor* x : {&key, &value}) {
    Dims own = x->sizes().slice(0, x->dim() - 2);
    if (own == leading) continue;
    if (grouped && own.back() != heads_of(query)) {
      require(own.back() && heads_of(query) % own.back() == 0,
              "must have numbers of key and value heads that divide the query's");
      own.back() = heads_of(query);
    }
    for (int i = 1; i <= std::min(own.size(), leading.size()); ++i) {
      const int64_t a = own[own.size() - i], b = leading[leading.size() - i];
      require(a == b || a == 1 || b == 1,
              grouped ? "have leading axes that do not broadcast"
                      : "have leading axes that do not broadcast; fewer key heads need enable_gqa");
    }
    leading = broadcast_sizes(kDotProduct, leading, own);
  }
  return leading;
}

// Repeats each head, unless one stands for all.
Tensor with_heads(const Tensor& x, int64_t heads) {
  if (x.size(-3) == 1 || x.size(-3) == heads) return x;
  Dims sizes = x.sizes();
  sizes.insert(x.dim() - 2, heads / x.size(-3));
  return flatten(expand(unsqueeze(x, -3), sizes), -4, -3);
}

// (..., rows, columns) broadcast to (*batch, heads, rows, columns), with the axes of `batch` made into one.
Tensor four_axes(const Tensor& x, const Dims& batch, int64_t heads) {
  if (batch.size() == 1 && x.dim() == 4 && x.size(0) == batch[0] && x.size(1) == heads) return x;
  const Dims last{heads, x.size(-2), x.size(-1)}, sizes = joined(batch, last);
  return reshape(x.numel() == sizes.product() ? x : expand(x, sizes), joined({batch.product()}, last));
}

}  // namespace

Tensor checked_mask(const char* op, const char* name, const Tensor& mask, const Tensor& query) {
  if (is_floating(mask.dtype())) return to(mask, query.dtype());
  PYDL_CHECK(Type, mask.dtype() == DType::Bool, op, ": ", name, " must be bool or floating point, not ", mask.dtype(),
             "; use .bool()");
  return mask;
}

Tensor mask_terms(const Tensor& mask, const Tensor& like) {
  return is_floating(mask.dtype()) ? mask : pick(mask, zeros({}, like), kHidden);
}

Tensor attention_weights(const Tensor& query, const Tensor& key, const Tensor& mask, const AttentionOptions& options) {
  Tensor seen = mask;
  if (options.reach + 1 < key.size(-2)) {
    seen = triangle(true, full({query.size(-2), key.size(-2)}, 1, DType::Bool, query.device()), options.reach);
    if (mask) seen = mask_terms(mask, query) + mask_terms(seen, query);
  }
  return dropout(masked_softmax(matmul(query * options.scale, transpose(key, -1, -2)), seen), options.dropout, true);
}

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask,
                                    double dropout, Causality causality, std::optional<double> scale, bool grouped) {
  const Dims leading = leading_axes(query, key, value, grouped);
  PYDL_CHECK(Value, dropout >= 0 && dropout <= 1, kDotProduct, ": p must be between 0 and 1, not ", dropout);
  const int64_t queries = query.size(-2), keys = key.size(-2), heads = leading.empty() ? 1 : leading.back();
  const AttentionOptions options{scale.value_or(1 / std::sqrt(static_cast<double>(greater(query.size(-1), 1)))),
                                 dropout,
                                 causality == Causality::None      ? keys
                                 : causality == Causality::TopLeft ? 0
                                                                   : keys - queries};
  Tensor checked;
  if (mask) {
    check_mask_shape(kDotProduct, "attn_mask", mask, joined(leading, {queries, keys}));
    checked = checked_mask(kDotProduct, "attn_mask", mask, query);
  }
  const auto shared = [&](const Tensor& x, int64_t count) { return grouped ? with_heads(x, count) : x; };
  if (tracks({&checked, 1}) || dropout == 1 || !query.numel() || !key.numel() || !value.numel())
    return matmul(attention_weights(query, shared(key, heads), checked, options), shared(value, heads));

  const Dims batch = leading.slice(0, greater(leading.size() - 1, 0));
  const int64_t key_heads = std::lcm(heads_of(key), heads_of(value));
  if (checked && batch.size() > 1 && checked.dim() > 3) checked = four_axes(checked, batch, heads_of(checked));
  const Tensor out = attention(four_axes(query, batch, heads), four_axes(shared(key, key_heads), batch, key_heads),
                               four_axes(shared(value, key_heads), batch, key_heads), checked, options);
  return leading.size() == 2 ? out : reshape(out, joined(leading, {queries, value.size(-1)}));
}

std::pair<Tensor, Tensor> additive_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                             const Tensor& score, const Tensor& mask) {
  PYDL_CHECK(Value,
             query.dim() == 3 && value.dim() == 3 && score.sizes() == Dims{query.size(2)} &&
                 value.size(0) == query.size(0) && key.sizes() == value.sizes().with(2, query.size(2)),
             kAdditive, ": query ", query.sizes(), ", key ", key.sizes(), ", value ", value.sizes(), " and score ",
             score.sizes(), " must be (B, Q, H), (B, K, H), (B, K, V) and (H,)");
  Tensor checked;
  if (mask) {
    const bool of_keys = mask.dim() == 2;
    check_mask_shape(kAdditive, "mask", mask, of_keys ? key.sizes().slice(0, 2) : query.sizes().with(2, key.size(1)));
    checked = checked_mask(kAdditive, "mask", of_keys ? unsqueeze(mask, 1) : mask, query);
  }
  const Tensor scores = query.numel() && key.numel() ? additive_scores(query, key, score)
                                                     : matmul(unsqueeze(query, 2) + unsqueeze(key, 1), score);
  const Tensor weights = masked_softmax(scores, checked);
  return {matmul(weights, value), weights};
}

}  // namespace pydl
