"""Time loading, searching and evaluating word vectors beside gensim, in processes that take turns."""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks.process import python

_QUERIES = 200
_LEAST_SECONDS = 0.2
_FILES = {"binary": "v.bin", "text": "v.txt", "GloVe": "glove.txt", "mapped": "v.safetensors"}
_OPERATIONS = [*(f"load {kind}" for kind in _FILES), "first most_similar", "most_similar", "analogies"]


def _prepare(folder: Path, options: argparse.Namespace, operations: list[str]) -> str:
    """Write the files that both libraries read, and describe them."""
    from gensim.models import KeyedVectors

    from pydl.models import Embeddings

    rng = np.random.default_rng(0)
    if options.vectors:
        table = Embeddings.load(options.vectors)
    else:
        words = [f"word{row}" for row in range(options.words)]
        table = Embeddings(words, rng.standard_normal((options.words, options.dim), np.float32))
    for kind, name in _FILES.items():
        if kind == "binary" or f"load {kind}" in operations:
            table.save(folder / name, header=kind != "GloVe")
    peer = KeyedVectors(table.dim)
    peer.add_vectors(table.words, table.vectors)
    peer.save(str(folder / "v.kv"), separately=["vectors"])
    chosen = [[table.words[row] for row in rows] for rows in rng.integers(len(table), size=(options.questions, 4))]
    (folder / "queries.json").write_text(json.dumps([words[0] for words in chosen[:_QUERIES]]))
    if options.analogies:
        (folder / "questions").write_bytes(options.analogies.read_bytes())
    else:
        for words in chosen[::2]:
            words[3] = table.analogy(words[0], words[1], words[2], 1)[0][0]
        (folder / "questions").write_text("\n".join([": random", *map(" ".join, chosen)]), "utf-8")
    return f"{len(table):,} words of {table.dim} values"


def _library(name: str, folder: Path) -> tuple[Callable[[str], Any], Callable[[Any], float]]:
    """Its way to load a kind of file, and to score the analogies."""
    questions = str(folder / "questions")
    if name == "pydl":
        from pydl.models import Embeddings

        return (
            lambda kind: Embeddings.load(folder / _FILES[kind]),
            lambda table: table.evaluate_analogies(questions)["accuracy"],
        )
    from gensim.models import KeyedVectors

    def load(kind: str) -> Any:
        if kind == "mapped":
            return KeyedVectors.load(str(folder / "v.kv"), mmap="r")
        path = str(folder / _FILES[kind])
        return KeyedVectors.load_word2vec_format(path, binary=kind == "binary", no_header=kind == "GloVe")

    return load, lambda table: table.evaluate_word_analogies(questions)[0]


def _timed(run: Callable[[Any], Any], fresh: Callable[[], Any]) -> tuple[float, Any]:
    """The median seconds of `run(fresh())`, and its result."""
    times: list[float] = []
    while sum(times) < _LEAST_SECONDS and len(times) < 10:
        result, given = None, fresh()  # Freeing the last result is no part of the time.
        start = time.perf_counter()
        result = run(given)
        times.append(time.perf_counter() - start)
    return median(times), result


def _turn(name: str, folder: Path, operations: list[str]) -> dict[str, tuple[float, Any]]:
    """One library's seconds for each operation, with a result to compare."""
    load, score = _library(name, folder)
    queries = json.loads((folder / "queries.json").read_text())

    def load_and_look_up(kind: str) -> tuple[Any, list[float]]:
        table = load(kind)
        return table, table[queries[0]].tolist()

    def search(table: Any, count: int = len(queries)) -> list[list[float]]:
        return [[cosine for _, cosine in table.most_similar(word)] for word in queries[:count]]

    @cache
    def warm() -> Any:
        search(table := load("binary"), 1)
        return table

    found: dict[str, tuple[float, Any]] = {}
    for operation in operations:
        if operation.startswith("load"):
            seconds, (_, result) = _timed(load_and_look_up, partial(operation.removeprefix, "load "))
        elif operation == "first most_similar":
            seconds, result = _timed(partial(search, count=1), partial(load, "binary"))
        else:
            seconds, result = _timed(score if operation == "analogies" else search, warm)
        found[operation] = seconds / (len(queries) if operation == "most_similar" else 1), result
    return found


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.vectors", description=__doc__)
    parser.add_argument("filters", nargs="*", help=f"the operations to time, of: {', '.join(_OPERATIONS)}")
    parser.add_argument("--vectors", type=Path, help="a file of word vectors (default: random ones)")
    parser.add_argument("--analogies", type=Path, help="a file of questions (default: random ones)")
    parser.add_argument("--words", type=int, default=80_000, help="random vectors (default: %(default)s)")
    parser.add_argument("--dim", type=int, default=100, help="of random vectors (default: %(default)s)")
    parser.add_argument("--questions", type=int, default=2000, help="random analogies (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=3, help="turns of each library (default: %(default)s)")
    parser.add_argument("--threads", type=int, help="default: pydl's")
    parser.add_argument("--turn", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    operations = [name for name in _OPERATIONS if any(word in name for word in options.filters or [""])]
    if not operations:
        parser.error("no operation matches")
    if options.turn:
        print(json.dumps(_turn(options.turn[0], Path(options.turn[1]), operations)))
        return

    import pydl

    threads = options.threads or pydl.get_num_threads()
    turns: dict[str, list[Any]] = {"pydl": [], "gensim": []}
    with tempfile.TemporaryDirectory() as folder:
        size = _prepare(Path(folder), options, operations)
        print(f"{size}, {threads} threads, median of {options.rounds} rounds\n", flush=True)
        for name in list(turns) * options.rounds:
            process = python(threads, "-m", "benchmarks.vectors", *options.filters, "--turn", name, folder)
            if not (answer := process.communicate()[0]):
                sys.exit(f"The process of {name} ended with status {process.returncode}.")
            turns[name].append(json.loads(answer))
    print("| operation | pydl, ms | gensim, ms | ratio |\n|---|--:|--:|--:|")
    for operation in operations:
        result, expected = (turns[name][0][operation][1] for name in turns)
        np.testing.assert_allclose(result, expected, atol=1e-5, err_msg=operation)
        ours, theirs = (1000 * median(turn[operation][0] for turn in turns[name]) for name in turns)
        print(f"| {operation} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.1f} |")


if __name__ == "__main__":
    main()
