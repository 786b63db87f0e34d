"""Dot-product and additive attention."""

import math
from collections.abc import Sequence

from pydl import _C
from pydl._C import InvalidTypeError, InvalidValueError, Tensor
from pydl._C.nn import dropout
from pydl.nn import _checks

__all__ = ["additive_attention", "scaled_dot_product_attention"]


def mask_terms(mask: Tensor, like: Tensor) -> Tensor:
    """What a mask adds to the scores. A bool one adds -inf where it is False."""
    if mask.is_floating_point():
        return mask
    return _C.zeros(mask.shape, dtype=like.dtype, device=like.device).masked_fill_(~mask, -math.inf)


def _masked_softmax(scores: Tensor, mask: Tensor | None) -> Tensor:
    """Softmax over the last axis, with zeros for a row that the mask hides entirely."""
    if mask is None:
        return scores.softmax(-1)
    terms = mask_terms(mask, scores)
    alive = (terms != -math.inf).any(-1, keepdim=True)
    return (scores + terms.masked_fill(~alive, 0)).softmax(-1) * alive


def attention_weights(
    query: Tensor, key: Tensor, mask: Tensor | None, dropout_p: float, reach: int, scale: float
) -> Tensor:
    """All the weights (..., L, S) at once, where query i sees the keys up to i + reach."""
    if reach + 1 < key.shape[-2]:
        seen = _C.ones((query.shape[-2], key.shape[-2]), dtype=_C.bool, device=query.device).tril(reach)
        mask = seen if mask is None else mask_terms(mask, query) + mask_terms(seen, query)
    return dropout(_masked_softmax((query * scale) @ key.transpose(-1, -2), mask), dropout_p)


def checked_mask(op: str, name: str, mask: Tensor, query: Tensor) -> Tensor:
    """`mask`, which is bool or else is given the dtype of `query`."""
    if mask.is_floating_point():
        return mask.to(query.dtype)
    if mask.dtype != _C.bool:
        raise InvalidTypeError(f"{op}: {name} must be bool or floating point, not {mask.dtype.name}; use .bool()")
    return mask


def _check_broadcast(op: str, name: str, mask: Tensor, scores: tuple[int, ...]) -> None:
    if _broadcast(mask.shape, scores) != scores:
        raise InvalidValueError(f"{op}: {name} {tuple(mask.shape)} does not broadcast to the weights {scores}")


def _broadcast(*shapes: Sequence[int]) -> tuple[int, ...] | None:
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, -len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size not in (1, result[axis]):
                return None
    return tuple(result)


def _leading_axes(op: str, query: Tensor, key: Tensor, value: Tensor, grouped: bool) -> tuple[int, ...]:
    """The axes before the last two of the result."""
    q, k, v = tuple(query.shape), tuple(key.shape), tuple(value.shape)
    if min(len(q), len(k), len(v)) < 2 + grouped or q[-1] != k[-1] or k[-2] != v[-2]:
        lead = "..., heads" if grouped else "..."
        problem = f"must be ({lead}, L, D), ({lead}, S, D) and ({lead}, S, V)"
    elif q[:-2] == k[:-2] == v[:-2]:
        return q[:-2]
    elif grouped and not all(heads and q[-3] % heads == 0 for heads in (k[-3], v[-3])):
        problem = "must have numbers of key and value heads that divide the query's"
    elif (leading := _broadcast(q[:-2], *((*s[:-3], q[-3]) if grouped else s[:-2] for s in (k, v)))) is not None:
        return leading
    else:
        problem = "have leading axes that do not broadcast" + ("" if grouped else "; fewer key heads need enable_gqa")
    raise InvalidValueError(f"{op}: query {q}, key {k} and value {v} {problem}")


def _with_heads(x: Tensor, heads: int) -> Tensor:
    return x if x.shape[-3] in (1, heads) else x.repeat_interleave(heads // x.shape[-3], -3)


def _four_axes(x: Tensor, batch: tuple[int, ...], heads: int) -> Tensor:
    """(..., rows, columns) broadcast to (*batch, heads, rows, columns), with the axes of `batch` made into one."""
    if len(batch) == 1 and x.shape[:-2] == (*batch, heads):
        return x
    return x.expand(*batch, heads, *x.shape[-2:]).reshape(-1, heads, *x.shape[-2:])


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    causal_alignment: str = "top_left",
) -> Tensor:
    """query (..., L, D), key (..., S, D) and value (..., S, V) to softmax(scale * query keyᵀ + mask) value (..., L, V).

    `attn_mask` broadcasts to (..., L, S), and is added or, if bool, is True where a query may attend. A query that may
    attend to nothing gives zeros. With `is_causal`, query i sees the keys up to i, or with
    `causal_alignment="bottom_right"` up to i + S - L, as decoding with cached keys needs. `scale` defaults to
    1 / sqrt(D). With `enable_gqa`, key and value may have fewer heads (axis -3), each shared by neighbouring queries.
    """
    op = "scaled_dot_product_attention"
    leading = _leading_axes(op, query, key, value, enable_gqa)
    _checks.probability(op, dropout_p)
    _checks.one_of(op, "causal_alignment", causal_alignment, ("top_left", "bottom_right"))
    if causal_alignment == "bottom_right" and not is_causal:
        raise InvalidValueError(f"{op}: causal_alignment needs is_causal=True")
    queries, keys = query.shape[-2], key.shape[-2]
    reach = keys if not is_causal else 0 if causal_alignment == "top_left" else keys - queries
    if scale is None:
        scale = 1 / math.sqrt(max(query.shape[-1], 1))
    mask = attn_mask
    if mask is not None:
        _check_broadcast(op, "attn_mask", mask, (*leading, queries, keys))
        mask = checked_mask(op, "attn_mask", mask, query)

    batch, heads = leading[:-1], leading[-1] if leading else 1
    learns_mask = mask is not None and mask.requires_grad and _C.is_grad_enabled()
    if learns_mask or dropout_p == 1 or not (query.numel() and key.numel() and value.numel()):
        if enable_gqa:
            key, value = _with_heads(key, heads), _with_heads(value, heads)
        return attention_weights(query, key, mask, dropout_p, reach, scale) @ value

    key_heads = math.lcm(*(x.shape[-3] if x.ndim > 2 else 1 for x in (key, value)))
    if enable_gqa:
        key, value = _with_heads(key, key_heads), _with_heads(value, key_heads)
    if mask is not None and len(batch) > 1 and mask.ndim > 3:
        mask = _four_axes(mask, batch, mask.shape[-3])
    key, value = _four_axes(key, batch, key_heads), _four_axes(value, batch, key_heads)
    result = _C._attention(_four_axes(query, batch, heads), key, value, mask, scale, dropout_p, reach)
    return result if len(leading) == 2 else result.reshape(*leading, queries, value.shape[-1])


def additive_attention(
    query: Tensor, key: Tensor, value: Tensor, score: Tensor, mask: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """query (B, Q, H), key (B, K, H), value (B, K, V) and score (H,) to context (B, Q, V) and weights (B, Q, K).

    The weights are softmax(tanh(query + key) · score), and the (B, Q, K, H) tensor is never stored. `mask` is (B, K) or
    broadcasts to (B, Q, K), and is added or, if bool, is True where a query may attend. A query that may attend to
    nothing gives zeros.
    """
    op = "additive_attention"
    q, k, v, s = (tuple(x.shape) for x in (query, key, value, score))
    if not (len(q) == len(k) == len(v) == 3 and q[0] == k[0] and k[:2] == v[:2] and q[2:] == k[2:] == s):
        raise InvalidValueError(
            f"{op}: query {q}, key {k}, value {v} and score {s} must be (B, Q, H), (B, K, H), (B, K, V) and (H,)"
        )
    if mask is not None:
        _check_broadcast(op, "mask", mask, (q[0], k[1]) if mask.ndim == 2 else (*q[:2], k[1]))
        mask = checked_mask(op, "mask", mask.unsqueeze(1) if mask.ndim == 2 else mask, query)
    if query.numel() and key.numel():
        scores = _C._additive_scores(query, key, score)
    else:
        scores = (query.unsqueeze(2) + key.unsqueeze(1)) @ score
    weights = _masked_softmax(scores, mask)
    return weights @ value, weights
