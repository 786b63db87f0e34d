"""Images and captions in the forms that users have them."""

import errno
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, compress
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pydl.models.image.inputs import Images, as_images, is_path
from pydl.models.translation.base import are_alternatives, split
from pydl.text import Tokenizer, read_sentences
from pydl.text.corpus import is_frame
from pydl.vision import captions as files
from pydl.vision import folders


class Captioned(NamedTuple):
    """Images, and for each the tokens of its captions."""

    images: Images
    captions: list[list[list[str]]]

    def without(self, held: "Captioned | None") -> "Captioned":
        """Those whose files are not among `held`. If all are, the user validates on the training set, and it stays."""
        if held is None or not all(map(is_path, chain(self.images, held.images))):
            return self
        taken = {os.path.realpath(str(image)) for image in held.images}
        kept = [os.path.realpath(str(image)) not in taken for image in self.images]
        return Captioned(list(compress(self.images, kept)), list(compress(self.captions, kept))) if any(kept) else self


def _listed(path: Path, root: Path, encoding: str | None) -> list[Path]:
    names = files.read_list(path, encoding) or []
    return list(files.locate(names, root, path, required=True).values())


def _chosen(lists: dict[str, Path], splits: Sequence[str], where: Path) -> Path:
    if chosen := [lists[name] for name in splits if name in lists]:
        return chosen[0]
    names = ", ".join(map(str, lists.values()))
    raise ValueError(f"{where} has no {splits[0]} split; to use another part of it, name that: {names}")


def listed_images(images: Any) -> Any:
    """For a list file or a data set with lists, the files to predict. Anything else stays as it is."""
    if is_path(images):
        path = Path(images)
        if path.is_dir() and (lists := files.find_lists(path)):
            return _listed(_chosen(lists, ("test", "val"), path), path, None)
        if files.read_list(path):
            return _listed(path, path.parent, None)
    return images


@dataclass
class Reader:
    """Reads the data of `fit` and `evaluate`."""

    tokenizer: Tokenizer
    columns: Sequence[str] | None = None
    encoding: str | None = None

    def read(self, images: Any, captions: Any, *splits: str) -> Captioned:
        """Of a data set, the first of `splits` that it has."""
        if is_path(images) and not os.path.exists(images):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(images))
        if is_path(images) and (captions is None or is_path(captions)):
            return self._grouped(*self._from_files(Path(images), captions and Path(captions), splits))
        if captions is None:
            raise ValueError("captions are missing: pass images and captions, or the path of a data set")
        if isinstance(images := listed_images(images), str | os.PathLike):
            images = folders.find_images(images, *splits, labelled=False).images
        images = as_images(images)
        if is_path(captions) and len(images) and all(map(is_path, images)):
            return self._grouped(images, self._captions_of(list(map(Path, images)), Path(captions)))
        rows = read_sentences(captions, encoding=self.encoding) if is_path(captions) else captions
        return self._grouped(images, self._alternatives(rows))

    def read_valid(self, valid: Any, images: Any, captions: Any) -> Captioned | None:
        """The argument `valid`, unless it is a fraction. A path stands in for that part of the training data."""
        folder = Path(images) if is_path(images) and os.path.isdir(images) else None
        table = Path(captions) if is_path(captions) else None
        if valid is None and folder and (table or captions is None):
            splits = self._lists(folder, table) or folders.find_splits(folder)
            return self.read(folder, table, "val") if "val" in splits else None
        if valid is None or isinstance(valid, Real):
            return None
        if isinstance(valid, tuple | list) and len(valid) == 2:
            return self.read(valid[0], valid[1], "val")
        if not is_path(valid):
            raise TypeError(f"valid must be a fraction, a path or (images, captions), got {type(valid).__name__}")
        if os.path.isdir(valid):
            return self.read(valid, None if files.captions_files(Path(valid)) else table, "val")
        if files.read_list(Path(valid), self.encoding):
            return self.read(valid, table)
        return self.read(folder, valid, "val") if folder else self.read(valid, None)

    def _lists(self, folder: Path, captions: Path | None) -> dict[str, Path]:
        """Lists lie in the data set or beside its captions. Those count only if they divide this folder's images."""
        lists = files.find_lists(folder, self.encoding)
        if lists or captions is None or not (lists := files.find_lists(captions.parent, self.encoding, below=False)):
            return lists
        firsts = [(files.read_list(path, self.encoding) or [""])[0] for path in lists.values()]
        return lists if len(files.match_names(firsts, folders.image_files(folder))) > 1 else {}

    def _from_files(
        self, path: Path, captions: Path | None, splits: Sequence[str]
    ) -> tuple[list[Path], list[list[str]]]:
        root, images = path if path.is_dir() else path.parent, None
        if not path.is_dir():
            if folders.is_image(path.name):
                images = [path]
            elif files.read_list(path, self.encoding):
                images = _listed(path, root, self.encoding)
            elif captions is None:
                captions = path
            else:
                raise ValueError(f"{path} is no folder of images, and no .txt file with an image's name on each line")
        elif lists := self._lists(path, captions):
            images = _listed(_chosen(lists, splits, path), root, self.encoding)
        elif "" not in (parts := folders.find_splits(path)):
            part = _chosen(parts, splits, path)
            images = folders.image_files(part)
            captions = captions or files.find_captions(part if files.captions_files(part) else root)
        captions = captions or files.find_captions(root)
        if images is not None:
            return images, self._captions_of(images, captions)
        table = files.read_captions(captions, columns=self.columns, encoding=self.encoding)
        found = files.locate(table, root, captions, required=False)
        return list(found.values()), [table[name] for name in found]

    def _captions_of(self, images: list[Path], path: Path) -> list[list[str]]:
        table = files.read_captions(path, columns=self.columns, encoding=self.encoding)
        captions: dict[Path, list[str]] = {image: [] for image in images}
        for name, image in files.match_names(table, images).items():
            captions[image] += table[name]
        if lacking := [image for image in images if not captions[image]]:
            raise ValueError(f"{path} has no caption for {len(lacking)} of the images, such as {lacking[0]}")
        return [captions.pop(image, []) for image in images]

    def _alternatives(self, rows: Any) -> list[list[Any]]:
        """Lists of strings are an image's captions or the tokens of one, as `are_alternatives` decides."""
        if not isinstance(rows, Iterable) or isinstance(rows, Mapping) or is_frame(rows):
            raise TypeError(f"captions must be a file, or a sequence in the images' order; got {type(rows).__name__}")
        rows = [row if isinstance(row, str) or not isinstance(row, Iterable) else list(row) for row in rows]
        several = are_alternatives(rows, self.tokenizer)
        rows = [row if several and isinstance(row, list) else [row] for row in rows]
        for number, row in enumerate(rows):
            if not row or not all(map(_is_sentence, row)):
                raise ValueError(f"the caption in row {number} is missing, or is no text: {row!r:.80}")
        return rows

    def _grouped(self, images: Images, captions: list[list[Any]]) -> Captioned:
        """A file that is named several times becomes one image with all of its captions."""
        if len(images) != len(captions):
            raise ValueError(
                f"there are {len(images)} images but captions for {len(captions)}; "
                "give each image one string, or one list of its captions"
            )
        if not captions:
            raise ValueError("there are no images")
        tokens = [split(row, self.tokenizer) for row in captions]
        for number, row in enumerate(tokens):
            if not all(row):
                raise ValueError(f"a caption of the image in row {number} has no words")
        if isinstance(images, np.ndarray) or not all(map(is_path, images)):
            return Captioned(images, tokens)
        merged: dict[Path, list[list[str]]] = {}
        for image, row in zip(images, tokens, strict=True):
            merged.setdefault(Path(str(image)), []).extend(row)
        return Captioned(list(merged), list(merged.values()))


def _is_sentence(value: Any) -> bool:
    return isinstance(value, Iterable) and all(isinstance(token, str) for token in value)
