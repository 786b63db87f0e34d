"""Word vectors as safetensors: the entry `vectors` (N, D), and a vocabulary's arrays under `words`."""

import json
import os
import zlib
from typing import Any

import numpy as np

import pydl
from pydl import serialization
from pydl._files import StrPath
from pydl.text import Vocabulary

_KIND, _VERSION = "Embeddings", 1
_TRAINERS = ("Word2Vec", "CountEmbeddings")


def _label(words: dict[str, np.ndarray]) -> dict[str, Any]:
    """The words get a checksum of their own, since checking the file's would read all the vectors."""
    return {
        "kind": _KIND,
        "version": _VERSION,
        "words_crc32": zlib.crc32(words["text"].data, zlib.crc32(words["starts"].data)),
    }


def write(path: StrPath, words: Vocabulary, vectors: np.ndarray) -> None:
    """Write a file that `pydl.load` reads too."""
    state = words.state()
    serialization.save(_label(state) | {"words": state, "vectors": vectors}, path)


def _map(path: StrPath) -> dict[str, Any] | None:
    """What `write` saved, with the vectors still on disk. None for any other file, a compressed or damaged one too."""
    import safetensors

    if not os.path.isfile(path):
        return None
    try:
        # This checks every size and offset against the file.
        with safetensors.safe_open(path, "np") as file:
            saved = dict(json.loads(file.metadata()["pydl"])["value"]["dict"])
            words = {name: file.get_tensor(f"words.{name}") for name in Vocabulary().state()}
        data = np.asarray(np.memmap(path, mode="r"))
        start = 8 + int.from_bytes(data[:8].tobytes(), "little")
        entry = json.loads(data[8:start].tobytes())["vectors"]
        begin, end = entry["data_offsets"]
        vectors = data[start + begin : start + end].view(np.float32).reshape(entry["shape"])
    except (safetensors.SafetensorError, ValueError, TypeError, LookupError):
        return None
    sound = entry["dtype"] == "F32" and _label(words).items() <= saved.items()
    return saved | {"words": words, "vectors": vectors} if sound else None


def read(path: StrPath, mmap: bool) -> tuple[Vocabulary, np.ndarray]:
    """The words and vectors of a file from `write`, or of a saved model that trains word vectors."""
    document = (mmap and _map(path)) or serialization.load(path, map_location="cpu")
    kind = document.get("kind") if isinstance(document, dict) else None
    if isinstance(kind, str) and kind in _TRAINERS:
        embeddings = getattr(pydl.models, kind).load(path, tokenizer=None).embeddings
        return Vocabulary(embeddings.words), embeddings.vectors
    if not isinstance(kind, str) or kind != _KIND:
        raise ValueError(f"it holds {f'a model of kind {kind}' if isinstance(kind, str) else 'no word vectors'}")
    if (version := document.get("version")) != _VERSION:
        raise ValueError(f"it has format version {version}, and this pydl reads up to {_VERSION}. Upgrade pydl")
    try:
        words, vectors = Vocabulary.from_state(document["words"]), document["vectors"]
        if vectors.dtype != np.float32 or vectors.shape[:-1] != (len(words),):
            raise ValueError(f"{len(words)} words do not fit {vectors.dtype} vectors of shape {vectors.shape}")
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise ValueError(f"it is damaged: {error}") from error
    return words, vectors
