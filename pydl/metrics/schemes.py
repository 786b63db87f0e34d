"""Entity tags such as B-PER: from tags to spans, and back in any scheme."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

OUTSIDE = "O"
PLAIN = "plain"
# The prefixes of an entity's first, inner and last tokens, and of an only one.
PREFIXES = {"IO": "IIII", "IOB1": "IIII", "IOB2": "BIIB", "BIOES": "BIES", "BILOU": "BILU"}
_ENTITY_TAG = re.compile(r"([BIESLU])(?:-(.+))?", re.DOTALL)


class Span(NamedTuple):
    """The entity `tokens[start:end]`."""

    type: str
    start: int
    end: int


@lru_cache(maxsize=1 << 12)
def parse(tag: Any) -> tuple[str, str]:
    """The prefix and the type of an entity tag."""
    if tag == OUTSIDE:
        return OUTSIDE, ""
    if not (isinstance(tag, str) and (match := _ENTITY_TAG.fullmatch(tag))):
        raise ValueError(f"{tag!r} is no entity tag such as O, B-PER or I-PER")
    return match[1], match[2] or ""


def spell(prefix: str, kind: str) -> str:
    """The reverse of `parse`."""
    return f"{prefix}-{kind}" if kind else prefix


def entity_spans(tags: Iterable[str]) -> list[Span]:
    """The entities of one sentence in any scheme. As in conlleval, a tag that continues nothing starts an entity."""
    spans: list[Span] = []
    unfinished = None
    for position, (prefix, kind) in enumerate(map(parse, tags)):
        if kind == unfinished and prefix in "IEL":
            spans[-1] = Span(kind, spans[-1].start, position + 1)
        elif prefix != OUTSIDE:
            spans.append(Span(kind, position, position + 1))
        unfinished = kind if prefix in "BI" else None
    return spans


def convert_tags(tags: Sequence[str], scheme: str) -> list[str]:
    """The entity tags of one sentence in the scheme "IO", "IOB1", "IOB2", "BIOES" or "BILOU"."""
    if scheme not in PREFIXES:
        raise ValueError(f"scheme must be one of {', '.join(map(repr, PREFIXES))}; got {scheme!r}")
    first, inner, last, only = tuple(PREFIXES[scheme])
    result, previous = [OUTSIDE] * len(tags), None
    for kind, start, end in entity_spans(tags):
        prefixes = only if end - start == 1 else first + inner * (end - start - 2) + last
        result[start:end] = [spell(prefix, kind) for prefix in prefixes]
        if scheme == "IOB1" and previous == (kind, start):
            result[start] = spell("B", kind)
        previous = kind, end
    return result


def marks_entities(tags: Collection[Any]) -> bool:
    """Whether any of these different tags is unmistakably an entity's. Single letters can be parts of speech."""
    texts = {tag for tag in tags if isinstance(tag, str)}
    clear = ("B-", "I-", "S-", "U-") if OUTSIDE in texts else ("B-", "I-")
    return any(tag.startswith(clear) for tag in texts) or {"B", "I"} <= texts <= set("BIOESLU")


def find_scheme(sentences: Sequence[Sequence[Any]]) -> str:
    """The scheme that the tags of these sentences follow, or "plain". A few ill-formed entities do not change it."""
    different = dict.fromkeys(chain.from_iterable(sentences))
    if not marks_entities(different):
        starts = {tag[:2].upper().replace("_", "-"): tag for tag in different if isinstance(tag, str)}
        if "B-" in starts and "I-" in starts:
            raise ValueError(f"tags such as {starts['B-']!r} look like those of entities, which are spelt as in B-PER")
        return PLAIN
    prefixes = {parse(tag)[0] for tag in different}
    if prefixes & set("LU"):
        return "BILOU"
    if prefixes & set("ES"):
        if not prefixes & set("BS"):
            raise ValueError("the tags mark only the ends of entities, which is not IOB1, IOB2, BIOES or BILOU")
        return "BIOES"
    if "B" not in prefixes:
        return "IO"
    # The two differ only where an entity does not touch one of its own type.
    openings = Counter(
        tags[start][0]
        for tags in sentences
        for _, start, _ in entity_spans(tags)
        if start == 0 or tags[start - 1] == OUTSIDE or tags[start - 1][1:] != tags[start][1:]
    )
    return "IOB2" if openings["B"] >= openings["I"] else "IOB1"
