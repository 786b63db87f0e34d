"""Words with their vectors, and the questions that one can ask of them."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import TYPE_CHECKING, Any, Self, TypeAlias
from unicodedata import normalize

import numpy as np

from pydl._C import Tensor, _nearest_vectors, _sketch_vectors
from pydl._cached import cached_property
from pydl._files import StrPath, format_suffix
from pydl.models.checks import check_integer
from pydl.models.embeddings import analysis, evaluation, formats, mapped
from pydl.models.embeddings.geometry import unit
from pydl.models.team import write_once
from pydl.text import Vocabulary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A word or a vector (D,), or several, each alone or in a pair with its weight.
Terms: TypeAlias = str | np.ndarray | Tensor | Iterable[Any] | None

_SUFFIXES = {".bin": "binary", ".txt": "text", ".vec": "text", ".safetensors": "safetensors"}


class UnknownWordError(KeyError, ValueError):
    """A word has no vector."""

    __str__ = ValueError.__str__  # KeyError's would put the message in quotes


def _format(path: StrPath, binary: bool | None) -> str | None:
    return _SUFFIXES.get(format_suffix(path)) if binary is None else "binary" if binary else "text"


def output_format(path: StrPath, binary: bool | None = None, header: bool = True) -> str:
    """The format in which `Embeddings.save` would write. It raises if these arguments choose none."""
    kind = _format(path, binary)
    if kind is None:
        raise ValueError(f"the name {os.fspath(path)} chooses no format; end it with one of {', '.join(_SUFFIXES)}")
    if not header and kind != "text":
        raise ValueError(f"only text files can do without a header, and {os.fspath(path)} would be {kind}")
    return kind


def _as_array(values: Any) -> np.ndarray:
    return np.asarray(values.numpy(force=True) if isinstance(values, Tensor) else values)


def _check_finite(words: Vocabulary, finite: np.ndarray) -> None:
    if not finite.all():
        raise ValueError(f"the vector of {words.words[finite.argmin()]!r} has a NaN, an infinity or too large a value")


def _finite_rows(vectors: np.ndarray) -> np.ndarray:
    # The extremes are found without a temporary array of the table's size.
    if np.isfinite([vectors.min(initial=0), vectors.max(initial=0)]).all():
        return np.ones(len(vectors), bool)
    return np.isfinite(vectors).all(axis=1)


def _without_repeats(words: list[str], vectors: np.ndarray, name: str) -> tuple[Vocabulary, np.ndarray]:
    with suppress(ValueError):
        return Vocabulary(words), vectors
    first: dict[str, int] = {}
    repeated = [word for row, word in enumerate(words) if first.setdefault(word, row) != row]
    message = f"{len(repeated)} of its rows repeat a word, such as {repeated[0]!r}; each keeps its first vector"
    warnings.warn(f"{name}: {message}", stacklevel=3)
    return Vocabulary(first), vectors[list(first.values())]


class Embeddings:
    """A vector for each word: `words` (N,) and a copy of `vectors` (N, D), an array or a tensor.

    List the commonest words first, as vector files do: `restrict_vocab`, `limit` and `plot` take words from the start.
    """

    def __init__(self, words: Iterable[str], vectors: Any) -> None:
        if isinstance(words, str | set | frozenset):
            raise TypeError(f"words must be a list in the order of the vectors, not a {type(words).__name__}")
        words = words if isinstance(words, Vocabulary) else Vocabulary(words)
        with np.errstate(over="ignore"):
            vectors = _as_array(vectors).astype(np.float32, order="C", casting="same_kind")
        if vectors.ndim != 2 or len(vectors) != len(words) or not vectors.shape[1]:
            raise ValueError(f"{len(words)} words need vectors of shape ({len(words)}, dim), not {vectors.shape}")
        _check_finite(words, _finite_rows(vectors))
        self._words, self._vectors = words, vectors

    @cached_property
    def words(self) -> list[str]:
        """The words, in the order of `vectors`."""
        return list(self._words)  # its own list, so that sorting it harms nothing

    @property
    def vectors(self) -> np.ndarray:
        """(N, D) float32. It is read-only, since searches keep a sketch of it: for other values make a new table."""
        view = self._vectors.view()
        view.flags.writeable = False
        return view

    @property
    def dim(self) -> int:
        """The number of values in a vector."""
        return int(self._vectors.shape[1])

    def __len__(self) -> int:
        return len(self._words)

    def __iter__(self) -> Iterator[str]:
        return iter(self._words)

    def __contains__(self, word: object) -> bool:
        return word in self._words

    def __repr__(self) -> str:
        return f"Embeddings({len(self)} words, dim={self.dim})"

    def index(self, word: str) -> int:
        """The row of `word` in `vectors`."""
        if not isinstance(word, str):
            raise TypeError(f"a word must be a string, not {word!r}")
        if word not in self._words:
            plain = "_".join(normalize("NFC", word).split())
            spellings = plain, plain.lower(), plain.title(), plain.upper()
            hint = next((f", but {other!r} is" for other in spellings if other in self._words), "")
            raise UnknownWordError(f"the word {word!r} is not in the vocabulary{hint}")
        return self._words[word]

    def __getitem__(self, words: str | Iterable[str]) -> np.ndarray:
        """A copy of a word's vector (D,), or of several words' vectors (N, D)."""
        several = isinstance(words, Iterable) and not isinstance(words, str)
        rows = [self.index(word) for word in words] if several else self.index(words)  # type: ignore[arg-type]
        return np.array(self._vectors[rows])

    def _terms(self, terms: Terms) -> list[tuple[str | None, np.ndarray, float]]:
        """The word, if there is one, the vector and the weight of each term."""
        if terms is None:
            return []
        if isinstance(terms, Tensor):
            terms = _as_array(terms)
        if not isinstance(terms, Iterable):
            raise TypeError(f"expected words or vectors, got {terms!r}; the number of results goes in topn=")
        terms = [terms] if isinstance(terms, str) else list(terms.items() if isinstance(terms, Mapping) else terms)
        if terms and isinstance(terms[0], Real):
            terms = [terms]
        found: list[tuple[str | None, np.ndarray, float]] = []
        for term in terms:
            weighted = isinstance(term, tuple | list) and len(term) == 2 and not isinstance(term[0], Real)
            term, weight = term if weighted else (term, 1.0)
            vector = self[term] if isinstance(term, str) else _as_array(term)
            if vector.shape != (self.dim,) or vector.dtype.kind not in "fiu":
                raise ValueError(f"expected a word or {self.dim} numbers, got {vector.dtype} of shape {vector.shape}")
            if not isinstance(weight, Real):
                raise TypeError(f"a weight must be a number, not {weight!r}; put several words in one flat list")
            found.append((term if isinstance(term, str) else None, vector.astype(np.float64), float(weight)))
        return found

    def _direction(self, vectors: list[np.ndarray]) -> np.ndarray:
        if not vectors:
            raise ValueError("at least one word or vector is needed")
        total = sum(vectors[1:], vectors[0])
        if not np.isfinite(total).all():
            raise ValueError("a vector or a weight has a NaN or an infinity")
        return unit(total)

    def similarity(self, first: Terms, second: Terms) -> float:
        """The cosine of two words or vectors. A list of words stands for the sum of their vectors."""
        a, b = ([vector * weight for _, vector, weight in self._terms(terms)] for terms in (first, second))
        return float(np.clip((self._direction(a) * self._direction(b)).sum(), -1, 1))

    @cached_property
    def _sketch(self) -> tuple[np.ndarray, np.ndarray]:
        codes, scales = _sketch_vectors(self._vectors)
        _check_finite(self._words, np.isfinite(scales[:, 1]))  # a mapped file is read here for the first time
        return codes, scales

    def most_similar(
        self, positive: Terms = None, negative: Terms = None, topn: int = 10, *, restrict_vocab: int | None = None
    ) -> list[tuple[str, float]]:
        """The `topn` words nearest to the sum of `positive` less `negative`, with their cosines, best first.

        Each takes a word, a vector, or a list of them and of (term, weight) pairs. Words count with length 1 and are
        left out of the result. `restrict_vocab` searches only that many words from the start.
        """
        check_integer("topn", topn, 0)
        check_integer("restrict_vocab", restrict_vocab)
        terms = self._terms(positive) + [(word, vector, -weight) for word, vector, weight in self._terms(negative)]
        query = self._direction([(vector if word is None else unit(vector)) * weight for word, vector, weight in terms])
        given = {word for word, _, _ in terms if word is not None}
        count = len(self) if topn is None else min(topn + len(given), len(self))
        nearest = _nearest_vectors(self._vectors[:restrict_vocab], *self._sketch, query, count)
        found = zip(self._words.take([row for row, _ in nearest]), nearest, strict=True)
        return [(word, cosine) for word, (_, cosine) in found if word not in given][:topn]

    def analogy(
        self, a: str, b: str, c: str, topn: int = 10, *, restrict_vocab: int | None = None
    ) -> list[tuple[str, float]]:
        """`a` is to `b` as `c` is to these: the words nearest to b - a + c."""
        return self.most_similar([b, c], [a], topn, restrict_vocab=restrict_vocab)

    def _chosen(self, words: int | Iterable[str] | None) -> tuple[list[str], np.ndarray]:
        """All words, the first few or the listed ones, with their unit vectors."""
        if isinstance(words, str | os.PathLike):
            raise TypeError(f"words must be a list of words or a number of them, not {words!r}")
        if isinstance(words, Iterable):
            words = list(dict.fromkeys(words))
            return words, unit(self[words])
        check_integer("words", words)
        return self._words.words[:words], unit(self._vectors[:words])

    def cluster(self, k: int, words: int | Iterable[str] | None = None, *, seed: int = 0) -> dict[str, int]:
        """Each word's class, from 0 to k - 1, by k-means on the unit vectors. It needs the `analysis` extra.

        `words` is a list, or a number of words from the start; by default all.
        """
        words, vectors = self._chosen(words)
        return dict(zip(words, analysis.k_means(vectors, k, seed).tolist(), strict=True))

    def plot(
        self,
        words: int | Iterable[str] = 200,
        path: StrPath | None = None,
        *,
        method: str = "tsne",
        perplexity: float | None = None,
        clusters: int | None = None,
        title: str = "",
        seed: int = 0,
    ) -> "Figure":
        """A map of the listed words, or of a number of them from the start. It needs the `analysis` extra.

        `method` is "tsne" or "pca", and `clusters` colours that many classes. The picture is saved to `path` if one is
        given, in the format of its suffix.
        """
        from pydl import plot

        analysis.require("matplotlib")
        if path is not None:
            plot.check_picture(path)
        words, vectors = self._chosen(words)
        groups = None if clusters is None else analysis.k_means(vectors, clusters, seed)
        points = analysis.project(vectors, method, perplexity, seed)
        return plot.words(points, words, groups, path=path, title=title)

    def evaluate_analogies(
        self,
        questions: StrPath | Iterable[Sequence[str]],
        *,
        restrict_vocab: int | None = 300_000,
        case_insensitive: bool = True,
        encoding: str | None = None,
    ) -> dict[str, Any]:
        """The share of analogies `a b c d` that are answered with `d`, by gensim's rules.

        Gives `accuracy`, `correct`, `questions`, `skipped` (those with a word outside the first `restrict_vocab`), and
        the same for each of the file's `sections`.
        """
        judge = evaluation.Judge(self._words.words, self._vectors, restrict_vocab, case_insensitive)
        return judge.analogies(evaluation.read_analogies(questions, encoding))

    def evaluate_similarity(
        self,
        pairs: StrPath | Iterable[Sequence[Any]],
        *,
        restrict_vocab: int | None = 300_000,
        case_insensitive: bool = True,
        columns: Sequence[str] | None = None,
        encoding: str | None = None,
    ) -> dict[str, Any]:
        """How well cosines follow the scores of `word word score` rows: `spearman`, `pearson`, `pairs`, `skipped`.

        `columns` names those three in a file that has more.
        """
        judge = evaluation.Judge(self._words.words, self._vectors, restrict_vocab, case_insensitive)
        return judge.similarity(evaluation.read_pairs(pairs, columns, encoding))

    def evaluate(self, analogies: Any = None, similarity: Any = None, **options: Any) -> dict[str, Any]:
        """Either evaluation or both in one dict, with `skipped_questions` and `skipped_pairs`. `options` go to each."""
        if analogies is None and similarity is None:
            raise ValueError("there is nothing to evaluate on; give analogies, similarity or both")
        scores: dict[str, Any] = {}
        columns = options.pop("columns", None)
        if similarity is None and columns is not None:
            raise ValueError("columns picks those of the similarity pairs, but there are none")
        if similarity is not None:
            scores |= self.evaluate_similarity(similarity, columns=columns, **options)
            scores["skipped_pairs"] = scores.pop("skipped")
        if analogies is not None:
            scores |= self.evaluate_analogies(analogies, **options)
            scores["skipped_questions"] = scores.pop("skipped")
        return scores

    def save(self, path: StrPath, *, binary: bool | None = None, header: bool = True) -> None:
        """Write word2vec binary (.bin), word2vec text (.txt, .vec) or .safetensors, compressed if .gz follows.

        `header=False` gives GloVe's text. `binary` chooses between word2vec's formats whatever the name.
        """
        kind = output_format(path, binary, header)
        if kind == "safetensors":
            write_once(path, lambda: mapped.write(path, self._words, self._vectors))
        else:
            write_once(path, lambda: formats.write(path, self._words.words, self._vectors, kind == "binary", header))

    @classmethod
    def load(
        cls,
        path: StrPath,
        *,
        limit: int | None = None,
        binary: bool | None = None,
        encoding: str | None = None,
        mmap: bool = True,
    ) -> Self:
        """Read the first `limit` words of a file in any format of `save`. A name with another suffix is read as text.

        A .safetensors file is mapped into memory; `mmap=False` reads it whole and verifies its checksum.
        """
        check_integer("limit", limit)
        kind, name = _format(path, binary), os.fspath(path)
        try:
            if kind == "safetensors":
                words, vectors = mapped.read(path, mmap)
                if limit is not None and limit < len(words):
                    words, vectors = words.take(np.arange(limit)), vectors[:limit]
            else:
                words, vectors = _without_repeats(*formats.read(path, kind == "binary", limit, encoding), name)
                _check_finite(words, _finite_rows(vectors))
        except (ValueError, LookupError) as error:
            if str(error).startswith((f"cannot load {name}", name + " is")):
                raise
            raise ValueError(f"cannot load {name}: {error}") from None
        table = cls.__new__(cls)
        table._words, table._vectors = words, vectors
        return table
