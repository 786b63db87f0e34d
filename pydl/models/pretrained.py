"""The option `embeddings` of the models that can start from pretrained word vectors."""

from typing import Any

import pydl
from pydl.text.corpus import is_path


def check_embeddings(option: Any) -> None:
    """Passes None, `Embeddings` and the name of a file."""
    if not (option is None or is_path(option) or hasattr(option, "vectors")):
        kind = type(option).__name__
        raise TypeError(f"embeddings must be Embeddings, such as a model's .embeddings, or their file; got {kind}")


def load_embeddings(option: Any, dim: int | None) -> Any:
    """The `Embeddings`, or None. They must agree with the option `dim`."""
    table = pydl.models.Embeddings.load(option) if is_path(option) else option
    if table is not None and dim not in (None, table.dim):
        raise ValueError(f"dim is {dim}, but the embeddings have {table.dim} values a word")
    return table
