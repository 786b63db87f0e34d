"""Raw English text into sentences and tokens, as treebanks divide it, with the position of each token."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

_TITLES = "mr mrs ms messrs dr prof sen rep gov gen col capt lt sgt rev hon st mt ft vs v e.g i.e cf approx"
_ABBREVIATIONS = (
    f"{_TITLES} inc corp co ltd bros jr sr etc ave blvd rd dept univ ph.d jan feb apr aug sep sept oct nov dec "
    "calif fla tel ext fig vol pp lbs oz"
)
# After an abbreviation, only a word that is hardly ever part of a name shows that a sentence has ended.
_OPENERS = "The A An This That These Those It He She They We You I But And However In There If When What My Our His Her"
_NEVER_LAST = frozenset(f"{title}." for title in _TITLES.split())
_FIRST_WORDS = frozenset(_OPENERS.split())

_MARKS = "".join(chr(code) for code in range(0x300, 0x2100) if unicodedata.category(chr(code))[0] == "M")
_LETTER = rf"(?:[^\W_]|[{_MARKS}\u00ad\u200c])"
_SPACE = r"\s\u200b\ufeff"
_QUOTE = "['\u2019]"
# Every repeat that can fail afterwards is bounded, so the time stays linear on any text.
_TOKEN = re.compile(
    rf"""
      (?P<whole>
          (?i:https?://|ftp://|www\.|mailto:)[^{_SPACE}<>"]*[^{_SPACE}<>"'.,;:!?)\]\u2019\u201d]
        | \w[\w.+-]{{0,63}}@\w[\w-]*(?:\.\w[\w-]*)*
        | \w[\w.-]{{0,63}}\.(?i:com|org|net|edu|gov|doc|pdf|xls|txt|html?|jpg)\b
        | (?:[^\W\d_]\.){{2,8}}(?!\w) | [A-Z](?:\.[A-Z]){{1,7}}\b
        | (?i:{"|".join(map(re.escape, _ABBREVIATIONS.split()))})\.(?!\.\.)
        | No\.(?=\s?\d) | [A-HJ-Z]\.(?=\s+[A-Z])
        | \d{{1,4}}(?:-\d{{2,4}}){{2}}\b | \d{{3}}-\d{{4}}\b
        | (?:\d++(?:[.,:/]\d++)++|(?<![\w.])\.\d++)(?!-?[^\W\d_])
        | (?i:{_QUOTE}(?:s|re|ve|ll|d|m|em|\d\ds?)\b|[bw]/[co]\b|w/(?!\w))
        | [:;=]-?[()DPp](?!\w) | [#@][^\W\d]\w*
      )
    | (?P<word>{_LETTER}+(?:(?:[-&_]|{_QUOTE}|(?<=\d)[.,:/](?=\d)){_LETTER}+)*)
    | [.!?]+ | `` | '' | (?P<repeated>[-*=_+~<>\#$/])(?P=repeated)*
    | \S(?:[\ufe0f\U0001f3fb-\U0001f3ff]|\u200d\S)*
    """,
    re.VERBOSE,
)
_CLITIC = re.compile(rf"(?i)(?<=\w)(?:n{_QUOTE}t|{_QUOTE}(?:s|re|ve|ll|d|m))(?={_QUOTE}|$)")
_FUSED = re.compile(
    r"(?i)(?:(can)not|(gon|wan)na|(got|out)ta|(do|does|did|is|was|are|were|ca|would|could|should|have|has)nt"
    r"|(i)(?:m|ve)|(that|what)s|(you|they)re)$"
    r"|([\d.,:]+)(?:[ap]m|k|mm|cm|km|kg|lbs?|mph|hrs?|mins?|ft)$"
)
_BOUND_PREFIX = re.compile(r"(?i)(?:e|re|co|de|ex|un|non|pre|post|anti|mid|semi|sub|multi|inter|counter|pro|mis|over)")
_ENDING = re.compile(r"[.!?\u3002\uff01\uff1f\u2026]+")
_PARAGRAPH_BREAK = re.compile(r"\n[^\S\n]*\n|[\f\u2029]")
_CHUNK = re.compile(f"[^{_SPACE}]+")
_CLOSERS = frozenset(["''", *"\"')]}\u2019\u201d\u00bb"])
_HYPHENATED = re.compile(r"[^\W\d_]+(?:-[^\W\d_]+)+")
_LONGEST_WHOLE = 40
_MOST_PIECES = 7
_SLIPS = 10


class Token(NamedTuple):
    """`text` is the original's characters from `start` up to `end`."""

    text: str
    start: int
    end: int


@dataclass(frozen=True, kw_only=True)
class Splitter:
    """`splitter(text)` gives a list of tokens for each sentence.

    hyphens: makes tokens of the hyphens in words, as Universal Dependencies does; the Penn Treebank does not.
    whole: tokens that stay in one piece whatever the rules say, in lower case.
    """

    hyphens: bool = False
    whole: frozenset[str] = frozenset()

    @classmethod
    def imitating(cls, counts: Mapping[str, int]) -> "Splitter":
        """The splitter that follows a treebank, given how often each of its tokens occurs."""
        lowered: Counter[str] = Counter()
        for word, count in counts.items():
            lowered[word.lower()] += count
        joined = sum(count for word, count in lowered.items() if "-" in word and _HYPHENATED.fullmatch(word))
        # Dashes are written as hyphens too, so those must be clearly in the majority.
        rules = cls(hyphens=lowered["-"] > 2 * joined)
        mixed = (word for word in lowered if not word.isalpha() and any(map(str.isalpha, word)))
        whole = set()
        for word in (word for word in mixed if len(word) <= _LONGEST_WHOLE):
            # An exception that is far rarer than its pieces is a slip of the treebank's, as "it's" beside "it" "'s".
            pieces = [lowered[token.text] for token in rules.tokens(word)]
            if len(pieces) > 1 and lowered[word] > (pieces[0] if word.endswith(".") else min(pieces) / _SLIPS):
                whole.add(word)
        return cls(hyphens=rules.hyphens, whole=frozenset(whole))

    def _cuts(self, word: str) -> Iterator[int]:
        if fused := _FUSED.match(word):
            yield fused.end(fused.lastindex or 0)
            return
        if self.hyphens:
            for part in re.finditer("([^-]+)(-|$)", word):
                if part[2] and not _BOUND_PREFIX.fullmatch(part[1]):
                    yield from part.span(2)
        yield from (clitic.start() for clitic in _CLITIC.finditer(word))

    def _by_rules(self, text: str, start: int, end: int) -> Iterator[int]:
        """Where each token of a stretch without spaces starts. A rule may look at what follows the stretch."""
        while start < end and (match := _TOKEN.match(text, start)):
            yield start
            if match["word"]:
                yield from sorted({start + cut for cut in self._cuts(match[0])})
            start = match.end()

    def tokens(self, text: str) -> list[Token]:
        """The tokens of a text, regardless of sentences."""
        tokens = []
        for chunk in _CHUNK.finditer(text):
            edges = [*self._by_rules(text, *chunk.span()), chunk.end()]
            first = 0
            while first < len(edges) - 1:
                longer = range(min(first + _MOST_PIECES, len(edges) - 1), first + 1, -1)
                last = next((at for at in longer if text[edges[first] : edges[at]].lower() in self.whole), first + 1)
                tokens.append(Token(text[edges[first] : edges[last]], edges[first], edges[last]))
                first = last
        return tokens

    def __call__(self, text: str) -> list[list[Token]]:
        if not isinstance(text, str):
            raise TypeError(f"the text must be one string, got {type(text).__name__}")
        tokens = self.tokens(text)
        sentences = [tokens[:1]] if tokens else []
        stop = ""
        for before, token in pairwise(tokens):
            if before.text not in _CLOSERS:
                stop = before.text
            if _PARAGRAPH_BREAK.search(text, before.end, token.start) or _ends_sentence(stop, before, token):
                sentences.append([])
                stop = ""
            sentences[-1].append(token)
        return sentences


def _ends_sentence(stop: str, before: Token, token: Token) -> bool:
    """Whether one ends between two tokens. `stop` is the last token so far that closes no quotation or bracket."""
    if token.text in (")", "]", "\u201d", "''", ",", ";") or _ENDING.fullmatch(token.text):
        return False
    if before.end == token.start and (stop.isascii() or token.text in _CLOSERS):
        return False
    if _ENDING.fullmatch(stop):
        trails_on = stop != before.text or stop.startswith(("..", "\u2026"))
        return not (trails_on and token.text[0].islower())
    is_initial = len(stop) == len("J.")
    return stop.endswith(".") and not is_initial and stop.lower() not in _NEVER_LAST and token.text in _FIRST_WORDS
