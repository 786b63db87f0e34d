"""What is known about a word from its spelling, and about a token from the user's function."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

FeatureFunction: TypeAlias = Callable[[list[str], int], Any]

# Treebanks and raw text write these differently.
_ESCAPES = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}", "``": '"', "''": '"'}
_ALIKE = str.maketrans("123456789\u2018\u2019\u201c\u201d", "000000000''\"\"")
_REPEATS = re.compile(r"(.)\1+", re.DOTALL)
_AFFIX_LENGTHS = (1, 2, 3, 4)


class _Shapes(dict[int, str]):
    def __missing__(self, code: int) -> str:
        sign = chr(code)
        self[code] = shape = "X" if sign.isupper() else "x" if sign.isalpha() else "0" if sign.isdigit() else sign
        return shape


_SHAPES = _Shapes()


def normal(word: str) -> str:
    """With 0 for every digit, and one spelling of quotes and brackets."""
    return word if word.isalpha() else _ESCAPES.get(word, word).translate(_ALIKE)


def shape(word: str) -> str:
    """The runs of capitals, other letters and digits: "Xx-0" for "Boeing-747"."""
    if word.isalpha() and (word.islower() or word[1:].islower()):
        return "Xx" if word[0].isupper() else "x"
    return _REPEATS.sub(r"\1", word.translate(_SHAPES))


def feature_offsets(window: int) -> list[int]:
    """For each of a word's `word_features`, how far the word is from the token that it describes."""
    reach = window // 2
    return [*range(-reach, reach + 1)] * 2 + [-1, 1] * (reach > 0) + [0] * (2 + 2 * len(_AFFIX_LENGTHS))


def word_features(word: str, window: int) -> list[str]:
    """The names of the features that a normal word gives to itself and its neighbours. "" is the sentence's edge."""
    lower, pattern, reach = word.lower(), shape(word), window // 2
    return [
        *[f"word[{offset}]={lower}" for offset in range(-reach, reach + 1)],
        *[f"shape[{offset}]={pattern}" for offset in range(-reach, reach + 1)],
        *[f"suffix3[{offset}]={lower[-3:]}" for offset in (-1, 1) if reach],
        f"cased={word}",
        f"digits={word.count('0')}",
        *[f"prefix{length}={word[:length]}" for length in _AFFIX_LENGTHS],
        *[f"suffix{length}={lower[-length:]}" for length in _AFFIX_LENGTHS],
    ]


def user_features(function: FeatureFunction, tokens: list[str], position: int) -> Iterator[tuple[str, float]]:
    """The names and values of what `function` says about a token: a list of names, or a dict of names and values."""
    result = function(tokens, position)
    if isinstance(result, str | bytes) or not isinstance(result, Iterable):
        raise TypeError(f"features must return a list of strings or a dict, but returned {result!r:.80}")
    for name, value in result.items() if isinstance(result, Mapping) else ((name, True) for name in result):
        if not isinstance(name, str) or not isinstance(value, str | Real | np.bool_ | None):
            raise TypeError(
                f"a feature's name is a string, and its value a string or a number; got {name!r}: {value!r}"
            )
        if isinstance(value, str):
            yield f"user:{name}={value}", 1.0
        elif value:
            if not math.isfinite(value):
                raise ValueError(f"the feature {name!r} of the token {tokens[position]!r} is {value}")
            yield f"user:{name}", float(value)
