"""Argument checks that layers and functions share. `op` is the name that an error message starts with."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from pydl._C import InvalidTypeError, InvalidValueError, Tensor

Ints = int | Sequence[int]


def integer(op: str, name: str, value: Any, least: int | None = None) -> int:
    """`value` as a Python int, which must not be below `least`."""
    try:
        number = operator.index(value)
    except TypeError:
        raise InvalidTypeError(f"{op}: {name} must be an integer, not {value!r}") from None
    if least is not None and number < least:
        raise InvalidValueError(f"{op}: {name} must be at least {least}, not {number}")
    return number


def per_axis(op: str, name: str, value: Any, axes: int, least: int | None = None) -> tuple[int, ...]:
    """One integer for each of `axes` axes, from one for all or one for each."""
    values = tuple(value) if isinstance(value, Iterable) else (value,)
    if len(values) == 1:
        values *= axes
    if len(values) != axes:
        raise InvalidValueError(f"{op}: {name} must be an integer or {axes} of them, not {value!r}")
    return tuple(integer(op, name, each, least) for each in values)


def one_of(op: str, name: str, value: Any, choices: Iterable[Any]) -> None:
    if value not in choices:
        raise InvalidValueError(f"{op}: {name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def probability(op: str, p: float) -> None:
    if not 0 <= p <= 1:
        raise InvalidValueError(f"{op}: p must be between 0 and 1, not {p}")


def axis_count(op: str, input: Tensor, *allowed: int) -> None:
    if input.ndim not in allowed:
        counts = " or ".join(map(str, allowed))
        raise InvalidValueError(f"{op}: input must have {counts} axes, but has shape {tuple(input.shape)}")


def channel_axis(op: str, input: Tensor, least: int = 2) -> int:
    """The C of an input (N, C, ...) that has at least `least` axes."""
    if input.ndim < least:
        raise InvalidValueError(f"{op}: input must be (N, C, ...) with {least} or more axes, not {tuple(input.shape)}")
    return input.shape[1]


def per_channel(op: str, name: str, values: Tensor, input: Tensor, axis: int = 1) -> Tensor:
    """`values` (C,), shaped to broadcast along `axis` of `input`."""
    channels = input.shape[axis]
    if values.shape != (channels,):
        raise InvalidValueError(
            f"{op}: {name} has shape {tuple(values.shape)}, but input {tuple(input.shape)} needs ({channels},)"
        )
    same_dtype(op, name, values, input)
    return values.reshape(channels, *[1] * (input.ndim - axis - 1))


def same_dtype(op: str, name: str, values: Tensor, input: Tensor) -> None:
    if values.dtype != input.dtype:
        raise InvalidTypeError(f"{op}: input is {input.dtype.name}, but {name} is {values.dtype.name}")
