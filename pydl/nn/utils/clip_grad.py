"""Limits on the size of gradients. `foreach` is a speed hint of PyTorch's, and has no effect."""

import math
import warnings
from collections.abc import Iterable

import pydl
from pydl import _C
from pydl._C import InvalidValueError, Tensor
from pydl._tensor.sparse import stored_elements


def _gradients(op: str, parameters: Tensor | Iterable[Tensor], name: str, limit: float) -> list[Tensor]:
    if not limit >= 0:
        raise InvalidValueError(f"{op}: {name} must be 0 or more, not {limit}")
    distinct = {id(each): each for each in ([parameters] if isinstance(parameters, Tensor) else parameters)}
    if not distinct:
        warnings.warn(f"{op}: got no parameters, so nothing is clipped; was it a used-up generator?", stacklevel=3)
    return [stored_elements(grad) for each in distinct.values() if (grad := each.grad) is not None]


def _alike(tensors: Iterable[Tensor]) -> list[list[Tensor]]:
    """The tensors in groups that one kernel can take."""
    groups: dict[object, list[Tensor]] = {}
    for tensor in tensors:
        groups.setdefault((tensor.device, tensor.dtype), []).append(tensor)
    return list(groups.values())


def _norm(tensor: Tensor, p: float) -> Tensor:
    if p in (0, 1, 2) or math.isinf(p):
        return pydl.norm(tensor, p)
    # The powers of large elements would overflow where the norm itself does not.
    scale = tensor.abs().amax()
    scale = scale.masked_fill((scale == 0) | (scale == math.inf), 1)
    return pydl.norm(tensor / scale, p) * scale


def get_total_norm(
    tensors: Tensor | Iterable[Tensor],
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of all `tensors` as one vector, which does not overflow on the way."""
    p = float(norm_type)
    filled = [each for each in ([tensors] if isinstance(tensors, Tensor) else tensors) if each.numel()]
    norms = [_C._joint_norm(group) for group in _alike(filled)] if p == 2 else [_norm(x.detach(), p) for x in filled]
    if not norms:
        return _C.zeros(())
    total = norms[0]
    if p != 2 or len(norms) > 1:
        total = _norm(_C.stack([norm.to(total.device) for norm in norms]), p)
    if error_if_nonfinite and not math.isfinite(total):
        raise InvalidValueError(f"the total norm of order {p} is non-finite ({float(total)}), so it cannot be clipped")
    return total


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scales the gradients so that their joint norm is at most `max_norm`, and returns the norm they had.

    If that is infinite or NaN, the gradients stay as they are.
    """
    gradients = _gradients("clip_grad_norm_", parameters, "max_norm", max_norm)
    total = get_total_norm(gradients, norm_type, error_if_nonfinite)
    # The factor is chosen on the device, so that a training step does not wait for the norm.
    for group in _alike(gradients):
        _C._clip_to_norm(group, total.to(group[0].device, group[0].dtype), max_norm)
    return total


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None) -> None:
    """Limits each element of the gradients to [-clip_value, clip_value]."""
    _C._clip_to_value(_gradients("clip_grad_value_", parameters, "clip_value", clip_value), clip_value)
