"""Labels as users hold them (lists, arrays, tensors, pandas columns), turned into plain values."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

Label: TypeAlias = str | int | float | bool


def as_labels(values: Any) -> list[Label]:
    """One plain string or number for each row. A missing value is an error with its row."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise TypeError(f"labels must be a sequence with one label a row, got {type(values).__name__}")
    shape = tuple(getattr(values, "shape", ()))
    if shape[1:] == (1,):
        values = np.asarray(values)[:, 0]
    elif len(shape) > 1:
        raise ValueError(f"labels must have one axis, got shape {shape}; for one-hot rows, pass labels.argmax(1)")
    return [_label(value, row) for row, value in enumerate(values.tolist() if hasattr(values, "tolist") else values)]


def _label(value: Any, row: int) -> Label:
    label = value.item() if getattr(value, "ndim", None) == 0 else value
    if is_missing(label):
        raise ValueError(f"the label in row {row} is missing")
    if not isinstance(label, Label):
        raise TypeError(f"a label is a string or a number, but row {row} holds {label!r}")
    return label


def as_label_lists(values: Any) -> list[list[Label]]:
    """The different labels of each row, which holds one label or a collection of them.

    An array (rows, classes) of 0 and 1 stands for the positions of its ones, and a data frame for their columns' names.
    """
    if len(shape := tuple(getattr(values, "shape", ()))) == 2 and shape[1] > 1:
        table = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
        if table.dtype.kind in "biuf" and np.isin(table, (0, 1)).all():
            names = as_labels(getattr(values, "columns", range(shape[1])))
            return [[names[column] for column in np.flatnonzero(flags)] for flags in table]
        values = table.tolist()
    elif len(shape) > 1 or isinstance(values, str | bytes) or not isinstance(values, Iterable):
        values = as_labels(values)
    return [
        list(dict.fromkeys(_label(each, row) for each in value)) if _is_collection(value) else [_label(value, row)]
        for row, value in enumerate(values.tolist() if hasattr(values, "tolist") else values)
    ]


def _is_collection(value: object) -> bool:
    return isinstance(value, list | tuple | set | frozenset) or getattr(value, "ndim", 0) == 1


def is_missing(value: object) -> bool:
    """Whether a value is None, NaN, one of pandas' missing values or the empty string."""
    if isinstance(value, Label):
        return value == "" or value != value
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def distinct(labels: Iterable[Label]) -> list[Label]:
    """The different labels in order: numbers, then strings."""
    return sorted(set(labels), key=lambda label: (isinstance(label, str), label))
