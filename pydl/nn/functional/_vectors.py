"""Lengths of vectors, and products and distances between them."""

from pydl import _C
from pydl._C import InvalidValueError, Tensor, pdist
from pydl._C.nn import linear
from pydl.nn import _checks
from pydl.nn._checks import Ints

__all__ = ["bilinear", "cosine_similarity", "normalize", "pairwise_distance", "pdist"]


def normalize(input: Tensor, p: float = 2.0, dim: Ints = 1, eps: float = 1e-12) -> Tensor:
    """Divides each vector along `dim` by its p-norm, or by `eps` if that is larger."""
    return input / input.norm(p, dim, True).clamp(min=eps)


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between the vectors along `dim`, after broadcasting; 0 for a zero vector."""
    shape = _C.broadcast_shapes(x1.shape, x2.shape)
    # With one unit vector, the products cannot overflow.
    along = (normalize(x1.expand(shape), 2, dim, eps) * x2).sum(dim)
    return along / x2.expand(shape).norm(2, dim).clamp(min=eps)


def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    """The p-norm of x1 - x2 + eps along the last axis."""
    return _C._pairwise_distance(x1, x2, p, eps, keepdim)


def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """input1 (..., A) · weight (O, A, B) · input2 (..., B) + bias (O,), as (..., O)."""
    sizes = (*input1.shape[-1:], *input2.shape[-1:])
    if weight.ndim != 3 or sizes != weight.shape[1:] or input1.shape[:-1] != input2.shape[:-1]:
        raise InvalidValueError(
            "bilinear: the inputs and the weight must be (..., A), (..., B) and (O, A, B), "
            f"not {tuple(input1.shape)}, {tuple(input2.shape)} and {tuple(weight.shape)}"
        )
    _checks.same_dtype("bilinear", "input2", input2, input1)
    halfway = linear(input2, weight.flatten(0, 1)).reshape(*input2.shape[:-1], *weight.shape[:2])
    output = (halfway * input1.unsqueeze(-2)).sum(-1)
    return output if bias is None else output + _checks.per_channel("bilinear", "bias", bias, output, output.ndim - 1)
