"""The loader: a data set and a sampler, as an iterable of batches."""

from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import pydl
from pydl._C import Generator, InvalidTypeError, InvalidValueError
from pydl.utils.data._fetch import Fetcher, Recipe
from pydl.utils.data.collate import default_collate, default_convert
from pydl.utils.data.dataset import IterableDataset
from pydl.utils.data.sampler import BatchSampler, RandomSampler, SequentialSampler, batch_count, checked_count

if TYPE_CHECKING:
    from pydl.utils.data._workers import WorkerPool

T_co = TypeVar("T_co", covariant=True)

# The samplers are built from these, so a later change would not be honoured.
_FIXED = ("dataset", "batch_size", "sampler", "batch_sampler", "drop_last")


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise InvalidValueError(f"DataLoader: {message}")


class DataLoader(Generic[T_co]):
    """Iterates over `dataset` in batches, which `collate_fn` makes from lists of samples.

    The order comes from `shuffle`, a `sampler` of indices, or a `batch_sampler` of lists of them; `batch_size=None`
    gives single samples. With `num_workers`, that many processes make batches ahead, `prefetch_factor` each, and the
    order stays the same. `pin_memory`, `pin_memory_device` and `in_order` are accepted and have no effect.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], Any] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        _require(timeout >= 0, f"timeout must be at least 0, not {timeout}")
        _require(sampler is None or not shuffle, "sampler sets the order, so shuffle cannot be given too")
        _require(batch_size is not None or not drop_last, "drop_last needs a batch_size")
        if batch_size is not None:
            batch_size = checked_count(self, "batch_size", batch_size)
        if isinstance(dataset, IterableDataset):
            _require(
                not shuffle and sampler is None and batch_sampler is None,
                "an IterableDataset has its own order, so shuffle, sampler and batch_sampler cannot be given",
            )
        elif not hasattr(dataset, "__getitem__") and not hasattr(dataset, "__getitems__"):
            raise InvalidTypeError(
                f"DataLoader: a {type(dataset).__name__} cannot be indexed; make a list of it, or an IterableDataset"
            )
        else:
            if batch_sampler is not None:
                _require(
                    batch_size == 1 and not shuffle and sampler is None and not drop_last,
                    "batch_sampler cannot be given together with batch_size, shuffle, sampler or drop_last",
                )
                batch_size = None
            if sampler is None:
                sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
            if batch_size is not None:
                batch_sampler = BatchSampler(sampler, batch_size, drop_last)

        self.dataset, self.batch_size, self.drop_last = dataset, batch_size, drop_last
        self.sampler: Any = sampler
        self.batch_sampler: Any = batch_sampler
        self._batched = batch_size is not None or batch_sampler is not None
        self.collate_fn = collate_fn or (default_collate if self._batched else default_convert)
        self.num_workers = checked_count(self, "num_workers", num_workers, least=0)
        self.prefetch_factor = 2 if prefetch_factor is None else checked_count(self, "prefetch_factor", prefetch_factor)
        self.timeout, self.worker_init_fn, self.generator = timeout, worker_init_fn, generator
        self.multiprocessing_context, self.persistent_workers = multiprocessing_context, persistent_workers
        self.pin_memory = pin_memory
        self._pool: WorkerPool | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        _require(
            name not in _FIXED or not hasattr(self, "_pool"), f"{name} cannot be changed; make a new DataLoader instead"
        )
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pool": None}

    def __len__(self) -> int:
        if not isinstance(self.dataset, IterableDataset):
            return len(self.batch_sampler if self._batched else self.sampler)
        return batch_count(len(self.dataset), self.batch_size or 1, self.drop_last)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Any]:
        # Drawn without workers too, so that their number does not change the shuffle.
        seed = int(pydl.randint(0, 2**62, (), generator=self.generator))
        recipe = Recipe(self.dataset, self.collate_fn, self._batched, self.batch_size, self.drop_last)
        if isinstance(self.dataset, IterableDataset):
            indices: Iterator[Any] = repeat(None)
        else:
            indices = iter(self.batch_sampler if self._batched else self.sampler)
        if self.num_workers == 0:
            return _Pass(self, map(Fetcher(recipe).fetch, indices).__next__)

        from pydl.utils.data._workers import WorkerPool

        pool = self._pool
        if pool is None or not pool.close.alive:
            context = self.multiprocessing_context
            pool = WorkerPool(recipe, self.num_workers, seed, self.worker_init_fn, context, self.timeout)
        self._pool = pool if self.persistent_workers else None
        epoch = pool.start_epoch(indices, self.prefetch_factor)
        return _Pass(self, lambda: pool.next_batch(epoch, indices), None if self.persistent_workers else pool.close)


class _Pass:
    """One pass over a loader. Not a generator, so that a caller can catch a bad batch's error and go on."""

    def __init__(
        self, loader: DataLoader[Any], next_batch: Callable[[], Any], finish: Callable[[], Any] | None = None
    ) -> None:
        self._loader, self._next_batch, self._finish = loader, next_batch, finish

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        try:
            return self._next_batch()
        except StopIteration:
            if self._finish:
                self._finish()
            raise
