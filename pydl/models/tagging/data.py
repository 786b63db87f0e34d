"""Sentences and tags in the forms that users pass them."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from pydl.metrics.tagging import as_tag_lists
from pydl.text import Tokenizer
from pydl.text.conll import Column, read_conll
from pydl.text.corpus import as_rows, check_rows, is_frame, is_path
from pydl.text.treebank import Token


class Layout(NamedTuple):
    """Where a file or a data frame keeps its words and tags. None is what the user did not say."""

    text: Column | None = None
    column: Column | None = None
    encoding: str | None = None

    def completed(self, data: Any, usual: "Layout") -> "Layout":
        """For a file or a frame, the gaps filled in from `usual`; the encoding belongs to each file."""
        if not is_path(data) and self.encoding is not None:
            raise ValueError("encoding applies only to a file")
        if not (is_path(data) or is_frame(data)):
            if self != Layout():
                raise ValueError("text= and column= pick the columns of a file or a data frame")
            return self
        text, column = (usual[field] if self[field] is None else self[field] for field in (0, 1))
        return Layout(text, column, self.encoding)


class Examples(NamedTuple):
    sentences: list[list[str]]
    tags: list[list[Any]]

    def take(self, chosen: Iterable[Any]) -> "Examples":
        rows = np.flatnonzero(list(chosen)).tolist()
        return Examples([self.sentences[row] for row in rows], [self.tags[row] for row in rows])


def as_sentences(data: Any, tokenizer: Tokenizer, text: Column | None = None) -> list[list[str]]:
    """The tokens of each row, which is a string or a list of them."""
    sentences = []
    for row, sentence in enumerate(as_rows(data, str(text or "tokens") if is_frame(data) else None)):
        if isinstance(sentence, str):
            tokens = tokenizer(sentence)
        else:
            listed = isinstance(sentence, Iterable) and not isinstance(sentence, bytes | Mapping)
            tokens = list(sentence) if listed else sentence
            if not listed or set(map(type, tokens)) != {str}:
                check_rows([tokens], row)
            tokens = [token.lower() for token in tokens] if tokenizer.lowercase else tokens
        if not all(tokens):
            raise ValueError(f"token {tokens.index('')} in row {row} is empty")
        sentences.append(tokens)
    return sentences


def read_examples(data: Any, tags: Any, layout: Layout, tokenizer: Tokenizer) -> Examples:
    """A file, a data frame, or sentences with their tags. Empty sentences are left out."""
    if is_path(data):
        if tags is not None:
            raise TypeError("a path brings its own tags; to pass sentences and tags, put the sentences in a list")
        data, tags = read_conll(data, **layout._asdict())
    elif tags is None:
        if not is_frame(data):
            raise TypeError("the tags are missing: pass sentences and tags, a data frame, or the path of a file")
        tags = as_rows(data, str(layout.column or "tags"))
    examples = Examples(as_sentences(data, tokenizer, layout.text), as_tag_lists(tags))
    if len(examples.sentences) != len(examples.tags):
        raise ValueError(f"there are {len(examples.sentences)} sentences and {len(examples.tags)} lists of tags")
    for row, (tokens, labels) in enumerate(zip(*examples, strict=True)):
        if len(tokens) != len(labels):
            raise ValueError(f"row {row} has {len(tokens)} tokens and {len(labels)} tags")
    if not any(examples.sentences):
        raise ValueError("there are no tagged tokens")
    return examples.take(map(bool, examples.sentences))


def retokenized(text: str, sentence: list[Token], tokenizer: Tokenizer) -> list[Token]:
    """One sentence of `text` as `tokenizer` divides it."""
    tokens, start, end = [], sentence[0].start, sentence[-1].end
    for word in tokenizer(text[start:end]):
        if not (found := re.compile(re.escape(word), re.IGNORECASE).search(text, start, end)):
            raise ValueError(f"the tokenizer's token {word!r} is not in the text, so it has no position")
        tokens.append(Token(found[0], *found.span()))
        start = found.end()
    return tokens
