"""Turning samples into tensors."""

import copy
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

import pydl
from pydl._C import InvalidTypeError, InvalidValueError, Tensor


def _like_mapping(model: Mapping[Any, Any], items: dict[Any, Any]) -> Mapping[Any, Any]:
    if not isinstance(model, MutableMapping):
        return items
    result = copy.copy(model)
    result.update(items)
    return result


def _like_sequence(model: Sequence[Any], items: list[Any]) -> Sequence[Any]:
    return model._make(items) if hasattr(model, "_make") else items


def _is_numeric(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf"


def default_convert(data: Any) -> Any:
    """Replace the numeric NumPy values in a nested sample by tensors."""
    if _is_numeric(data):
        return pydl.tensor(np.asarray(data))
    if isinstance(data, Mapping):
        return _like_mapping(data, {key: default_convert(item) for key, item in data.items()})
    if isinstance(data, list | tuple):
        return _like_sequence(data, [default_convert(item) for item in data])
    return data


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack N samples field by field: tensors, arrays and numbers of shape (...) become one tensor of (N, ...).

    Dicts and named tuples keep their form, other sequences become lists, and strings are left as they are.
    Python floats give float64.
    """
    if len(batch) == 0:
        raise InvalidValueError("default_collate: the batch is empty")
    return _collate(batch, "sample")


def _check_alike(features: list[Any], what: str, where: str) -> None:
    if features.count(features[0]) != len(features):
        index = next(index for index, feature in enumerate(features) if feature != features[0])
        raise InvalidValueError(
            f"default_collate: {where} has {what} {features[0]} in item 0 of the batch, but {features[index]} in item "
            f"{index}. Make them equal in the data set, or pass a collate_fn"
        )


def _collate(batch: Sequence[Any], where: str) -> Any:
    first = batch[0]
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, Mapping):
        _check_kind(batch, Mapping, where)
        _check_alike([item.keys() for item in batch], "the keys", where)
        columns = {key: _collate([item[key] for item in batch], f"{where}[{key!r}]") for key in first}
        return _like_mapping(first, columns)
    if isinstance(first, Sequence):
        _check_kind(batch, Sequence, where)
        _check_alike(list(map(len, batch)), "length", where)
        fields = enumerate(zip(*batch, strict=True))
        return _like_sequence(first, [_collate(column, f"{where}[{index}]") for index, column in fields])
    if isinstance(first, Tensor):
        _check_kind(batch, Tensor, where)
        try:
            return pydl.stack(list(batch))
        except InvalidValueError:
            _check_alike([tuple(item.shape) for item in batch], "shape", where)
            raise
    _check_kind(batch, np.ndarray | np.generic | int | float | Tensor, where)
    try:
        stacked = np.array(batch)
    except ValueError:
        _check_alike([np.shape(item) for item in batch], "shape", where)
        raise
    if not _is_numeric(stacked):
        raise InvalidTypeError(f"default_collate: {where} holds NumPy values of type {stacked.dtype}, not numbers")
    return pydl.as_tensor(stacked)


def _check_kind(batch: Sequence[Any], kind: Any, where: str) -> None:
    for found in set(map(type, batch)):
        if not issubclass(found, kind):
            raise InvalidTypeError(
                f"default_collate cannot stack the {found.__name__} at {where}: it needs tensors, arrays, numbers, "
                "strings, dicts or lists, alike in every sample. Convert it in the data set (for an image, with "
                "transforms.ToTensor), or pass a collate_fn"
            )
