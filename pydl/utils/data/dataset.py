"""Data sets, and ways to split and join them."""

import math
import warnings
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain
from typing import Any, Generic, TypeVar

import pydl
from pydl._C import Generator, InvalidTypeError, InvalidValueError, Tensor

T_co = TypeVar("T_co", covariant=True)


class Dataset(Generic[T_co]):
    """Samples by index. A subclass defines `__getitem__` and `__len__`.

    It may also define `__getitems__(indices)`, giving the list of a batch's samples at once.
    """

    def __getitem__(self, index: Any) -> T_co:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __add__(self, other: Any) -> "Dataset[T_co]":
        return ConcatDataset([self, other])


class IterableDataset(Dataset[T_co], Iterable[T_co]):
    """A stream of samples. A subclass defines `__iter__`; with workers, `get_worker_info` tells each copy its share."""

    def __add__(self, other: Any) -> "Dataset[T_co]":
        return ChainDataset([self, other])


def get_samples(dataset: Any, indices: Any) -> list[Any]:
    """The samples of one batch."""
    if get_many := getattr(dataset, "__getitems__", None):
        return get_many(indices)
    return [dataset[index] for index in indices]


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Tensors of shapes (N, ...). Sample `i` is the tuple of their rows `i`."""

    def __init__(self, *tensors: Tensor) -> None:
        for index, tensor in enumerate(tensors):
            if not isinstance(tensor, Tensor):
                raise InvalidTypeError(
                    f"TensorDataset: argument {index} is a {type(tensor).__name__}; convert it with pydl.tensor"
                )
        shapes = [tuple(tensor.shape) for tensor in tensors]
        if () in shapes or len({shape[0] for shape in shapes}) != 1:
            raise InvalidValueError(f"TensorDataset needs tensors with the same size on axis 0, but got {shapes}")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class Subset(Dataset[T_co]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[T_co], indices: Sequence[int]) -> None:
        self.dataset = dataset
        self.indices = indices

    def __getitem__(self, index: Any) -> T_co:
        if isinstance(index, list):
            return self.dataset[[self.indices[item] for item in index]]
        return self.dataset[self.indices[index]]

    def __getitems__(self, indices: list[int]) -> list[T_co]:
        if type(self).__getitem__ is not Subset.__getitem__:
            return [self[index] for index in indices]
        return get_samples(self.dataset, [self.indices[index] for index in indices])

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset[T_co]):
    """Indexed data sets, end to end."""

    def __init__(self, datasets: Iterable[Dataset[T_co]]) -> None:
        self.datasets: list[Any] = list(datasets)
        if not self.datasets:
            raise InvalidValueError("ConcatDataset needs at least one data set")
        if any(isinstance(dataset, IterableDataset) for dataset in self.datasets):
            raise InvalidTypeError("ConcatDataset cannot index an IterableDataset; use ChainDataset")
        self.cumulative_sizes = list(accumulate(map(len, self.datasets)))

    def __getitem__(self, index: int) -> T_co:
        if not -len(self) <= index < len(self):
            raise IndexError(f"index {index} is out of range for a ConcatDataset of {len(self)} samples")
        position = int(index) % len(self)
        part = bisect_right(self.cumulative_sizes, position)
        return self.datasets[part][position - (self.cumulative_sizes[part - 1] if part else 0)]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[T_co]):
    """Streams, end to end."""

    def __init__(self, datasets: Iterable[IterableDataset[T_co]]) -> None:
        self.datasets: list[Any] = list(datasets)

    def __iter__(self) -> Iterator[T_co]:
        return chain.from_iterable(self.datasets)

    def __len__(self) -> int:
        return sum(map(len, self.datasets))


def random_split(dataset: Any, lengths: Sequence[float], generator: Generator | None = None) -> list[Subset[Any]]:
    """Deal the samples out at random to subsets. `lengths` are counts, or fractions that sum to 1.

    Samples that the fractions leave over go to the first subsets, one each.
    """
    total = len(dataset)
    if any(length < 0 for length in lengths):
        raise InvalidValueError(f"random_split: lengths must not be negative, but are {list(lengths)}")
    if math.isclose(sum(lengths), 1):
        counts = [math.floor(total * fraction) for fraction in lengths]
        takers = [index for index, fraction in enumerate(lengths) if fraction]
        for turn in range(total - sum(counts)):
            counts[takers[turn % len(takers)]] += 1
        if not all(counts[index] for index in takers):
            warnings.warn(f"random_split: {total} samples give an empty subset: {counts}", stacklevel=2)
    else:
        counts = [int(length) for length in lengths]
        if counts != list(lengths) or sum(counts) != total:
            raise InvalidValueError(
                f"random_split: lengths {list(lengths)} must be counts that sum to the data set's {total} samples, "
                "or fractions that sum to 1"
            )
    order = pydl.randperm(total, generator=generator).tolist()
    return [Subset(dataset, order[end - count : end]) for count, end in zip(counts, accumulate(counts), strict=True)]
