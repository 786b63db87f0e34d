"""Texts and labels in the forms that users pass them."""

import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from pydl._files import StrPath
from pydl.metrics.labels import Label, as_label_lists
from pydl.models.classes import Classes
from pydl.text import Block, open_text, read_columns, read_labelled
from pydl.text.corpus import as_rows, is_frame, is_path
from pydl.text.files import name_of
from pydl.text.labelled import flagged, holds_table, split_cell, split_line

# Unless the user names others, these divide the labels in a cell of a multilabel table.
SEPARATORS = ",;|"
_FEWEST_TO_JUDGE = 8


class Layout(NamedTuple):
    """Where a file or a data frame keeps its texts and labels. None is what the user did not say."""

    text: str | None = None
    label: str | Sequence[str] | None = None
    separator: str | None = None
    encoding: str | None = None

    def completed(self, data: Any, usual: "Layout") -> "Layout":
        """For a table, the gaps filled in from `usual`; the encoding belongs to each file."""
        named = self.text is not None or self.label is not None
        if not (is_frame(data) or (is_path(data) and (named or holds_table(data, self.encoding)))):
            return self
        text, label = self.text or usual.text or "text", self.label or usual.label or "label"
        return Layout(text, label, self.separator or usual.separator, self.encoding)


class Examples(NamedTuple):
    """Texts, each a string or a list of tokens, and a list of labels for each."""

    texts: list[Any]
    labels: list[list[Label]]

    def take(self, chosen: np.ndarray) -> "Examples":
        rows = np.flatnonzero(chosen).tolist()
        return Examples([self.texts[row] for row in rows], [self.labels[row] for row in rows])

    def targets(self, classes: Classes, strict: bool) -> Block:
        """The positions of each text's labels. Unknown labels are an error if `strict`, and otherwise UNKNOWN."""
        counts = np.fromiter(map(len, self.labels), np.int64, len(self.labels))
        encode = classes.encode if strict else classes.encode_truth
        positions = encode(list(chain.from_iterable(self.labels)), np.repeat(np.arange(len(counts)), counts))
        return Block(positions.astype(np.int32), np.concatenate([[0], np.cumsum(counts)]))


def _as_list(rows: Iterable[Any]) -> list[Any]:
    return rows.tolist() if hasattr(rows, "tolist") else list(rows)


def _label_lists(labels: Any, separator: str | None) -> list[list[Label]]:
    if separator and getattr(labels, "ndim", 1) == 1:
        labels = [split_cell(cell, separator) if isinstance(cell, str) else cell for cell in _as_list(labels)]
    return as_label_lists(labels)


def _from_frame(frame: Any, layout: Layout) -> Examples:
    texts = _as_list(as_rows(frame, layout.text))
    if isinstance(layout.label, str):
        return Examples(texts, _label_lists(as_rows(frame, layout.label), layout.separator))
    names = list(layout.label or ())
    rows = zip(*(as_rows(frame, name) for name in names), strict=True)
    return Examples(texts, [list(flagged(names, cells, f"row {row}")) for row, cells in enumerate(rows)])


def read_examples(data: Any, labels: Any, layout: Layout, multilabel: bool) -> Examples:
    """A file, a data frame, or texts with their labels."""
    if is_path(data):
        if labels is not None:
            raise TypeError("a path brings its own labels; to pass texts and labels, put the texts in a list")
        texts, found = read_labelled(data, **layout._asdict())
        examples = Examples(texts, found)  # type: ignore[arg-type]
    elif layout.encoding is not None:
        raise ValueError("encoding applies only to a file")
    elif labels is not None:
        if layout.label is not None and not is_frame(data):
            raise ValueError(f"the column {layout.label!r} can only be picked from a file or a data frame")
        examples = Examples(_as_list(as_rows(data, layout.text)), _label_lists(labels, layout.separator))
    elif is_frame(data):
        examples = _from_frame(data, layout)
    else:
        raise TypeError("the labels are missing: pass texts and labels, a data frame, or the path of a file")
    if len(examples.texts) != len(examples.labels) or not examples.texts:
        raise ValueError(f"there are {len(examples.texts)} texts and {len(examples.labels)} labels")
    if not multilabel and not all(examples.labels):
        raise ValueError(f"the text in row {examples.labels.index([])} has no label, which needs multilabel=True")
    return examples


def _is_header(line: str, column: str) -> bool:
    # In a sentence, a space follows each comma.
    return column.casefold() in (cell.strip('"').casefold() for cell in re.split(r"[,;|\t](?! )", line))


def read_texts(path: StrPath, layout: Layout, usual: Layout) -> list[str]:
    """The texts of a table, or every line of another file without its labels. `usual` is the training table's."""
    layout = layout.completed(path, usual)
    if layout.text is not None:
        return [text for (text,) in read_columns(path, [layout.text], optional=[layout.text], encoding=layout.encoding)]
    with open_text(path, layout.encoding) as file:
        texts = [split_line(line)[0] for line in file]
    if usual.text is not None and len(texts) > 1 and _is_header(texts[0], usual.text):
        raise ValueError(
            f"{name_of(path)} starts like a table, with {texts[0]!r:.60}; name its column with text= or --text, "
            "or if each line is a text, remove that one"
        )
    return texts


def find_classes(labels: Sequence[Sequence[Label]]) -> Classes:
    """The classes of a training set, with a warning if they look like a mistake."""
    every = list(chain.from_iterable(labels))
    classes = Classes(every, fewest=1)
    count, first = len(classes.labels), classes.labels[0]
    if count > 0.9 * len(every) and (count >= _FEWEST_TO_JUDGE or "," in str(first)):
        warnings.warn(
            f"nearly every label is unique ({count} of {len(every)}), such as {first!r:.60}. Check that the label "
            "column is the right one, or that a space follows each __label__ word",
            stacklevel=4,
        )
    elif count == 1:
        warnings.warn(f"there is only one class, {first!r}", stacklevel=4)
    spellings: dict[str, Label] = {}
    for label in classes.labels:
        if (other := spellings.setdefault(str(label).strip(" .").casefold(), label)) is not label:
            warnings.warn(f"the labels {other!r} and {label!r} look alike, but are different classes", stacklevel=4)
            break
    return classes


def class_weights(option: Any, classes: Classes, targets: Block) -> np.ndarray | None:
    """The value of `class_weight` as a float32 array (classes,)."""
    if option is None:
        return None
    if isinstance(option, Mapping):
        weights = np.ones(len(classes.labels), np.float32)
        positions = classes.find(list(option))
        if positions.min(initial=0) < 0:
            raise ValueError(f"class_weight names {list(option)[positions.argmin()]!r}, which is not among the classes")
        weights[positions] = list(option.values())
        if not weights[targets.ids].any():
            raise ValueError("class_weight is 0 for every label of the data")
        return weights
    counts = np.bincount(targets.ids, minlength=len(classes.labels))
    return (counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1))).astype(np.float32)
