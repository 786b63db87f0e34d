"""What the examples share: their command line, and where their pictures go."""

import argparse
import sys
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from matplotlib.figure import Figure

import pydl

T = TypeVar("T")


def _existing(text: str) -> Path:
    if not (path := Path(text).expanduser()).exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return path


class Lesson:
    """Reads the command line and seeds pydl.

    Each keyword adds an optional path, such as `data="a folder of IDX files"` for `--data`, and is its help.
    """

    def __init__(self, description: str | None, **paths: str) -> None:
        parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
        for name, meaning in paths.items():
            parser.add_argument(f"--{name}", type=_existing, metavar="PATH", help=meaning)
        parser.add_argument("--quick", action="store_true", help="a smaller run, of about a second")
        parser.add_argument("--seed", type=int, default=0, help="of the random numbers (default: 0)")
        parser.add_argument(
            "-o", "--output", type=Path, default="pictures", metavar="FOLDER", help="for pictures (default: pictures)"
        )
        arguments = parser.parse_args()
        if arguments.seed < 0:
            parser.error("the seed cannot be negative")
        if any(folder.is_file() for folder in (arguments.output, *arguments.output.parents)):
            parser.error(f"the output {arguments.output} cannot be a folder, because a file is in its way")
        self.paths: dict[str, Path | None] = {name: getattr(arguments, name) for name in paths}
        self.data = self.paths.get("data")
        self.quick: bool = arguments.quick
        self.seed: int = arguments.seed
        self.output: Path = arguments.output
        self.name = Path(sys.argv[0]).stem
        self.rng = np.random.default_rng(self.seed)
        pydl.manual_seed(self.seed)

    def size(self, full: T, quick: T) -> T:
        """`full`, or `quick` under `--quick`."""
        return quick if self.quick else full

    def save(self, figure: Figure, part: str = "") -> None:
        """Write `figure` as a PNG named after the example, and after `part` if it draws several."""
        path = self.output / f"{self.name}{'_' if part else ''}{part}.png"
        self.output.mkdir(parents=True, exist_ok=True)
        figure.savefig(path)
        print(f"saved {path}")


def panels(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (4.4, 3.4), **shared: Any
) -> tuple[Figure, Any]:
    """A figure and its axes, as from `pyplot.subplots`, with `size` inches for each."""
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, **shared)
