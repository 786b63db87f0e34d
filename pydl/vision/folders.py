"""Finding the images, classes and splits that a path stands for."""

import errno
import os
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pydl._files import StrPath
from pydl.vision import idx

# HEIC cannot be decoded. It is listed so that such photos are reported and not passed over.
SUFFIXES = r"\.(jpe?g|jpe|jfif|png|bmp|gif|p[bgpn]m|tiff?|webp|avif|jp2|hei[cf])"
_SUFFIX = re.compile(f"{SUFFIXES}$", re.IGNORECASE)
SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}


class Found(NamedTuple):
    """The array of an IDX file or a list of image files, and their labels where those were asked for."""

    images: np.ndarray | list[Path]
    labels: np.ndarray | list[str] | None


def is_image(path: str) -> bool:
    """Whether the name has the suffix of an image, in either case."""
    return _SUFFIX.search(path) is not None


def _visible(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        shown = [entry for entry in entries if not entry.name.startswith((".", "__MACOSX", "@eaDir"))]
    return sorted(shown, key=lambda entry: entry.name)


def subfolders(folder: Path) -> list[Path]:
    """The folders within one, sorted, without those that systems hide."""
    return [Path(entry) for entry in _visible(folder) if entry.is_dir()]


def image_files(folder: Path, wanted: Callable[[str], bool] = is_image) -> list[Path]:
    """Every image below a folder, sorted. Links are followed, but no folder is listed twice."""
    seen = set()

    def walk(current: Path) -> Iterator[Path]:
        if (real := current.resolve()) not in seen:
            seen.add(real)
            for entry in _visible(current):
                if entry.is_dir():
                    yield from walk(Path(entry))
                elif wanted(entry.path):
                    yield Path(entry)

    return list(walk(folder))


def _loose_images(folder: Path) -> list[str]:
    return [entry.name for entry in _visible(folder) if is_image(entry.name) and not entry.is_dir()]


def _idx_splits(folder: Path) -> dict[str, Path]:
    # torchvision keeps its downloads in NAME/raw.
    for place in (folder, folder / "raw", *sorted(folder.glob("*/raw"))):
        splits: dict[str, Path] = {}
        for stem, path in idx.find_idx(place, "images").items() if place.is_dir() else ():
            split = next((SPLITS[word] for word in re.split(r"[-_.]", stem) if word in SPLITS), "")
            if split in splits:
                raise ValueError(f"{place} holds both {splits[split].name} and {path.name}; name the one to use")
            splits[split] = path
        if splits:
            if place.parent.parent == folder and len(others := sorted(folder.glob("*/raw"))) > 1:
                raise ValueError(f"{folder} holds several data sets; name one of {', '.join(map(str, others))}")
            return splits
    return {}


def _folder_splits(folder: Path) -> dict[str, Path]:
    children = subfolders(folder)
    splits = {SPLITS[child.name.lower()]: child for child in children if child.name.lower() in SPLITS}
    if len(splits) == 1 and len(children) > 1:
        # Beside "bus" and "car", a folder of images named "train" is a class.
        (only,) = splits.values()
        if _loose_images(only) or len(subfolders(only)) < 2:
            return {}
    return splits


def find_splits(path: Path) -> dict[str, Path]:
    """The IDX files or folders of a data set by "train", "val" and "test"; one without splits is under ""."""
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    return (path.is_dir() and (_idx_splits(path) or _folder_splits(path))) or {"": path}


def _labelled_files(folder: Path) -> Found:
    files: list[Path] = []
    labels: list[str] = []
    empty = []
    for child in subfolders(folder):
        found = image_files(child)
        files += found
        labels += [child.name] * len(found)
        if not found:
            empty.append(child.name)
    loose = _loose_images(folder)
    if not files:
        problem = "its images are not in subfolders" if loose else "it holds no images"
        raise ValueError(f"{folder} needs a subfolder of images for each class, or IDX files, but {problem}")
    if empty:
        warnings.warn(f"{folder}: skipped folders that hold no images: {', '.join(empty)}", stacklevel=2)
    if loose:
        warnings.warn(f"{folder}: skipped {len(loose)} images outside the class folders, as {loose[0]}", stacklevel=2)
    return Found(files, labels)


def find_images(path: StrPath, *splits: str, labelled: bool) -> Found:
    """The images at `path`: an image, an IDX file, or a folder, of which the first of `splits` that it has is taken."""
    available = find_splits(Path(path))
    source = next((available[split] for split in (*splits, "") if split in available), None)
    if source is None:
        names = ", ".join(map(str, available.values()))
        raise ValueError(f"{path} has no {splits[0]} split; to use another part of it, name that: {names}")

    if source.is_dir():
        if labelled:
            return _labelled_files(source)
        if files := image_files(source):
            return Found(files, None)
        raise ValueError(f"{source} holds no images and no IDX files")
    if is_image(source.name) or not idx.is_idx(source):
        if labelled:
            raise ValueError(f"{source} has no labels: give a folder with a subfolder for each class, or IDX files")
        return Found([source], None)
    images = idx.read_images(source)
    if not labelled:
        return Found(images, None)
    if labels := idx.find_labels(source):
        return Found(images, idx.read_labels(labels, len(images)))
    raise ValueError(f"{source} has no file of labels beside it, named alike with 'labels' for 'images'")
