"""A file's predictions as a table, in the shape of the training table."""

from collections.abc import Iterable, Sequence
from typing import Any

from pydl._files import StrPath
from pydl.models.classify.classifier import TextClassifier
from pydl.models.classify.data import Layout, read_texts
from pydl.models.classify.scoring import USUAL_THRESHOLD
from pydl.text import read_columns


def prediction_table(
    model: TextClassifier,
    path: StrPath,
    *,
    id: str | None,
    text: str | None,
    encoding: str | None,
    k: int | None,
    threshold: float | None,
    proba: bool,
) -> tuple[list[Any], Iterable[Sequence[Any]]]:
    """A header, and a row for each text: its id if `id` names a column, its labels, and with `proba` each class's."""
    header: list[Any] = []
    columns: list[Iterable[Any]] = []
    if id is None:
        texts = read_texts(path, Layout(text, encoding=encoding), model.layout)
    else:
        names = [id, text or model.layout.text or "text"]
        rows = list(read_columns(path, names, optional=names, encoding=encoding))
        texts = [cell for _, cell in rows]
        header, columns = [id], [[cell for cell, _ in rows]]

    label = model.layout.label or "label"
    if model.multilabel and k is None and threshold is None:
        threshold = USUAL_THRESHOLD
    if not isinstance(label, str):
        # The training table had a column for each class, which now holds a flag or a probability.
        if proba:
            chances = dict(zip(model.classes, model.predict_proba(texts).T, strict=True))
            columns += [chances.get(name, [0] * len(texts)) for name in label]
        else:
            chosen = model.predict(texts, k or (1 if threshold is None else None), threshold)
            columns += [[int(name in labels) for labels in chosen] for name in label]
        return [*header, *label], zip(*columns, strict=True)

    predicted = model.predict(texts, k, threshold)
    if k is not None or threshold is not None:
        separator = (model.layout.separator or ",")[0]
        predicted = [separator.join(map(str, labels)) for labels in predicted]
    if proba:
        return [*header, label, *model.classes], zip(*columns, predicted, *model.predict_proba(texts).T, strict=True)
    return [*header, label], zip(*columns, predicted, strict=True)
