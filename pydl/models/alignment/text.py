"""Sentences and links as the arrays that the aligner and the phrase table work on."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from pydl.text import Block, Corpus, Vocabulary, WordCounter, as_tokenizer
from pydl.text.parallel import Sentence
from pydl.text.pharaoh import Link
from pydl.text.tokenizer import FunctionTokenizer

# The aligner knows a word that is seen less often by its prefix.
_RARE = 30
_DIGIT = re.compile(r"\d")
_ROWS_AT_ONCE = 4096


def _rows(items: np.ndarray, offsets: np.ndarray) -> Iterator[list[Any]]:
    flat = items.tolist()
    return (flat[start:stop] for start, stop in pairwise(offsets.tolist()))


def _batches(block: Block) -> Iterator[Block]:
    return (block.part(start, start + _ROWS_AT_ONCE) for start in range(0, len(block.offsets) - 1, _ROWS_AT_ONCE))


def spelled(block: Block, words: Sequence[str]) -> Iterator[list[str]]:
    """The tokens of each sentence."""
    table = np.array(words, object)
    return chain.from_iterable(_rows(table[batch.ids], batch.offsets) for batch in _batches(block))


class Text(NamedTuple):
    """Sentences in one language, as ids of a vocabulary that has all their words."""

    block: Block
    vocabulary: Vocabulary

    @staticmethod
    def encode(sentences: Iterable[Any], tokenizer: Any = None) -> "Text":
        """From strings or lists of tokens."""
        counter = WordCounter()
        return Text(Corpus(sentences, tokenizer).encode(counter), counter.vocabulary())

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.block.offsets)

    def followed_by(self, other: "Text") -> "Text":
        """Both as one text, in which these words keep their ids."""
        vocabulary = self.vocabulary.merged(other.vocabulary)
        ids = vocabulary.ids(other.vocabulary)[other.block.ids]
        return Text(Block.join([self.block, other.block._replace(ids=ids)]), vocabulary)


def with_positions(sentences: Iterable[Sentence], tokenizer: Any) -> Iterator[Sentence]:
    """The sentences, unless one has an empty token before others. `Text` drops those, which would shift its links."""
    split = as_tokenizer(tokenizer)
    own = isinstance(split, FunctionTokenizer)
    for row, sentence in enumerate(sentences):
        tokens = split(sentence) if own and isinstance(sentence, str) else sentence
        if not isinstance(tokens, str) and "" in tokens and any(tokens[tokens.index("") :]):
            raise ValueError(
                f"the sentence in row {row} has an empty token, which cannot have a position: {tokens!r:.80}; "
                "split it with split() and not with split(' ')"
            )
        yield tokens


def pair_lengths(source: Text, target: Text) -> list[list[int]]:
    """The numbers of source and target words of each pair."""
    return np.stack([source.lengths, target.lengths], axis=1).tolist()


def pack_links(rows: Sequence[Sequence[Link]]) -> Block:
    """The links of each pair as a Block whose `ids` are (N, 2)."""
    links = np.fromiter(chain.from_iterable(chain.from_iterable(rows)), np.int32).reshape(-1, 2)
    return Block(links, np.cumsum([0, *map(len, rows)]))


def unpack_links(links: Block) -> Iterator[list[Link]]:
    """The reverse of `pack_links`. Equal links of a batch are one tuple, so a list of them all takes little memory."""
    for batch in _batches(links):
        different, which = np.unique(batch.ids.view(np.int64).ravel(), return_inverse=True)
        tuples = np.fromiter(map(tuple, different.view(np.int32).reshape(-1, 2).tolist()), object, len(different))
        yield from _rows(tuples[which], batch.offsets)


def _folded(words: Iterable[str]) -> list[str]:
    return [word.lower() if word.isascii() else unicodedata.normalize("NFKC", word).casefold() for word in words]


def _stem(word: str, prefix: int | None) -> str:
    """Numbers and codes that start alike are not forms of one word."""
    return word if _DIGIT.search(word) else word[:prefix]


def learn_keys(keys: Vocabulary, text: Text, prefix: int | None) -> Vocabulary:
    """`keys` and those that `text` adds. The aligner knows a word by its key: it or its prefix, in lower case."""
    counts: dict[str, int] = {}
    for word, count in zip(_folded(text.vocabulary), text.vocabulary.counts.tolist(), strict=True):
        counts[word] = counts.get(word, 0) + count
    chosen = (word if count >= _RARE or word in keys else _stem(word, prefix) for word, count in counts.items())
    return keys.merged(Vocabulary(dict.fromkeys(chosen)))


def key_ids(keys: Vocabulary, words: Iterable[str], prefix: int | None) -> np.ndarray:
    """The aligner's id of each word: one more than its key's, or 0 if it has none."""
    folded = _folded(words)
    whole = keys.ids(folded)
    return np.where(whole >= 0, whole, keys.ids([_stem(word, prefix) for word in folded])) + np.int32(1)


def for_aligner(keys: Vocabulary, text: Text, prefix: int | None) -> Any:
    """One side of the pairs, as `_C._Aligner` takes it. Spellings are decomposed, so that it can skip accents."""
    spellings = [unicodedata.normalize("NFD", word) for word in _folded(text.vocabulary)]
    return text.block[:2], key_ids(keys, text.vocabulary, prefix), spellings
