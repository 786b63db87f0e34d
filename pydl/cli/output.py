"""Results: tables and scores."""

import csv
import io
import json
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from typer import BadParameter

from pydl._files import atomic_write, check_writable

STANDARD_STREAM = Path("-")
_FORMULA = re.compile(r"(?![-+][\d.]+$)[-=+@\t\r]")


def check_output(output: Path, *inputs: Path | None) -> None:
    """Fail now, and not after the work, if `output` cannot be written or is one of the inputs."""
    if output != STANDARD_STREAM:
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


def write_table(output: Path, header: Sequence[Any], rows: Iterable[Sequence[Any]]) -> None:
    """Write CSV in UTF-8. File names that are not UTF-8 keep their bytes."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_as_text, header))
    writer.writerows(map(_as_text, row) for row in rows)
    data = text.getvalue().encode(errors="surrogateescape")
    if output == STANDARD_STREAM:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    else:
        with atomic_write(output) as file:
            file.write(data)


def print_scores(scores: dict[str, Any], as_json: bool) -> None:
    """A line for each score that is one number, or all of them as JSON."""
    if as_json:
        print(json.dumps(scores))
    else:
        print(*(f"{name} {score:.4f}" for name, score in scores.items() if isinstance(score, float)), sep="\n")
