"""From integer ids to vectors."""

import pydl
from pydl import _C
from pydl._C import InvalidValueError, Tensor
from pydl.nn import _checks

__all__ = ["embedding", "embedding_bag", "one_hot"]

BAG_MODES = ("sum", "mean", "max")


def padding_row(padding_idx: int, rows: int) -> int:
    if not -rows <= _checks.integer("embedding", "padding_idx", padding_idx) < rows:
        raise InvalidValueError(f"embedding: padding_idx {padding_idx} is outside a table of {rows} rows")
    return padding_idx % rows


def _limit_norms(input: Tensor, weight: Tensor, max_norm: float, norm_type: float) -> None:
    table = weight.detach()
    rows = _C.nn.embedding(input, table)
    norms = pydl.norm(rows, norm_type, -1, keepdim=True)
    table[input] = _C.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)


def _occurrences(input: Tensor, weight: Tensor) -> Tensor:
    """How often each id of `input` occurs in it."""
    ids = input.reshape(-1)
    counts = _C.zeros(len(weight), dtype=weight.dtype, device=weight.device)
    return counts.index_add_(0, ids, _C.ones_like(ids, dtype=weight.dtype))[input]


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` (rows, dim) for the ids `input` (...), as (..., dim). Row `padding_idx` gets no gradient.

    `max_norm` first shrinks, in place, each of those rows that is longer. `scale_grad_by_freq` divides a row's
    gradient by the number of times that its id occurs. With `sparse`, the gradient holds only the rows that were used.
    """
    if padding_idx is not None:
        padding_idx = padding_row(padding_idx, len(weight))
    if max_norm is not None:
        _limit_norms(input, weight, max_norm, norm_type)
    output = (_C._sparse_embedding if sparse else _C.nn.embedding)(input, weight, padding_idx)
    if scale_grad_by_freq and output.requires_grad:
        output = output.detach() + (output - output.detach()) / _occurrences(input, weight).unsqueeze(-1)
    return output


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "sum", "mean" or "max" of the rows of `weight` (rows, dim) in each bag of ids, as (bags, dim).

    `input` is (bags, size), or (n,) with the `offsets` (bags,) at which the bags start; `include_last_offset` adds one
    at which the last ends. Ids equal to `padding_idx` are left out, and an empty bag gives zeros.
    `per_sample_weights`, in the shape of `input`, multiplies the rows of a sum. The rest is as in `embedding`.
    """
    op = "embedding_bag"
    _checks.one_of(op, "mode", mode, BAG_MODES)
    _checks.axis_count(op, input, 1, 2)
    if (offsets is None) != (input.ndim == 2):
        raise InvalidValueError(f"{op}: an input with 1 axis needs offsets, and one with 2 axes takes none")
    if per_sample_weights is not None:
        if per_sample_weights.shape != input.shape:
            raise InvalidValueError(
                f"{op}: per_sample_weights has shape {tuple(per_sample_weights.shape)}, "
                f"but input has {tuple(input.shape)}"
            )
        per_sample_weights = per_sample_weights.reshape(-1)
    if offsets is None:
        bags, size = input.shape
        offsets = _C.arange(0, bags * size, size, device=input.device) if size else input.new_zeros(bags)
        input, include_last_offset = input.reshape(-1), False
    padding = -1 if padding_idx is None else padding_row(padding_idx, len(weight))
    if max_norm is not None:
        _limit_norms(input, weight, max_norm, norm_type)
    if scale_grad_by_freq:
        # Each position gets a row of its own, whose gradient `embedding` scales.
        weight = embedding(input, weight, padding_idx, None, norm_type, True, sparse)
        weight = _C.cat([weight, weight.new_zeros(1, weight.shape[-1])])
        positions = _C.arange(len(input), device=input.device)
        input, padding, sparse = positions.masked_fill(input == padding, len(input)), len(input), False
    return _C._embedding_bag(
        input, weight, offsets, per_sample_weights, BAG_MODES.index(mode), include_last_offset, padding, sparse
    )


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Labels (...) as int64 rows (..., num_classes) of zeros with a single 1. By default, max + 1 classes."""
    return _C._one_hot(tensor, num_classes)
