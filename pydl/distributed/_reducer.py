"""Adding up the ranks' gradients, in buckets that set out while backward still runs."""

import functools
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

import pydl
from pydl import _C
from pydl._C import Tensor
from pydl.distributed._group import ProcessGroup, Work, in_runs

if TYPE_CHECKING:
    from pydl import nn

BUCKET_BYTES = 4 << 20
_ALIGNMENT = 16  # elements


class _Bucket:
    """The gradients of some parameters in one tensor. `missing` are those that this backward has yet to give."""

    def __init__(self, parameters: list[Tensor]) -> None:
        self.parameters = parameters
        sizes = [-(-parameter.numel() // _ALIGNMENT) * _ALIGNMENT for parameter in parameters]
        self.flat = parameters[0].new_zeros(sum(sizes))
        parts = zip(self.flat.split(sizes), parameters, strict=True)
        self.views = [part[: parameter.numel()].view(parameter.shape) for part, parameter in parts]
        self.missing: set[int] = set()

    def send(self, group: ProcessGroup, background: bool) -> Work:
        for parameter, view in zip(self.parameters, self.views, strict=True):
            if (gradient := parameter.grad) is None:
                view.zero_()
            else:
                view.copy_(gradient.detach())
        return group.all_reduce(self.flat, background=background)


def _hook(reducer: "weakref.ref[Reducer]", parameter: int, gradient: Tensor) -> None:
    if (alive := reducer()) is not None and alive.active:
        _C._after_accumulating(functools.partial(alive._arrived, parameter))


def _remove(hooks: list[Any]) -> None:
    for hook in hooks:
        hook.remove()


class Reducer:
    """While it is `active`, each backward ends with the sum or the mean of all ranks' `.grad` in every rank.

    A gradient that a rank lacks counts as zero, and one that all lack stays None. Buckets go in a fixed order, so the
    ranks need not use the same parameters.

    lend: the gradients become views of the buckets, which saves a copy. They must be set to None before each backward.
    """

    def __init__(
        self,
        module: "nn.Module",
        group: ProcessGroup,
        *,
        mean: bool,
        lend: bool = False,
        bucket_bytes: float = BUCKET_BYTES,
        then: Callable[[], None] = lambda: None,
    ) -> None:
        self.active = True
        self._group, self._lend, self._then = group, lend, then
        self._scale = 1 / group.size() if mean else 1
        tables = (pydl.nn.Embedding, pydl.nn.EmbeddingBag)
        sparse = {id(layer.weight) for layer in module.modules() if isinstance(layer, tables) and layer.sparse}
        # Backward mostly meets the layers in the reverse of the order in which they were made.
        trained = [parameter for parameter in module.parameters() if parameter.requires_grad][::-1]
        self._tables = [parameter for parameter in trained if id(parameter) in sparse]
        dense = (parameter for parameter in trained if id(parameter) not in sparse)
        self._buckets = [_Bucket(run) for run in in_runs(dense, bucket_bytes)]
        self._dense = [parameter for bucket in self._buckets for parameter in bucket.parameters]
        self._bucket_of = {id(parameter): bucket for bucket in self._buckets for parameter in bucket.parameters}
        hooks = [each.register_hook(functools.partial(_hook, weakref.ref(self), id(each))) for each in trained]
        weakref.finalize(self, _remove, hooks)
        self._sent: list[Work] = []
        self.reset()

    def reset(self) -> None:
        """Get ready for a backward, even if the last one failed halfway."""
        for work in self._sent:
            work.wait()
        self._sent, self._begun, self._stale = [], False, False
        for bucket in self._buckets:
            bucket.missing = set(map(id, bucket.parameters))

    def _arrived(self, parameter: int) -> None:
        if not self._begun:
            self._begun = True
            _C._after_backward(self.finish)
        if bucket := self._bucket_of.get(parameter):
            # A backward within this one, as checkpointing makes, can add to a gradient that has already left.
            self._stale |= parameter not in bucket.missing and bucket in self._buckets[: len(self._sent)]
            bucket.missing.discard(parameter)
            while len(self._sent) < len(self._buckets) - 1 and not self._buckets[len(self._sent)].missing:
                self._sent.append(self._buckets[len(self._sent)].send(self._group, background=True))

    def finish(self) -> None:
        """The end of a backward calls this. A rank that runs none in this step must call it itself."""
        group = self._group
        with pydl.no_grad():
            self._sent += [bucket.send(group, background=False) for bucket in self._buckets[len(self._sent) :]]
            rows = [self._rows(table) for table in self._tables]
            flags = [
                self._stale,
                *(parameter.grad is not None for parameter in self._dense + self._tables),
                *(table.grad is not None and not table.grad.is_sparse for table in self._tables),
            ]
            counts = np.zeros((len(rows), group.size()), np.int64)
            counts[:, group.rank()] = [len(ids) for ids, _ in rows]
            tally = np.append(flags, counts)
            group.all_reduce(pydl.from_numpy(tally)).wait()
            stale, used, used_tables, turned_dense, counts = np.split(
                tally, np.cumsum([1, len(self._dense), len(rows), len(rows)])
            )
            self.reset()
            if stale[0]:
                for bucket in self._buckets:
                    bucket.send(group, background=False).wait()
            self._hand_back(used.tolist())
            for index in np.flatnonzero(used_tables):
                each = counts.reshape(len(rows), -1)[index].tolist()
                ids, values = (group.concatenated(part, each) for part in rows[index])
                gradient = _C._sparse_from_rows(len(self._tables[index]), ids, values.mul_(self._scale))
                self._tables[index].grad = gradient.to_dense() if turned_dense[index] else gradient
            self._then()

    @staticmethod
    def _rows(table: Tensor) -> tuple[Tensor, Tensor]:
        """The ids and the rows of a table's gradient."""
        gradient = table.grad
        if gradient is not None and gradient.is_sparse:
            merged = gradient.coalesce()
            return merged._indices()[0], merged._values()
        rows = table.new_empty(0, table.shape[1]) if gradient is None else gradient
        return pydl.arange(len(rows), device=table.device), rows

    def _hand_back(self, used: list[int]) -> None:
        if self._scale != 1:
            for bucket in self._buckets:
                bucket.flat.mul_(self._scale)
        views = (view for bucket in self._buckets for view in bucket.views)
        for parameter, view, users in zip(self._dense, views, used, strict=True):
            if not users:
                continue
            if self._lend and parameter.is_contiguous():
                parameter.grad = view
            elif parameter.grad is None:
                parameter.grad = pydl.empty_like(parameter).copy_(view)
            else:
                parameter.grad.copy_(view)
