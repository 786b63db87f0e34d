// The attention functions of pydl.nn.functional, and the parts of them that MultiheadAttention uses.
#include "ops/attend.h"
#include "python/bind.h"

namespace pydl::python {
namespace {

using Maybe = const OptionalTensor&;

Causality causality_of(bool is_causal, std::string_view alignment) {
  if (alignment == "top_left") return is_causal ? Causality::TopLeft : Causality::None;
  PYDL_CHECK(Value, alignment == "bottom_right", kDotProduct,
             ": causal_alignment must be one of 'top_left', 'bottom_right', not '", alignment, "'");
  PYDL_CHECK(Value, is_causal, kDotProduct, ": causal_alignment needs is_causal=True");
  return Causality::BottomRight;
}

}  // namespace

void bind_attention(py::module_& module) {
  py::module_ nn = module.attr("nn");
  function(
      nn, kDotProduct,
      [](In query, In key, In value, Maybe mask, double dropout, bool is_causal, std::optional<double> scale,
         bool grouped, std::string_view alignment) {
        return scaled_dot_product_attention(query, key, value, mask, dropout, causality_of(is_causal, alignment), scale,
                                            grouped);
      },
      "query"_a, "key"_a, "value"_a, "attn_mask"_a = py::none(), "dropout_p"_a = 0.0, "is_causal"_a = false,
      py::kw_only(), "scale"_a = py::none(), "enable_gqa"_a = false, "causal_alignment"_a = "top_left",
      R"(query (..., L, D), key (..., S, D) and value (..., S, V) to softmax(scale * query keyᵀ + mask) value (..., L, V).

`attn_mask` broadcasts to (..., L, S), and is added or, if bool, is True where a query may attend. A query that may
attend to nothing gives zeros. With `is_causal`, query i sees the keys up to i, or with
`causal_alignment="bottom_right"` up to i + S - L, as decoding with cached keys needs. `scale` defaults to
1 / sqrt(D). With `enable_gqa`, key and value may have fewer heads (axis -3), each shared by neighbouring queries.)");
  function(
      nn, kAdditive,
      [](In query, In key, In value, In score, Maybe mask) {
        return additive_attention(query, key, value, score, mask);
      },
      "query"_a, "key"_a, "value"_a, "score"_a, "mask"_a = py::none(),
      R"(query (B, Q, H), key (B, K, H), value (B, K, V) and score (H,) to context (B, Q, V) and weights (B, Q, K).

The weights are softmax(tanh(query + key) · score), and the (B, Q, K, H) tensor is never stored. `mask` is (B, K) or
broadcasts to (B, Q, K), and is added or, if bool, is True where a query may attend. A query that may attend to
nothing gives zeros.)");
  function(
      module, "_attention_weights",
      [](In query, In key, Maybe mask, double dropout, int64_t reach, double scale) {
        return attention_weights(query, key, mask, {scale, dropout, reach});
      },
      "query"_a, "key"_a, "mask"_a, "dropout"_a, "reach"_a, "scale"_a);
  function(module, "_checked_mask", checked_mask, "op"_a, "name"_a, "mask"_a, "query"_a);
  function(module, "_mask_terms", mask_terms, "mask"_a, "like"_a);
}

}  // namespace pydl::python
