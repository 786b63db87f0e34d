"""From integer ids to vectors."""

import pydl
from pydl import _C
from pydl._C import InvalidIndexError, InvalidTypeError, InvalidValueError, Tensor
from pydl.nn import _checks

__all__ = ["embedding", "one_hot"]


def padding_row(padding_idx: int, rows: int) -> int:
    if not -rows <= _checks.integer("embedding", "padding_idx", padding_idx) < rows:
        raise InvalidValueError(f"embedding: padding_idx {padding_idx} is outside a table of {rows} rows")
    return padding_idx % rows


def refuse_sparse(sparse: bool) -> None:
    if sparse:
        raise NotImplementedError("embedding: pydl has no sparse gradients; use sparse=False")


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
    gradient by the number of times that its id occurs.
    """
    refuse_sparse(sparse)
    if padding_idx is not None:
        padding_idx = padding_row(padding_idx, len(weight))
    if max_norm is not None:
        table = weight.detach()
        rows = _C.nn.embedding(input, table)
        norms = pydl.norm(rows, norm_type, -1, keepdim=True)
        table[input] = _C.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
    output = _C.nn.embedding(input, weight, padding_idx)
    if scale_grad_by_freq and output.requires_grad:
        ids = input.reshape(-1)
        counts = _C.zeros(len(weight), dtype=weight.dtype, device=weight.device)
        counts.index_add_(0, ids, _C.ones_like(ids, dtype=weight.dtype))
        output = output.detach() + (output - output.detach()) / counts[input].unsqueeze(-1)
    return output


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Labels (...) as int64 rows (..., num_classes) of zeros with a single 1. By default, max + 1 classes."""
    if tensor.is_floating_point():
        raise InvalidTypeError(f"one_hot: labels must be integers, not {tensor.dtype.name}")
    if num_classes == -1:
        if tensor.numel() == 0:
            raise InvalidValueError("one_hot: num_classes is needed, as there are no labels to take it from")
        num_classes = max(int(tensor.max()), 0) + 1
    rows = _C.zeros((*tensor.shape, num_classes), dtype=_C.int64, device=tensor.device)
    try:
        return rows.scatter_(-1, tensor.long().unsqueeze(-1), 1)
    except IndexError:
        raise bad_label("one_hot", tensor, num_classes) from None


def bad_label(op: str, labels: Tensor, classes: int) -> InvalidIndexError:
    """The error for `labels` that an indexing operation has refused."""
    least = int(labels.min())
    return InvalidIndexError(
        f"{op}: label {least if least < 0 else int(labels.max())} is out of range for {classes} classes"
    )
