"""Train Word2Vec with its default options, from Python and from the command line, and gensim's from the same file.

Each run has a process of its own. `pydl` and `gensim` are timed from the file to the vectors in memory, after imports
and the start of the GPU. `command` is the whole process of `pydl embed train`, which also writes a .bin file.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import pydl
from benchmarks.process import output_of
from benchmarks.report import Table
from pydl._files import atomic_write, check_writable
from pydl.models import Embeddings, Word2Vec
from pydl.text import Corpus

CONTESTANTS = ["pydl", "command", "gensim"]
MODES = ["skipgram", "cbow"]
_ANALOGY_WORDS = 30_000


def _train(contestant: str, mode: str, options: argparse.Namespace) -> float:
    """The child's part: it leaves the vectors in a file, and gives the seconds."""
    if contestant == "pydl":
        pydl.zeros(1, device=options.device).item()
        start = time.perf_counter()
        model = Word2Vec(mode=mode, epochs=options.epochs, device=options.device)
        embeddings = model.fit(options.corpus, verbose=False).embeddings
        seconds = time.perf_counter() - start
        embeddings.save(options.child)
        return seconds

    from gensim import models

    start = time.perf_counter()
    peer = models.Word2Vec(
        corpus_file=str(options.corpus), sg=int(mode == "skipgram"), epochs=options.epochs, workers=options.threads
    )
    seconds = time.perf_counter() - start
    peer.wv.save_word2vec_format(str(options.child), binary=True)
    return seconds


def _time(contestant: str, mode: str, corpus: Path, vectors: Path, options: argparse.Namespace) -> float:
    shared = [str(corpus.resolve()), "--epochs", str(options.epochs), "--device", options.device]
    if contestant == "command":
        arguments = ["pydl", "embed", "train", *shared, "--mode", mode, "--quiet", "-o", str(vectors)]
    else:
        arguments = ["benchmarks.embeddings", *shared, "--modes", mode, "--libraries", contestant]
        arguments += ["--threads", str(options.threads), "--child", str(vectors)]
    start = time.perf_counter()
    output = output_of(options.threads, "-m", *arguments)
    return time.perf_counter() - start if contestant == "command" else float(output)


def _write_tenth(corpus: Path, tenth: Path) -> None:
    with corpus.open("rb") as file:
        start = file.read(corpus.stat().st_size // 10)
    tenth.write_bytes(start[: max(start.rfind(b" "), start.rfind(b"\n"))])


def _measure(contestant: str, mode: str, folder: Path, options: argparse.Namespace) -> dict[str, Any]:
    vectors = folder / "vectors.bin"
    run = {"mode": mode, "library": contestant, "seconds": _time(contestant, mode, options.corpus, vectors, options)}
    embeddings = Embeddings.load(vectors)
    if options.analogies:
        run["analogies"] = embeddings.evaluate_analogies(options.analogies, restrict_vocab=_ANALOGY_WORDS)["accuracy"]
    if options.similarity:
        run["similarity"] = embeddings.evaluate_similarity(options.similarity)["spearman"]
    if contestant != "gensim":
        run["tenth_seconds"] = _time(contestant, mode, folder / "tenth.txt", vectors, options)
    print(run, file=sys.stderr)
    return run


def _table(runs: list[dict[str, Any]], words: int, options: argparse.Namespace) -> Table:
    peers = {run["mode"]: run["seconds"] for run in runs if run["library"] == "gensim"}
    lines = [
        [
            run["mode"],
            run["library"],
            f"{run['seconds']:.2f}",
            f"{peers[run['mode']] / run['seconds']:.1f}" if peers else "-",
            f"{words * options.epochs / run['seconds'] / 1e6:.2f}",
            f"{run['seconds'] / run['tenth_seconds']:.1f}" if "tenth_seconds" in run else "-",
            f"{run['analogies']:.1%}" if "analogies" in run else "-",
            f"{run['similarity']:.3f}" if "similarity" in run else "-",
        ]
        for run in runs
    ]
    title = f"Word2Vec on {options.device}, {options.threads} threads: {words:,} words, {options.epochs} epochs"
    header = [
        "mode",
        "library",
        "seconds",
        "gensim's / this",
        "M words/s",
        "time / a tenth's",
        "analogies",
        "similarity",
    ]
    return Table(title, header, lines)


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.embeddings", description=__doc__)
    parser.add_argument("corpus", type=Path, help="plain text with a sentence a line")
    parser.add_argument("--analogies", type=Path, metavar="FILE", help=f"asked of the {_ANALOGY_WORDS} commonest words")
    parser.add_argument("--similarity", type=Path, metavar="FILE", help="pairs of words with scores")
    parser.add_argument("--modes", nargs="+", default=MODES, choices=MODES, help="default: both")
    parser.add_argument("--libraries", nargs="+", default=CONTESTANTS, choices=CONTESTANTS, help="default: all")
    parser.add_argument("--epochs", type=int, default=5, help="default: %(default)s")
    parser.add_argument("--device", default="cpu", help="pydl's; gensim always runs on the CPU")
    parser.add_argument("--threads", type=int, default=pydl.get_num_threads(), help="default: %(default)s")
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument("--child", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args(argv)
    if options.child:
        print(_train(options.libraries[0], options.modes[0], options))
        return
    for path in (options.corpus, options.analogies, options.similarity):
        if path and not path.is_file():
            parser.error(f"{path} is not a file")
    if options.json:
        check_writable(options.json)

    words = int(Corpus(options.corpus).count().counts.sum())  # This also brings the file into the cache for all.
    with tempfile.TemporaryDirectory() as folder:
        _write_tenth(options.corpus, Path(folder, "tenth.txt"))
        runs = [
            _measure(library, mode, Path(folder), options) for mode in options.modes for library in options.libraries
        ]
    print(_table(runs, words, options).text())
    if options.json:
        with atomic_write(options.json) as file:
            file.write(json.dumps(runs, indent=1).encode() + b"\n")


if __name__ == "__main__":
    main(sys.argv[1:])
