"""Borders around the last axes of a tensor."""

from collections.abc import Sequence

from pydl import _C
from pydl._C import InvalidValueError, Tensor
from pydl.nn import _checks

__all__ = ["pad"]


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Pads by (before, after) on the last axis, then the same for the one before it, and so on; less than 0 crops.

    `mode` is "constant" (with `value`, by default 0), "reflect", "replicate" or "circular".
    """
    _checks.one_of("pad", "mode", mode, ("constant", "reflect", "replicate", "circular"))
    if value and mode != "constant":
        raise InvalidValueError(f"pad: mode {mode!r} takes no value")
    amounts = [_checks.integer("pad", "each amount", amount) for amount in pad]
    if len(amounts) % 2 or len(amounts) > 2 * input.ndim:
        raise InvalidValueError(
            f"pad: needs two amounts for each padded axis of {tuple(input.shape)}, not {tuple(pad)}"
        )
    sides = [(-1 - pair, amounts[2 * pair], amounts[2 * pair + 1]) for pair in range(len(amounts) // 2)]
    if mode == "constant":
        return _pad_constant(input, sides, value or 0)
    for axis, before, after in sides:
        if mode == "circular":  # what is cropped does not wrap around
            input = _extend(_crop(input, axis, before, after), axis, before, after, mode)
        else:
            input = _crop(_extend(input, axis, before, after, mode), axis, before, after)
    return input


def _crop(input: Tensor, axis: int, before: int, after: int) -> Tensor:
    if before >= 0 and after >= 0:
        return input
    length = input.shape[axis] + min(before, 0) + min(after, 0)
    if length < 0:
        raise InvalidValueError(f"pad: ({before}, {after}) crops more than the {input.shape[axis]} of axis {axis}")
    return input.narrow(axis, max(-before, 0), length)


def _pad_constant(input: Tensor, sides: list[tuple[int, int, int]], value: float) -> Tensor:
    shape, interior = list(input.shape), [slice(None)] * input.ndim
    for axis, before, after in sides:
        input = _crop(input, axis, before, after)
        shape[axis] += before + after
        interior[axis] = slice(max(before, 0), shape[axis] - max(after, 0))
    output = _C.full(shape, value, dtype=input.dtype, device=input.device)
    output[tuple(interior)] = input
    return output


def _extend(input: Tensor, axis: int, before: int, after: int, mode: str) -> Tensor:
    size, before, after = input.shape[axis], max(before, 0), max(after, 0)
    if size == 0 or max(before, after) > {"reflect": size - 1, "circular": size}.get(mode, before + after):
        raise InvalidValueError(
            f"pad: axis {axis} of {tuple(input.shape)} is too short for {mode} padding of ({before}, {after})"
        )
    if mode == "reflect":
        head = input.narrow(axis, 1, before).flip((axis,))
        tail = input.narrow(axis, size - 1 - after, after).flip((axis,))
    elif mode == "circular":
        head, tail = input.narrow(axis, size - before, before), input.narrow(axis, 0, after)
    else:
        rest = [-1] * (-axis - 1)
        head = input.narrow(axis, 0, 1).expand(*input.shape[:axis], before, *rest)
        tail = input.narrow(axis, size - 1, 1).expand(*input.shape[:axis], after, *rest)
    return _C.cat([head, input, tail], axis)
