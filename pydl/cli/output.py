"""Results: tables and scores."""

import csv
import json
import math
import re
import sys
import warnings
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from typer import BadParameter

from pydl import _launch
from pydl._files import atomic_write, check_writable

STANDARD_STREAM = Path("-")
_FORMULA = re.compile(r"(?![-+][\d.]+$)[-=+@\t\r]")
_INERT = re.compile(r"[-+@][-+]*\w*(?:-[^\W\d]\w*)*")


def check_output(output: Path, *inputs: Path | None) -> None:
    """Fail now, and not after the work, if `output` cannot be written or is one of the inputs."""
    if output != STANDARD_STREAM:
        if _launch.is_first():
            check_writable(output)
        if any(source is not None and output.resolve() == source.resolve() for source in inputs):
            raise ValueError(f"the output {output} would replace one of the command's other files")


def check_model_output(output: Path, *inputs: Path | None) -> None:
    """`check_output` for a model, which cannot go to standard output."""
    if output == STANDARD_STREAM:
        raise BadParameter("a model needs a file", param_hint="--output")
    check_output(output, *inputs)


def _as_text(cell: Any) -> Any:
    """Spreadsheets run text that looks like a formula, unless an apostrophe comes first."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _ids_as_text(ids: list[str]) -> list[str]:
    """Ids must match the input's, so only those that could compute or call something are changed."""
    changed = [cell for cell in ids if _FORMULA.match(cell) and not _INERT.fullmatch(cell)]
    if not changed:
        return ids
    warnings.warn(
        f"a spreadsheet would run {len(changed)} ids as formulas, such as {changed[0]!r}, so an apostrophe now comes "
        "before each; --verbatim leaves them as they are",
        stacklevel=3,
    )
    return [cell if _INERT.fullmatch(cell) else _as_text(cell) for cell in ids]


def write_table(
    output: Path, header: Sequence[Any], rows: Iterable[Sequence[Any]], *, ids: bool = False, verbatim: bool = False
) -> None:
    """Write CSV in UTF-8. `ids` says that the first column has ids."""
    if not verbatim:
        header = list(map(_as_text, header))
        if ids:
            rows = list(rows)
            firsts = _ids_as_text([row[0] for row in rows])
            rows = ([first, *map(_as_text, row[1:])] for first, row in zip(firsts, rows, strict=True))
        else:
            rows = (list(map(_as_text, row)) for row in rows)
    # Only the characters of its line end make the writer quote a cell, so it is given both and the first is cut off.
    lines: list[str] = []
    csv.writer(SimpleNamespace(write=lines.append), lineterminator="\r\n").writerows(chain([header], rows))
    write_lines(output, (line[:-2] for line in lines))


def write_lines(output: Path, lines: Iterable[str]) -> None:
    """Write lines in UTF-8, once all of them are known. File names that are not UTF-8 keep their bytes."""
    data = "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape")
    if output == STANDARD_STREAM:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    else:
        with atomic_write(output) as file:
            file.write(data)


def print_scores(scores: dict[str, Any], as_json: bool) -> None:
    """A line for each score that is one number, or all of them as JSON."""
    if as_json:
        # JSON has no infinity, which a perplexity can be.
        print(json.dumps({name: None if score == math.inf else score for name, score in scores.items()}))
    else:
        for name, score in scores.items():
            if isinstance(score, int | float):
                print(name, f"{score:.4f}" if isinstance(score, float) else score)
