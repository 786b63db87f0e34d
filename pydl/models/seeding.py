"""Random streams that follow from a model's seed alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from numbers import Real

import numpy as np

import pydl
from pydl._C import _default_generator


class Stream(IntEnum):
    """What random numbers are for. Each purpose has its own stream, so that one never shifts another."""

    WEIGHTS = 0
    SPLIT = 1
    EPOCH = 2


def chosen_seed(seed: int | None) -> int:
    """The option `seed`, where None asks for a new one."""
    return int(np.random.default_rng().integers(2**63) if seed is None else seed)


@contextmanager
def seeded(
    seed: int, stream: Stream, index: int = 0, device: str | pydl.device = "cpu", rank: int = 0
) -> Iterator["np.random.Generator"]:
    """Seed pydl's generators for the block, and yield a NumPy one. Afterwards they are back in the user's state.

    pydl's generators differ by `rank`, so that each rank has its own dropout. NumPy's is the same in all.
    """
    rng = np.random.default_rng([seed, stream, index])
    generators = [_default_generator(pydl.device(place)) for place in ("cpu", device)]
    states = [generator.get_state() for generator in generators]
    try:
        for generator in generators:
            generator.manual_seed(int(rng.integers(2**63)) ^ rank)
        yield rng
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)


def hold_out(fraction: Real, groups: np.ndarray, seed: int) -> np.ndarray:
    """A mask of rows for validation: about `fraction` of each group, but never all of one."""
    if isinstance(fraction, bool) or not 0 < float(fraction) < 1:
        raise ValueError(f"valid must be data or a fraction between 0 and 1, got {fraction!r}")
    with seeded(seed, Stream.SPLIT) as rng:
        order = np.lexsort((rng.random(len(groups)), groups))
    # Evenly spaced picks from rows sorted by group give every group its share.
    picked = np.diff(np.round(np.arange(len(order) + 1) * float(fraction))) > 0
    whole = ~np.isin(groups[order], groups[order][~picked])
    picked[whole & np.append(True, np.diff(groups[order]) != 0)] = False
    if not picked.any():
        raise ValueError(f"valid={fraction} leaves none of the {len(groups)} examples for validation")
    held = np.zeros(len(groups), bool)
    held[order[picked]] = True
    return held
