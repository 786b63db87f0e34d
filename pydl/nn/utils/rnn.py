"""Batches of sequences of different lengths: padding them, and packing them so that no layer sees the padding."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

import pydl
from pydl import _C
from pydl._C import InvalidTypeError, InvalidValueError, Tensor
from pydl.nn import _checks

__all__ = [
    "PackedSequence",
    "invert_permutation",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]

Lengths = Tensor | Sequence[int] | np.ndarray


class _Fields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_Fields):
    """The tokens of a batch as `data` (tokens, ...): step after step, and within a step from the longest sequence on.

    `batch_sizes`, on the CPU, counts each step's tokens. `sorted_indices` lists the sequences from the longest to the
    shortest, empty ones included, and is None if they came in that order.
    """

    __slots__ = ()

    def __new__(
        cls,
        data: Tensor | Iterable[Any],
        batch_sizes: Tensor | None = None,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> PackedSequence:
        if not isinstance(data, Tensor):  # all fields at once, as code that rebuilds any tuple passes them
            return cls(*data)
        if batch_sizes is None:
            raise InvalidTypeError("PackedSequence: batch_sizes is missing; pack_padded_sequence computes it")
        if batch_sizes.device.type != "cpu":
            raise InvalidValueError(f"PackedSequence: batch_sizes must be on the CPU, not on {batch_sizes.device}")
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> PackedSequence:
        """Converts `data` as `Tensor.to` does. The indices follow it to its device."""
        return self._holding(self.data.to(*args, **kwargs))

    def _holding(self, data: Tensor) -> PackedSequence:
        if data is self.data:
            return self
        indices = (None if order is None else order.to(data.device) for order in self[2:])
        return type(self)(data, self.batch_sizes, *indices)

    def cpu(self) -> PackedSequence:
        return self.to("cpu")

    def cuda(self, *args: Any, **kwargs: Any) -> PackedSequence:
        return self._holding(self.data.cuda(*args, **kwargs))

    def double(self) -> PackedSequence:
        return self.to(pydl.float64)

    def float(self) -> PackedSequence:
        return self.to(pydl.float32)

    def long(self) -> PackedSequence:
        return self.to(pydl.int64)

    def int(self) -> PackedSequence:
        return self.to(pydl.int32)

    @property
    def is_cuda(self) -> bool:
        return self.data.is_cuda


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    return None if permutation is None else permutation.argsort()


def _sequence_count(packed: PackedSequence) -> int:
    if packed.sorted_indices is not None:
        return len(packed.sorted_indices)
    return int(packed.batch_sizes[0]) if len(packed.batch_sizes) else 0


def _checked_lengths(op: str, padded: Tensor, lengths: Lengths, batch_first: bool) -> np.ndarray:
    if padded.ndim < 2:
        raise InvalidValueError(f"{op}: input must have axes for steps and batch, but has shape {tuple(padded.shape)}")
    steps, batch = padded.shape[batch_first], padded.shape[not batch_first]
    values = np.asarray(lengths.tolist() if isinstance(lengths, Tensor) else lengths)
    if values.shape != (batch,):
        raise InvalidValueError(
            f"{op}: with batch_first={batch_first}, an input of shape {tuple(padded.shape)} holds {batch} sequences, "
            f"but lengths has shape {values.shape}"
        )
    if values.dtype.kind not in "iuf" or (values != np.floor(values)).any():
        raise InvalidTypeError(f"{op}: lengths must be whole numbers, not {values}")
    for index in np.flatnonzero((values < 0) | (values > steps))[:1]:
        raise InvalidValueError(
            f"{op}: lengths[{index}] is {values[index]}, but it must be from 0 to the {steps} steps"
        )
    return values.astype(np.int64)


def _places(batch_sizes: np.ndarray, order: np.ndarray, steps: int, batch_first: bool) -> np.ndarray:
    """Where each packed token lies among the rows of the padded batch, with its first two axes flattened."""
    step, rank = np.nonzero(np.arange(len(order)) < batch_sizes[:, None])
    return order[rank] * steps + step if batch_first else step * len(order) + order[rank]


def pack_padded_sequence(
    input: Tensor, lengths: Lengths, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Packs the first `lengths[i]` steps of each sequence of `input` (steps, batch, ...). A length may be 0."""
    op, batch_first = "pack_padded_sequence", bool(batch_first)
    counts = _checked_lengths(op, input, lengths, batch_first)
    if enforce_sorted and (np.diff(counts) > 0).any():
        raise InvalidValueError(f"{op}: lengths are not in decreasing order; pass enforce_sorted=False")
    order = np.argsort(-counts, kind="stable")
    batch_sizes = len(counts) - np.cumsum(np.bincount(counts))[:-1]
    places = _places(batch_sizes, order, input.shape[batch_first], batch_first)
    data = input.flatten(0, 1).index_select(0, pydl.tensor(places, device=input.device))
    # Only the indices tell of empty sequences.
    orders = () if enforce_sorted and counts.all() else (order, np.argsort(order))
    return PackedSequence(data, pydl.tensor(batch_sizes), *(pydl.tensor(each, device=input.device) for each in orders))


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """The padded batch (steps, batch, ...) in its original order, and its lengths on the CPU."""
    data, batch_sizes, batch = sequence.data, sequence.batch_sizes.numpy(), _sequence_count(sequence)
    steps = len(batch_sizes)
    if total_length is not None:
        steps = _checks.integer("pad_packed_sequence", "total_length", total_length, steps)
    order = np.arange(batch) if sequence.sorted_indices is None else sequence.sorted_indices.cpu().numpy()
    places = pydl.tensor(_places(batch_sizes, order, steps, batch_first), device=data.device)
    if len(places) != len(data):
        raise InvalidValueError(
            f"pad_packed_sequence: batch_sizes describe {len(places)} tokens, but the data has {len(data)}"
        )
    padded = data.new_full((steps * batch, *data.shape[1:]), padding_value)
    padded[places] = data
    lengths = np.empty(batch, np.int64)
    lengths[order] = (np.arange(batch) < batch_sizes[:, None]).sum(0)
    return padded.unflatten(0, (batch, steps) if batch_first else (steps, batch)), pydl.tensor(lengths)


def pad_sequence(
    sequences: Tensor | Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stacks tensors (length, ...) as (longest, batch, ...). The result has the dtype of the first."""
    _checks.one_of("pad_sequence", "padding_side", padding_side, ("right", "left"))
    return _C._pad_sequence(list(sequences), batch_first, padding_value, padding_side == "left")


def unpad_sequence(padded_sequences: Tensor, lengths: Lengths, batch_first: bool = False) -> list[Tensor]:
    """The sequences (length, ...) of a batch that is padded on the right, as views of it."""
    counts = _checked_lengths("unpad_sequence", padded_sequences, lengths, bool(batch_first))
    rows = padded_sequences.unbind(0 if batch_first else 1)
    return [row[:count] for row, count in zip(rows, counts.tolist(), strict=True)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Packs tensors (length, ...)."""
    padded = pad_sequence(sequences, batch_first=True)
    return pack_padded_sequence(padded, [len(part) for part in sequences], True, enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The sequences (length, ...) in their original order."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences, batch_first=True), batch_first=True)
