"""`Tokenizer`, and the packed form in which text goes to C++ (see csrc/text/tokens.h)."""

import functools
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydl import _C

SENTENCE_END = b"\xff"
_VERBATIM = b"\xfe"
_LETTER, _SPACE, _SINGLE, _MARK = range(4)
_PAGE_SIZE = 256
_SKIN_TONES = range(0x1F3FB, 0x1F400)
_ZERO_WIDTH_SPACE = "\u200b"

# What a model file holds in place of a user's function.
SAVED_FUNCTION = "function"


@dataclass(frozen=True, kw_only=True)
class Tokenizer:
    """Cuts text into tokens. With the defaults it is `str.split`.

    lowercase: applies `str.lower`, also to sentences that are already lists of tokens.
    punctuation: "keep" leaves punctuation marks and symbols in their words, "split" makes each a token, and "drop"
        treats them as spaces. The underscore counts as a letter.
    split_ideographs: makes each Chinese or Japanese character a token, since those scripts have no spaces.
    unit: "word", or "char" to make every character a token, spaces included.
    """

    lowercase: bool = False
    punctuation: str = "keep"
    split_ideographs: bool = False
    unit: str = "word"

    def __post_init__(self) -> None:
        for name, choices in (
            ("lowercase", (False, True)),
            ("punctuation", ("keep", "split", "drop")),
            ("split_ideographs", (False, True)),
            ("unit", ("word", "char")),
        ):
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {getattr(self, name)!r}")

    def __call__(self, text: str) -> list[str]:
        """The tokens of one text."""
        return self._alphabet().split(self._pack(text))

    def join(self, tokens: Iterable[str]) -> str:
        """Tokens as text again."""
        return ("" if self.unit == "char" else " ").join(tokens)

    def _alphabet(self) -> _C._Alphabet:
        return _alphabet(self)

    def _kind(self, character: str) -> int:
        category = unicodedata.category(character)
        symbol = category[0] in "PS" and character != "_"
        if self.unit == "char":
            return _SPACE if symbol and self.punctuation == "drop" else _SINGLE
        if character.isspace():
            return _SPACE
        if self.split_ideographs and category == "Lo" and unicodedata.east_asian_width(character) in ("W", "H"):
            return _LETTER if "HANGUL" in unicodedata.name(character, "") else _SINGLE
        if self.punctuation == "keep":
            return _LETTER
        if character == _ZERO_WIDTH_SPACE:
            return _SPACE
        if category[0] == "M" or category == "Cf" or ord(character) in _SKIN_TONES:
            return _MARK
        return _LETTER if not symbol else _SINGLE if self.punctuation == "split" else _SPACE

    def _encoded(self, strings: Iterable[str]) -> Iterable[bytes]:
        return map(str.encode, map(str.lower, strings) if self.lowercase else strings)

    def _pack(self, sentence: Any) -> bytes:
        """A string or a list of tokens, without the sentence's end. Anything else is a TypeError."""
        if isinstance(sentence, str):
            return b"".join(self._encoded([sentence]))
        if isinstance(sentence, bytes | Mapping):
            raise TypeError
        return _VERBATIM + _VERBATIM.join(self._encoded(sentence))

    def _packer(self) -> Callable[[str], bytes]:
        """The quickest function that packs a string, without the sentence's end."""
        return (lambda text: text.lower().encode()) if self.lowercase else str.encode

    def _pack_many(self, sentences: Sequence[Any]) -> bytes:
        try:
            packed = list(self._encoded(sentences))
        except TypeError:
            packed = list(map(self._pack, sentences))
        return SENTENCE_END.join([*packed, b""])


@dataclass(frozen=True, kw_only=True)
class FunctionTokenizer(Tokenizer):
    """A user's function from a string to its tokens."""

    function: Callable[[str], Iterable[str]]

    def __call__(self, text: str) -> list[str]:
        result = self.function(text)
        tokens = list(result) if isinstance(result, Iterable) else None
        if tokens is None or isinstance(result, str) or not all(isinstance(token, str) for token in tokens):
            raise TypeError(f"tokenizer must return a list of strings, but returned {result!r:.80}")
        return tokens

    def _alphabet(self) -> _C._Alphabet:
        return _alphabet(_WHITE_SPACE)

    def _packer(self) -> Callable[[str], bytes]:
        return lambda text: self._pack(self(text))

    def _pack_many(self, sentences: Sequence[Any]) -> bytes:
        return super()._pack_many([self(text) if isinstance(text, str) else text for text in sentences])


_WHITE_SPACE = Tokenizer()


@functools.cache
def _alphabet(tokenizer: Tokenizer) -> _C._Alphabet:
    return _C._Alphabet(lambda first: bytes(tokenizer._kind(chr(first + i)) for i in range(_PAGE_SIZE)))


def as_tokenizer(option: Any, default: Tokenizer = _WHITE_SPACE) -> Tokenizer:
    """The value of a `tokenizer=` argument: None, a Tokenizer, a dict of its options, or a function."""
    if option is None:
        return default
    if isinstance(option, Tokenizer):
        return option
    if isinstance(option, Mapping):
        return Tokenizer(**option)
    if callable(option):
        return FunctionTokenizer(function=option)
    if option == SAVED_FUNCTION:
        raise ValueError(
            "its tokenizer was a function of your own, and files hold no code; pass tokenizer=that_function"
        )
    raise TypeError(
        f"tokenizer must be a pydl.text.Tokenizer or a function from a string to its tokens, got {option!r}"
    )


def saved_tokenizer(option: Any) -> Any:
    """A `tokenizer=` argument as a file holds it. `as_tokenizer` reverses this, unless it was a function."""
    if option is None:
        return None
    tokenizer = as_tokenizer(option)
    return SAVED_FUNCTION if isinstance(tokenizer, FunctionTokenizer) else dict(vars(tokenizer))
