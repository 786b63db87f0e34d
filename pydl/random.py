"""The default generators' seeds and state, where PyTorch also keeps them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pydl import _C
from pydl._C import manual_seed
from pydl._tensor.sampling import get_rng_state, initial_seed, seed, set_rng_state

__all__ = ["fork_rng", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]


def _generators(devices: Iterable[int | _C.device] | None = None) -> list[_C.Generator]:
    gpus = range(_C.cuda.device_count()) if devices is None else devices
    return [_C.default_generator, *(_C._default_generator(_C.device(gpu)) for gpu in gpus)]


@contextmanager
def fork_rng(devices: Iterable[int | _C.device] | None = None, enabled: bool = True) -> Iterator[None]:
    """After the block, the generators of the CPU and of these GPUs, by default all, are as they were before it."""
    states = [(generator, generator.get_state()) for generator in (_generators(devices) if enabled else ())]
    try:
        yield
    finally:
        for generator, state in states:
            generator.set_state(state)
