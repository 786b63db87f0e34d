"""A bound on the parameters that layers may make, for building a network whose sizes come from a file."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# What a parameter costs besides its values, so that very many tiny layers are stopped too.
_OVERHEAD = 256

_left: ContextVar[int | None] = ContextVar("parameter_budget", default=None)


@contextmanager
def limited(values: int) -> Iterator[None]:
    """Within the block, this thread's new parameters may cost `values` in all."""
    token = _left.set(values)
    try:
        yield
    finally:
        _left.reset(token)


def cost(shape: tuple[int, ...]) -> int:
    return abs(math.prod(shape)) + _OVERHEAD


def require(values: int) -> None:
    """Raise unless so much is left."""
    if (left := _left.get()) is not None and values > left:
        raise ValueError("its options describe a larger network than it holds weights for")


def charge(shape: tuple[int, ...]) -> None:
    """Call before a parameter is allocated."""
    if (left := _left.get()) is not None:
        require(cost(shape))
        _left.set(left - cost(shape))
