"""Attention layers."""

import math

from pydl import _C
from pydl._C import InvalidValueError, Tensor
from pydl.nn import _checks, init
from pydl.nn import functional as F
from pydl.nn.modules.linear import Linear
from pydl.nn.modules.module import Device, DType, Module, new_parameter
from pydl.nn.parameter import Parameter

__all__ = ["AdditiveAttention", "MultiheadAttention"]

_OP = "MultiheadAttention"


class MultiheadAttention(Module):
    """Dot-product attention in `num_heads` heads, between an input and an output projection.

    The input projections start Xavier-uniform, and the biases at 0.
    """

    in_proj_weight: Parameter | None  # (3 * embed_dim, embed_dim), unless kdim or vdim differs from embed_dim
    q_proj_weight: Parameter | None
    k_proj_weight: Parameter | None
    v_proj_weight: Parameter | None
    in_proj_bias: Parameter | None
    bias_k: Parameter | None  # (1, 1, embed_dim): one more key, after the projection
    bias_v: Parameter | None

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        self.embed_dim = width = _checks.integer(_OP, "embed_dim", embed_dim, 1)
        self.num_heads = _checks.integer(_OP, "num_heads", num_heads, 1)
        if width % self.num_heads:
            raise InvalidValueError(f"{_OP}: embed_dim {width} must be a multiple of num_heads {num_heads}")
        _checks.probability(_OP, dropout)
        self.head_dim = width // self.num_heads
        self.kdim = width if kdim is None else _checks.integer(_OP, "kdim", kdim, 1)
        self.vdim = width if vdim is None else _checks.integer(_OP, "vdim", vdim, 1)
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first
        joined = self.kdim == self.vdim == width
        for name, present, shape in [
            ("in_proj_weight", joined, (3 * width, width)),
            ("q_proj_weight", not joined, (width, width)),
            ("k_proj_weight", not joined, (width, self.kdim)),
            ("v_proj_weight", not joined, (width, self.vdim)),
            ("in_proj_bias", bias, (3 * width,)),
            ("bias_k", add_bias_kv, (1, 1, width)),
            ("bias_v", add_bias_kv, (1, 1, width)),
        ]:
            self.register_parameter(name, new_parameter(shape, device, dtype) if present else None)
        self.out_proj = Linear(width, width, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for fill, parameters in [
            (init.xavier_uniform_, (self.in_proj_weight, self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)),
            (init.zeros_, (self.in_proj_bias, self.out_proj.bias)),
            (init.xavier_normal_, (self.bias_k, self.bias_v)),
        ]:
            for parameter in parameters:
                if parameter is not None:
                    fill(parameter)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """query (L, N, embed_dim), key (S, N, kdim) and value (S, N, vdim) to (L, N, embed_dim) and the weights.

        N comes first with `batch_first`, or may be absent. The weights are (N, L, S), or (N, num_heads, L, S) unless
        averaged; without `need_weights` they are None and never stored. `key_padding_mask` is (N, S), and `attn_mask`
        (L, S) or (N * num_heads, L, S). A mask is added or, if bool, is True where attention is forbidden.
        """
        self._check_inputs(query, key, value)
        batched = query.ndim == 3
        q, k, v = (self._split_heads(x) for x in self._project(query, key, value))
        mask = self._mask(q, k.shape[2], attn_mask, key_padding_mask, batched)
        k, v, added = self._add_keys(k, v)
        if added and is_causal:  # the added keys come last, yet every query sees them
            seen = _C.ones((q.shape[2], k.shape[2] - added), dtype=_C.bool, device=q.device).tril()
            mask, is_causal = _both(mask, seen, q), False
        if added and mask is not None:
            mask = F.pad(_C._mask_terms(mask, q), (0, added))

        dropout = self.dropout if self.training else 0.0
        weights = None
        if need_weights:
            weights = _C._attention_weights(q, k, mask, dropout, 0 if is_causal else k.shape[2], self.head_dim**-0.5)
            heads = weights @ v
            weights = weights.mean(1) if average_attn_weights else weights
            weights = weights if batched else weights[0]
        else:
            heads = F.scaled_dot_product_attention(q, k, v, mask, dropout, is_causal)
        heads = heads.transpose(1, 2) if self.batch_first else heads.permute(2, 0, 1, 3)
        return self.out_proj(heads.reshape(query.shape)), weights

    def _check_inputs(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        q, k, v = tuple(query.shape), tuple(key.shape), tuple(value.shape)
        batch = 0 if self.batch_first else 1
        if not (
            len(q) == len(k) == len(v) in (2, 3)
            and (q[-1], k[-1], v[-1]) == (self.embed_dim, self.kdim, self.vdim)
            and k[:-1] == v[:-1]
            and (len(q) == 2 or q[batch] == k[batch])
        ):
            queries, keys = ("N, L", "N, S") if self.batch_first else ("L, N", "S, N")
            raise InvalidValueError(
                f"{_OP}: with batch_first={self.batch_first}, query {q}, key {k} and value {v} must be ({queries}, "
                f"{self.embed_dim}), ({keys}, {self.kdim}) and ({keys}, {self.vdim}), or all lack N"
            )

    def _project(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        """The three projections, with one product for inputs that are one tensor."""
        weight, bias = self.in_proj_weight, self.in_proj_bias
        if weight is not None and query is key is value:
            return list(F.linear(query, weight, bias).chunk(3, -1))
        shared = weight is not None and key is value
        sizes = [self.embed_dim, 2 * self.embed_dim] if shared else [self.embed_dim] * 3
        apart = [w for w in (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight) if w is not None]
        weights = apart if weight is None else weight.split(sizes)
        biases = [None] * 3 if bias is None else bias.split(sizes)
        parts = [F.linear(x, w, b) for x, w, b in zip((query, key, value), weights, biases, strict=False)]
        return [parts[0], *parts[1].chunk(2, -1)] if shared else parts

    def _split_heads(self, x: Tensor) -> Tensor:
        """A view (N, num_heads, length, head_dim)."""
        x = x.view(*x.shape[:-1], self.num_heads, self.head_dim)
        if x.ndim == 3:
            return x.transpose(0, 1).unsqueeze(0)
        return x.transpose(1, 2) if self.batch_first else x.permute(1, 2, 0, 3)

    def _add_keys(self, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, int]:
        """Appends the learnt and the zero key and value, and counts them."""
        pairs: list[tuple[Tensor, Tensor]] = []
        if self.bias_k is not None and self.bias_v is not None:
            pairs.append((self.bias_k, self.bias_v))
        if self.add_zero_attn:
            zeros = _C.zeros(self.embed_dim, dtype=k.dtype, device=k.device)
            pairs.append((zeros, zeros))
        for pair in pairs:
            key, value = (x.view(self.num_heads, 1, self.head_dim).expand(len(k), -1, -1, -1) for x in pair)
            k, v = _C.cat([k, key], 2), _C.cat([v, value], 2)
        return k, v, len(pairs)

    def _mask(self, q: Tensor, keys: int, pairs: Tensor | None, padding: Tensor | None, batched: bool) -> Tensor | None:
        """Both masks as the one that `scaled_dot_product_attention` takes."""
        batch, heads, queries = q.shape[:3]
        mask = None
        if pairs is not None:
            mask = _allowed("attn_mask", pairs, q, (queries, keys), (batch * heads, queries, keys))
            mask = mask.reshape(batch, heads, queries, keys) if mask.ndim == 3 else mask
        if padding is not None:
            padding = _allowed("key_padding_mask", padding, q, (batch, keys) if batched else (keys,))
            mask = _both(mask, padding.reshape(batch, 1, 1, keys), q)
        return mask


def _allowed(name: str, mask: Tensor, query: Tensor, *shapes: tuple[int, ...]) -> Tensor:
    if tuple(mask.shape) not in shapes:
        raise InvalidValueError(f"{_OP}: {name} must be {' or '.join(map(str, shapes))}, not {tuple(mask.shape)}")
    mask = _C._checked_mask(_OP, name, mask, query)
    return mask if mask.is_floating_point() else ~mask


def _both(first: Tensor | None, second: Tensor, query: Tensor) -> Tensor:
    if first is None:
        return second
    if first.dtype == second.dtype == _C.bool:
        return first & second
    return _C._mask_terms(first, query) + _C._mask_terms(second, query)


class AdditiveAttention(Module):
    """Attention with the scores tanh(query_proj(query) + key_proj(key)) · score (Bahdanau et al., 2015).

    Only `key_proj` has a bias. `score` starts uniform within ±1 / sqrt(hidden_dim).
    """

    score: Parameter  # (hidden_dim,)

    def __init__(
        self,
        query_dim: int,
        key_dim: int,
        hidden_dim: int,
        bias: bool = True,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        self.hidden_dim = _checks.integer("AdditiveAttention", "hidden_dim", hidden_dim, 1)
        self.query_proj = Linear(query_dim, hidden_dim, False, device, dtype)
        self.key_proj = Linear(key_dim, hidden_dim, bias, device, dtype)
        self.score = new_parameter((self.hidden_dim,), device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.hidden_dim)
        init.uniform_(self.score, -bound, bound)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor | None = None,
        mask: Tensor | None = None,
        *,
        projected_key: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """query (B, Q, query_dim), key (B, K, key_dim) and value (B, K, V) to context (B, Q, V) and weights (B, Q, K).

        `value` defaults to `key`, and `mask` is that of `functional.additive_attention`. A decoder computes
        `projected_key = layer.key_proj(key)` once, and passes it at every step.
        """
        keys = self.key_proj(key) if projected_key is None else projected_key
        return F.additive_attention(self.query_proj(query), keys, key if value is None else value, self.score, mask)
