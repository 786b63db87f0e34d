"""Files of captions and lists of images, and finding the images that they name."""

import csv
import os
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from pydl._files import StrPath, format_suffix
from pydl.text import open_text, read_columns
from pydl.vision import folders

_IMAGE_COLUMNS = ("image", "imagename", "imagepath", "imagefile", "filename", "filepath", "file", "path", "imageid")
_CAPTION_COLUMNS = ("caption", "text", "comment", "description")
_LINES_ABOVE_HEADER = 100
# Flickr8k numbers an image's captions after a #, and one of its names ends in ".jpg.1".
_NAME = re.compile(
    rf'"?(?P<name>[^\t"]+?{folders.SUFFIXES}(\.\d+)?)(#\d+)?"?(?P<separator> *[\t,;|]| |$)', re.IGNORECASE
)
_BARE_NAME = re.compile(r"(?P<name>[\w./-]+)")
_CAPTIONS_FILE = re.compile(r"caption|token|metadata", re.IGNORECASE)
_LIST_FILE = re.compile(rf"(?:^|[^a-z])({'|'.join(folders.SPLITS)})(?:[-_.]?images)?\.txt$", re.IGNORECASE)


def _lines(path: StrPath, encoding: str | None) -> list[tuple[int, str]]:
    """Those that hold more than separators, with their numbers."""
    with open_text(path, encoding) as file:
        return [(number, line.strip()) for number, line in enumerate(file, 1) if line.strip(' \t\n,;|"')]


def _header(lines: Iterable[tuple[int, str]]) -> list[str] | None:
    """The columns of the images and of the captions, if a line names them."""
    for _, line in lines:
        cells = {re.sub(r"[\W_]", "", cell).lower(): cell.strip(' "') for cell in re.split(r"[\t,;|]", line)}
        found = [[cells[name] for name in names if name in cells] for names in (_IMAGE_COLUMNS, _CAPTION_COLUMNS)]
        if all(found) and not _NAME.match(line):
            return [names[0] for names in found]
    return None


def _name_and_caption(where: str, line: str) -> tuple[str, str]:
    remedy = "name a table's two columns with columns= or --columns"
    if not (match := _NAME.match(line)):
        raise ValueError(f"{where} does not start with the name of an image: {line!r:.60}; {remedy}")
    separator, rest = match["separator"][-1:], line[match.end() :].strip()
    # Spreadsheets quote a whole cell. A caption that only starts with a quotation mark keeps it.
    if separator in ("", " ") or (separator == "\t" and not re.fullmatch(r'"([^"]|"")*"', rest)):
        cells = rest.split("\t")
    else:
        cells = next(csv.reader([rest], delimiter=separator, skipinitialspace=True), [])
    cells = [cell.strip() for cell in cells if cell.strip()]
    if not cells:
        raise ValueError(f"{where} has no caption after {match['name']}")
    if len(cells) > 1:
        raise ValueError(f"{where} has {len(cells)} cells after the image; quote the caption, or {remedy}")
    return match["name"], cells[0]


def read_captions(
    path: StrPath, *, columns: Sequence[str] | None = None, encoding: str | None = None
) -> dict[str, list[str]]:
    """The captions of each image's name, from lines `name#0<TAB>caption` or from a CSV or TSV file.

    columns: those of the image and of the caption, if a table does not have the usual names for them.
    """
    if columns is not None and (isinstance(columns, str) or len(columns) != 2):
        raise ValueError(f"columns must be the names of the image's and the caption's column, got {columns!r}")
    lines = [] if columns else _lines(path, encoding)
    if names := columns or _header(lines[:_LINES_ABOVE_HEADER]):
        pairs: Iterable[Sequence[str]] = read_columns(path, names, encoding=encoding)
    else:
        pairs = (_name_and_caption(f"{path}, line {number}", line) for number, line in lines)
    captions = defaultdict(list)
    for name, caption in pairs:
        captions[re.sub(r"#\d+$", "", name.strip())].append(caption.strip())
    if not captions:
        raise ValueError(f"{path} holds no captions")
    return dict(captions)


def read_list(path: Path, encoding: str | None = None) -> list[str] | None:
    """The names in a text file that lists images, each once. Any other file gives None."""
    if format_suffix(path) != ".txt" or not path.is_file():
        return None
    lines = _lines(path, encoding)
    matches = [_NAME.fullmatch(line) or _BARE_NAME.fullmatch(line) for _, line in lines]
    names = [match["name"] for match in matches if match]
    if 2 * len(names) <= len(lines):
        return None
    if len(names) < len(lines):
        number, line = lines[matches.index(None)]
        raise ValueError(f"{path} lists images, but line {number} is not the name of one: {line!r:.60}")
    return list(dict.fromkeys(names))


def texts_of(folder: Path) -> list[Path]:
    """The text files and tables in the folder or, as in Flickr8k_text, in its subfolders."""
    return [path for place in (folder, *folders.subfolders(folder)) for path in _texts(place)]


def _texts(folder: Path) -> list[Path]:
    names = (name for name in sorted(os.listdir(folder)) if format_suffix(name) in (".txt", ".csv", ".tsv"))
    return [folder / name for name in names if not name.startswith(".")]


def captions_files(folder: Path) -> list[Path]:
    """The files of a data set whose names say that they hold captions."""
    # Flickr8k has a second file, with the words' lemmas.
    found = [path for path in texts_of(folder) if _CAPTIONS_FILE.search(path.name) and ".lemma." not in path.name]
    return [path for path in found if path.parent == folder] or found


def find_captions(folder: Path) -> Path:
    """The one file of captions in a data set."""
    found = captions_files(folder)
    if len(found) != 1:
        problem = f"several files of captions, {found[0]} and {found[1]}" if found else "no file of captions"
        raise ValueError(f"{folder} has {problem}; name the one to use with captions= or --captions")
    return found[0]


def find_lists(folder: Path, encoding: str | None = None, *, below: bool = True) -> dict[str, Path]:
    """The lists of a data set's images by "train", "val" and "test"."""
    lists: dict[str, Path] = {}
    for path in texts_of(folder) if below else _texts(folder):
        if (match := _LIST_FILE.search(path.name)) and read_list(path, encoding):
            split = folders.SPLITS[match[1].lower()]
            if split in lists:
                raise ValueError(f"{folder} holds both {lists[split].name} and {path.name}; name the one to use")
            lists[split] = path
    return lists


def _key(name: StrPath) -> tuple[str, ...]:
    # macOS decomposes the accents in the names of files.
    return PurePosixPath(unicodedata.normalize("NFC", str(name)).replace("\\", "/").casefold()).parts


def match_names(names: Iterable[str], files: Iterable[Path]) -> dict[str, Path]:
    """For each name the file whose path ends so, in any letter case and with or without its suffix, if there is one."""
    index = defaultdict(list)
    for file in dict.fromkeys(files):
        for parts in {_key(file.absolute()), _key(file.absolute().with_suffix(""))}:
            for start in range(len(parts)):
                index[parts[start:]].append(file)
    found = {}
    for name in names:
        if len(same := index.get(_key(name), [])) > 1:
            raise ValueError(f"the name {name} fits both {same[0]} and {same[1]}; put its folder before it")
        if same:
            found[name] = same[0]
    return found


def locate(names: Iterable[str], folder: Path, source: Path, *, required: bool) -> dict[str, Path]:
    """The files of the names that `source` holds, in `folder` or below it. Unless `required`, some may be absent."""
    found = {name: folder / name for name in names}
    elsewhere = [name for name, file in found.items() if not file.is_file()]
    below = match_names(elsewhere, folders.image_files(folder)) if elsewhere else {}
    if absent := {name: None for name in elsewhere if name not in below}:
        problem = f"{len(absent)} of the images that {source} names are not in {folder}, such as {next(iter(absent))}"
        if required or len(absent) == len(found):
            raise ValueError(problem)
        warnings.warn(f"{problem}; they are skipped", stacklevel=2)
    return {name: file for name, file in (found | below).items() if name not in absent}
