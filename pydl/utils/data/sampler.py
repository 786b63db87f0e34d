"""The orders in which a loader visits a data set."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import islice
from numbers import Integral
from typing import Generic, TypeVar

import numpy as np

import pydl
from pydl._C import Generator, InvalidValueError, Tensor

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


def checked_count(owner: object, name: str, value: int, least: int = 1) -> int:
    """`value` as an int, if it is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
        raise InvalidValueError(f"{type(owner).__name__}: {name} must be an integer of at least {least}, not {value!r}")
    return int(value)


def batches(items: Iterable[T], size: int, drop_last: bool) -> Iterator[list[T]]:
    """Cut `items` into lists of `size`."""
    iterator = iter(items)
    while len(batch := list(islice(iterator, size))) == size:
        yield batch
    if batch and not drop_last:
        yield batch


def batch_count(items: int, size: int, drop_last: bool) -> int:
    """How many lists `batches` gives."""
    return items // size if drop_last else -(-items // size)


class Sampler(Generic[T_co]):
    """Base class. A subclass defines `__iter__`, giving indices, and usually `__len__`."""

    def __init__(self, data_source: Sized | None = None) -> None:
        pass

    def __iter__(self) -> Iterator[T_co]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")


class SequentialSampler(Sampler[int]):
    """0, 1, 2, ..."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """`num_samples` indices (default: as many as there are), from fresh permutations or drawn with `replacement`."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = None if num_samples is None else checked_count(self, "num_samples", num_samples)
        self._population()

    @property
    def num_samples(self) -> int:
        return self._num_samples or len(self.data_source)

    def _population(self) -> int:
        if not (size := len(self.data_source)):
            raise InvalidValueError("RandomSampler: the data set is empty, so there is nothing to shuffle")
        return size

    def __iter__(self) -> Iterator[int]:
        size, wanted = self._population(), self.num_samples
        # In blocks, as `num_samples` may stand for an endless stream.
        block = 4096 if self.replacement else size
        for done in range(0, wanted, block):
            if self.replacement:
                indices = pydl.randint(0, size, (block,), generator=self.generator)
            else:
                indices = pydl.randperm(size, generator=self.generator)
            yield from indices[: wanted - done].tolist()

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices, shuffled."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        return map(self.indices.__getitem__, pydl.randperm(len(self), generator=self.generator).tolist())

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, each drawn in proportion to its entry in `weights`, of shape (N,)."""

    def __init__(
        self,
        weights: Sequence[float] | Tensor,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        values = np.array(weights.numpy(force=True) if isinstance(weights, Tensor) else weights, np.float64)
        self.num_samples = checked_count(self, "num_samples", num_samples)
        if values.ndim != 1:
            raise InvalidValueError(f"WeightedRandomSampler needs one weight a sample, not the shape {values.shape}")
        if not (np.isfinite(values) & (values >= 0)).all():
            raise InvalidValueError("WeightedRandomSampler: weights must be finite and not negative")
        needed = 1 if replacement else num_samples
        if np.count_nonzero(values) < needed:
            raise InvalidValueError(
                f"WeightedRandomSampler needs at least {needed} weights above 0, but got {np.count_nonzero(values)}"
            )
        self.weights, self.replacement, self.generator = pydl.from_numpy(values), replacement, generator

    def __iter__(self) -> Iterator[int]:
        return iter(pydl.multinomial(self.weights, len(self), self.replacement, generator=self.generator).tolist())

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """The indices of `sampler` in lists of `batch_size`; `drop_last` leaves out a shorter last one."""

    def __init__(self, sampler: Iterable[int], batch_size: int, drop_last: bool) -> None:
        self.sampler, self.drop_last = sampler, drop_last
        self.batch_size = checked_count(self, "batch_size", batch_size)

    def __iter__(self) -> Iterator[list[int]]:
        return batches(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return batch_count(len(self.sampler), self.batch_size, self.drop_last)  # type: ignore[arg-type]
