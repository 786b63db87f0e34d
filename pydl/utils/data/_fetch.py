"""Making one batch, in the caller's process or in a worker."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import pydl
from pydl._C import Tensor
from pydl.utils.data.collate import default_collate
from pydl.utils.data.dataset import IterableDataset, Subset, TensorDataset, get_samples
from pydl.utils.data.sampler import batches


class Recipe(NamedTuple):
    """How batches are made. `batch_size` and `drop_last` are for streams; otherwise the sampler has applied them."""

    dataset: Any
    collate_fn: Callable[[Any], Any]
    batched: bool
    batch_size: int | None
    drop_last: bool


def _is_plain(dataset: Any, kind: type) -> bool:
    """Whether `dataset` is a `kind` that gives its samples in that class's own way."""
    methods = ("__getitem__", "__getitems__")
    return isinstance(dataset, kind) and all(getattr(type(dataset), m, None) is getattr(kind, m, None) for m in methods)


def _row_numbers(indices: Any) -> np.ndarray | None:
    if isinstance(indices, Tensor):
        indices = indices.numpy(force=True)
    try:
        numbers = np.asarray(indices)
    except ValueError:  # Indices of unequal shapes.
        return None
    return numbers if numbers.ndim == 1 and numbers.dtype.kind in "iu" else None


def _table(dataset: Any) -> tuple[TensorDataset, np.ndarray] | None:
    """If the samples of `dataset` are rows of a TensorDataset, that and the row of each sample."""
    if _is_plain(dataset, TensorDataset):
        return dataset, np.arange(len(dataset.tensors[0]))
    if _is_plain(dataset, Subset) and (inner := _table(dataset.dataset)):
        numbers = _row_numbers(dataset.indices)
        return None if numbers is None else (inner[0], inner[1][numbers])
    return None


class Fetcher:
    """Makes the batches of one epoch."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._stream: Iterator[Any] | None = None
        self._table = None
        if isinstance(recipe.dataset, IterableDataset):
            self._stream = iter(recipe.dataset)
            if recipe.batch_size is not None:
                self._stream = batches(self._stream, recipe.batch_size, recipe.drop_last)
        elif recipe.batched and recipe.collate_fn is default_collate:
            self._table = _table(recipe.dataset)

    def fetch(self, index: Any) -> Any:
        """The batch for what the sampler gave. StopIteration means that a stream has ended."""
        dataset, collate_fn, batched, _, _ = self._recipe
        if self._table and (numbers := _row_numbers(index)) is not None:
            source, rows = self._table
            picked = pydl.from_numpy(rows[numbers])
            return [tensor.index_select(0, picked.to(tensor.device)) for tensor in source.tensors]
        samples = None if self._stream is None else next(self._stream)
        try:
            if self._stream is None:
                samples = get_samples(dataset, index) if batched else dataset[index]
            return collate_fn(samples)
        except StopIteration as error:
            raise RuntimeError("the data set or collate_fn raised StopIteration, which would end the epoch") from error
