"""`normal`, and the state of the default generator."""

from collections.abc import Sequence
from typing import Any

from pydl import _C
from pydl._C import InvalidTypeError, Tensor
from pydl._tensor._common import Generator, Operand

__all__ = ["get_rng_state", "initial_seed", "normal", "seed", "set_rng_state"]


def seed() -> int:
    """Seeds every default generator from the operating system's entropy, and returns the seed."""
    value = _C.default_generator.seed()
    _C.manual_seed(value)
    return value


def initial_seed() -> int:
    """The seed of the CPU's default generator."""
    return _C.default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """The state of the CPU's default generator."""
    return _C.default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Restores what `get_rng_state` gave."""
    _C.default_generator.set_state(new_state)


def normal(
    mean: Operand = 0.0,
    std: Operand = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Generator = None,
    requires_grad: bool = False,
    **options: Any,
) -> Tensor:
    """Normal numbers, for tensors `mean` and `std` that broadcast, or for two numbers and a `size`."""
    if not isinstance(mean, Tensor) and not isinstance(std, Tensor):
        if size is None:
            raise InvalidTypeError("normal: give a size when mean and std are both numbers")
        return _C.empty(size, **options).normal_(mean, std, generator=generator).requires_grad_(requires_grad)
    if size is not None or options or requires_grad:
        raise InvalidTypeError("normal: a tensor mean or std sets the size, dtype and device; pass only `generator`")
    return _C._normal(mean, std, generator)
