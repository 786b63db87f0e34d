"""`DistributedSampler`."""

from collections.abc import Iterator, Sized

import numpy as np

import pydl
from pydl._C import InvalidValueError
from pydl.utils.data.sampler import Sampler, batch_count, checked_count


class DistributedSampler(Sampler[int]):
    """One rank's indices: every `num_replicas`-th of an order that all ranks share. Call `set_epoch` for a new order.

    So that all ranks get as many, the order is filled up from its start, or with `drop_last` cut short.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        replicas = pydl.distributed.get_world_size() if num_replicas is None else num_replicas
        self.num_replicas = checked_count(self, "num_replicas", replicas)
        self.rank = checked_count(self, "rank", pydl.distributed.get_rank() if rank is None else rank, least=0)
        if self.rank >= self.num_replicas:
            raise InvalidValueError(f"DistributedSampler: rank must be below {self.num_replicas}, not {self.rank}")
        self.dataset, self.shuffle, self.seed, self.drop_last, self.epoch = dataset, shuffle, seed, drop_last, 0
        self.num_samples = batch_count(len(dataset), self.num_replicas, drop_last)
        self.total_size = self.num_samples * self.num_replicas

    def set_epoch(self, epoch: int) -> None:
        """The order follows from `seed + epoch`."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        if self.shuffle:
            generator = pydl.Generator().manual_seed(self.seed + self.epoch)
            order = pydl.randperm(len(self.dataset), generator=generator).numpy()
        else:
            order = np.arange(len(self.dataset))
        return iter(np.resize(order, self.total_size)[self.rank :: self.num_replicas].tolist())

    def __len__(self) -> int:
        return self.num_samples
