"""How tensors print."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pydl import _C
from pydl._C import InvalidValueError, Tensor
from pydl._tensor._common import method
from pydl._tensor.sparse import sparse_repr

__all__ = ["set_printoptions"]

_DEFAULT = {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80}
_PROFILES: dict[str, dict[str, Any]] = {
    "default": _DEFAULT,
    "short": _DEFAULT | {"precision": 2, "edgeitems": 2},
    "full": {**_DEFAULT, "threshold": float("inf")},
}
_options: dict[str, Any] = {**_DEFAULT, "sci_mode": None}

_PREFIX = "tensor("


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Sets the digits after the point, and the size past which only `edgeitems` at each end of an axis are shown.

    `profile` ("default", "short" or "full") sets all at once. `sci_mode` forces exponents on or off.
    """
    if profile is not None:
        if profile not in _PROFILES:
            raise InvalidValueError(f"set_printoptions: profile must be one of {list(_PROFILES)}, got {profile!r}")
        _options.update(_PROFILES[profile])
    given = {"precision": precision, "threshold": threshold, "edgeitems": edgeitems, "linewidth": linewidth}
    _options.update({name: value for name, value in given.items() if value is not None}, sci_mode=sci_mode)


def _edges(tensor: Tensor) -> tuple[np.ndarray, list[bool]]:
    """The values to show, and for each axis whether its middle was left out."""
    edge = _options["edgeitems"]
    cut = [tensor.numel() > _options["threshold"] and size > 2 * edge for size in tensor.shape]
    for dim, size in enumerate(tensor.shape):
        if cut[dim]:
            tensor = _C.cat([tensor.narrow(dim, 0, edge), tensor.narrow(dim, size - edge, edge)], dim)
    return tensor.cpu().numpy(), cut


def _number_format(values: np.ndarray) -> tuple[Callable[[Any], str], int]:
    """One format that suits all the values, and the width of a column."""
    if values.dtype.kind != "f":
        return str, max((len(str(value)) for value in values.flat), default=1)
    telling = values[np.isfinite(values) & (values != 0)].astype(np.float64)
    whole = bool((telling == np.floor(telling)).all())
    scientific = _options["sci_mode"]
    if scientific is None and telling.size:
        smallest, largest = np.abs(telling).min(), np.abs(telling).max()
        scientific = largest / 1000 > smallest or largest > 1e8 or smallest < 1e-4
    spec = (
        f".{_options['precision']}e"
        if scientific and telling.size
        else "#.0f"
        if whole
        else f".{_options['precision']}f"
    )
    return (lambda value: format(value, spec)), max((len(format(value, spec)) for value in telling), default=1)


def _nested(values: Any, cut: list[bool], show: Callable[[Any], str], width: int, indent: int) -> str:
    if not cut:
        return show(values).rjust(width)
    items = [_nested(item, cut[1:], show, width, indent + 1) for item in values]
    if cut[0]:
        items.insert(len(items) // 2, "..." if len(cut) > 1 else " ...")
    if len(cut) == 1:
        count = max(1, (_options["linewidth"] - indent) // (width + 2))
        items = [", ".join(items[i : i + count]) for i in range(0, len(items), count)]
    return "[" + ("," + "\n" * max(len(cut) - 1, 1) + " " * (indent + 1)).join(items) + "]"


def _notes(tensor: Tensor) -> list[str]:
    """What the values do not tell."""
    notes = [f"device='{tensor.device}'"] if tensor.is_cuda else []
    evident = [_C.get_default_dtype()]
    if tensor.numel():
        evident += [_C.int64, _C.bool]
    elif tensor.ndim != 1:
        notes.append(f"size={tuple(tensor.shape)}")
    if tensor.dtype not in evident:
        notes.append(f"dtype={tensor.dtype}")
    if tensor.grad_fn is not None:
        notes.append(f"grad_fn=<{tensor.grad_fn.name()}>")
    elif tensor.requires_grad:
        notes.append("requires_grad=True")
    return notes


@method
def __repr__(self: Tensor) -> str:
    if self.is_sparse:
        return sparse_repr(self)
    text = _PREFIX + "[]"
    if self.numel():
        values, cut = _edges(self.detach())
        text = _PREFIX + _nested(values.tolist(), cut, *_number_format(values), len(_PREFIX))
    for note in _notes(self):
        fits = len(text.rpartition("\n")[2]) + len(note) + 4 <= _options["linewidth"]
        text += (", " if fits else ",\n" + " " * len(_PREFIX)) + note
    return text + ")"


@method
def __format__(self: Tensor, format_spec: str) -> str:
    if self.ndim == 0 or (format_spec and self.numel() == 1):
        return format(self.item(), format_spec)
    return object.__format__(self, format_spec)
