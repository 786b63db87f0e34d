"""Word alignment beside eflomal: the time to train on parallel text and align it, and the error rate.

Each run is a process of its own, with the defaults of its library. The time in Python goes from the sentences to the
links and leaves out the imports; that of the command includes everything. eflomal gives each direction's links, so
its error rate is shown for both and for their intersection.
"""

import argparse
import importlib.metadata
import importlib.util
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import pydl
from benchmarks.process import output_of, seconds_of
from benchmarks.report import Table
from pydl.metrics import alignment_scores
from pydl.models.alignment.aligner import WordAligner
from pydl.text import read_alignments, read_parallel, write_alignments

_FILES = ("source", "target", "forward", "reverse")


def _time_in_python(library: str, folder: Path) -> float:
    source, target, forward, reverse = (folder / name for name in _FILES)
    pairs = read_parallel(source, target)
    if library == "pydl":
        start = time.perf_counter()
        write_alignments(forward, WordAligner().fit(*pairs, verbose=False).align(*pairs))
    else:
        import eflomal

        start = time.perf_counter()
        eflomal.Aligner().align(*pairs, links_filename_fwd=str(forward), links_filename_rev=str(reverse))
    return time.perf_counter() - start


def _times(library: str, folder: Path, threads: int, rounds: int) -> list[float]:
    """The median seconds in Python and of the command."""
    source, target, forward, reverse = (str(folder / name) for name in _FILES)
    command = ["-m", "pydl", "align", "train", source, target, "--alignments", forward, "-q"]
    if library == "eflomal":
        script = next(
            str(file.locate()) for file in importlib.metadata.files(library) or () if file.name == "eflomal-align"
        )
        command = [script, "-s", source, "-t", target, "-f", forward, "-r", reverse, "--overwrite"]
    inside = ["-m", "benchmarks.alignment", str(folder), "--library", library]
    runs = [
        (float(output_of(threads, *inside)), seconds_of(partial(output_of, threads, *command))) for _ in range(rounds)
    ]
    return [statistics.median(times) for times in zip(*runs, strict=True)]


def _links(library: str, folder: Path) -> dict[str, list[list[tuple[int, int]]]]:
    forward = [row.sure for row in read_alignments(folder / "forward")]
    if library == "pydl":
        return {library: forward}
    reverse = [row.sure for row in read_alignments(folder / "reverse")]
    both = [sorted({*one} & {*other}) for one, other in zip(forward, reverse, strict=True)]
    return {f"{library}, forward": forward, f"{library}, reverse": reverse, f"{library}, intersection": both}


def _compare(options: argparse.Namespace, folder: Path) -> Table:
    pairs = read_parallel(options.source, options.target)
    for name, side in zip(_FILES, pairs, strict=False):
        (folder / name).write_text("".join(f"{line}\n" for line in side), encoding="utf-8")
    lengths = [[len(str(side).split()) for side in pair] for pair in zip(*pairs, strict=True)]
    gold = read_alignments(options.gold, lengths=lengths) if options.gold else None
    parts = {"AER": slice(None)}
    if options.split:
        parts |= {f"first {options.split}": slice(options.split), "the rest": slice(options.split, None)}
    lines, ours = [], None
    for library in options.libraries:
        times = _times(library, folder, options.threads, options.rounds)
        ours = ours or times
        timing = [cell for own, first in zip(times, ours, strict=True) for cell in (f"{own:.2f}", f"{own / first:.1f}")]
        for name, links in _links(library, folder).items():
            rates = (f"{alignment_scores(links[at], gold[at])['aer']:.3f}" if gold else "-" for at in parts.values())
            lines.append([name, *timing, *rates])
            print(*lines[-1], sep="  ", file=sys.stderr)
    ratio = f"/ {options.libraries[0]}'s"
    header = ["library", "in Python, s", ratio, "the command, s", ratio, *parts]
    return Table(f"{len(lengths)} pairs, {options.threads} threads", header, lines)


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.alignment", description=__doc__)
    parser.add_argument("source", type=Path, help="sentences, or without TARGET lines of `source ||| target`")
    parser.add_argument("target", type=Path, nargs="?")
    parser.add_argument("--gold", type=Path, help="each pair's sure and possible links")
    parser.add_argument("--split", type=int, help="also score so many first pairs, and the rest")
    parser.add_argument("--libraries", nargs="+", default=["pydl", "eflomal"], choices=["pydl", "eflomal"])
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--threads", type=int, default=pydl.get_num_threads(), help="default: %(default)s")
    parser.add_argument("--library", help=argparse.SUPPRESS)
    options = parser.parse_args(argv)
    if options.library:
        print(_time_in_python(options.library, options.source))
    elif "eflomal" in options.libraries and not importlib.util.find_spec("eflomal"):
        sys.exit("Install eflomal with pip, or pass --libraries pydl.")
    else:
        with tempfile.TemporaryDirectory() as folder:
            print(_compare(options, Path(folder)).text())


if __name__ == "__main__":
    main(sys.argv[1:])
