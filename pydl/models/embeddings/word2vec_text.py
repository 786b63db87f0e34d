"""A corpus as word2vec reads it: tokenised once, kept as ids in a temporary file, and thinned anew in each epoch."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

import pydl
from pydl import _C, Tensor
from pydl.text import Corpus, Vocabulary, WordCounter

_IN_MEMORY = 1 << 22  # bytes
_LONGEST_HELD_OUT = 200  # words; a corpus may be one line


class Spool:
    """Word ids, with -1 after each sentence, to be written once and read many times."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self.size = 0

    def close(self) -> None:
        """Delete the file."""
        with suppress(OSError):  # A write that failed would fail again.
            self._file.close()

    def append(self, ids: np.ndarray) -> None:
        """Add int32 ids."""
        try:
            self._file.write(ids.data)
            self._file.flush()
        except OSError as error:
            remedy = "it takes 4 bytes a word, and TMPDIR chooses another folder"
            reason = f"cannot keep the corpus's ids in {tempfile.gettempdir()}: {error.strerror}; {remedy}"
            raise OSError(error.errno, reason) from error
        self.size += len(ids)

    def parts(self, longest: int) -> int:
        """How many blocks `blocks` gives."""
        return -(-self.size // longest)

    def blocks(self, longest: int) -> Iterator[np.ndarray]:
        """All ids in equal blocks. Each is overwritten by the next."""
        return self.share(self.parts(longest), 0, 1)

    def share(self, parts: int, rank: int, ranks: int) -> Iterator[np.ndarray]:
        """Of that many equal blocks, every `ranks`-th from number `rank` on."""
        buffer = np.empty(-(-self.size // max(1, parts)), np.int32)
        for part in range(rank, parts, ranks):
            begin, end = self.size * part // parts, self.size * (part + 1) // parts
            self._file.seek(begin * buffer.itemsize)
            self._file.readinto(buffer[: end - begin].data)
            yield buffer[: end - begin]


def spool_corpus(corpus: Corpus, spool: Spool) -> Vocabulary:
    """Fill `spool`, and give the words that its ids stand for."""
    counter = WordCounter()
    for block in corpus.blocks(counter, end=-1):
        spool.append(block.ids)
    return counter.vocabulary()


def hold_out(
    whole: Spool, fraction: float, rng: np.random.Generator, train: Spool, valid: Spool, words: int
) -> np.ndarray:
    """Copy about `fraction` of the sentences to `valid` and the rest to `train`, whose counts (words,) it gives."""
    counts = np.zeros(words, np.int64)
    for ids in whole.blocks(_IN_MEMORY // 4):
        cut = np.insert(ids, _cuts(ids), -1)
        sentences = np.append(0, np.cumsum(cut[:-1] < 0))
        held = (rng.permutation(sentences[-1] + 1) + rng.random() < fraction * (sentences[-1] + 1))[sentences]
        train.append(cut[~held])
        valid.append(cut[held])
        counts += np.bincount(cut[~held & (cut >= 0)], minlength=words)
    return counts


def _cuts(ids: np.ndarray) -> np.ndarray:
    """Where to end sentences so that none is very long, nor runs on into the next block."""
    positions = np.arange(1, len(ids) + 1)
    lengths = positions - np.maximum.accumulate(np.where(ids < 0, positions, 0))
    return positions[(lengths > 0) & ((lengths % _LONGEST_HELD_OUT == 0) | (positions == len(ids)))]


def keep_chances(counts: np.ndarray, sample: float) -> np.ndarray:
    """The chance of each word to stay in the text, by the rule of the original word2vec and of gensim."""
    ratio = sample * counts.sum() / np.maximum(counts, 1)
    return np.minimum(1, np.sqrt(ratio) + ratio) if sample else np.ones(len(counts))


def as_thresholds(chances: np.ndarray) -> np.ndarray:
    """Chances as the kernels compare them with random bits: unsigned, but held as int32."""
    return (chances * (2**32 - 1)).astype(np.uint32).view(np.int32)


def _has_pair(text: np.ndarray) -> bool:
    # Nearly always the start is enough.
    return any(((part[1:] >= 0) & (part[:-1] >= 0)).any() for part in (text[:4096], text))


class Text(NamedTuple):
    """A spool, and for each of its ids the word's row in the model or -1."""

    spool: Spool
    rows: np.ndarray

    def _choices(self, chances: np.ndarray) -> Tensor:
        return pydl.from_numpy(np.stack([self.rows, as_thresholds(chances)], axis=1))

    def has_pair(self, longest: int) -> bool:
        """Whether any word has a neighbour."""
        every = self._choices(np.ones(len(self.rows)))
        blocks = self.spool.blocks(longest)
        return any(_has_pair(_C._subsample(pydl.from_numpy(ids), every, 0).numpy()) for ids in blocks)

    def thinned(self, blocks: Iterator[np.ndarray], chances: np.ndarray, rng: np.random.Generator) -> Iterator[Tensor]:
        """The spool's blocks as rows, each word kept with its row's chance. One left without a pair stays whole."""
        choices = self._choices(chances[self.rows])
        for ids in map(pydl.from_numpy, blocks):
            text = _C._subsample(ids, choices, int(rng.integers(2**63)))
            yield text if _has_pair(text.numpy()) else _C._subsample(ids, self._choices(np.ones(len(self.rows))), 0)
