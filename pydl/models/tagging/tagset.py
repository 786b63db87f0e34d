"""The tags that a network scores, and how they are written for the user."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from pydl._cached import cached_property
from pydl.metrics.labels import Label, distinct
from pydl.metrics.schemes import OUTSIDE, PLAIN, PREFIXES, convert_tags, parse, spell
from pydl.text import Block

MOST_TAGS = 4096
_INNER_SCHEME = "BIOES"
_LONGEST_PIECE = 256


def histories(gold: Block) -> np.ndarray:
    """(tokens, 2): the two states before each token, the nearer one last, plus 1. Before the sentence it is 0."""
    steps = np.arange(len(gold.ids)) - np.repeat(gold.offsets[:-1], np.diff(gold.offsets))
    return np.stack([(np.roll(gold.ids, back) + 1) * (steps >= back) for back in (2, 1)], 1).astype(np.int64)


@dataclass(frozen=True)
class Tagset:
    """Plain tags are their own `states`. Entities are learnt in BIOES whatever their `scheme`, which marks both ends.

    pairs: the different rows of `histories` in the training data.
    """

    scheme: str
    states: list[Any] = field(default_factory=list)
    pairs: list[list[int]] = field(default_factory=list)

    @property
    def has_entities(self) -> bool:
        return self.scheme != PLAIN

    def rewritten(self, sentences: list[list[Any]], scheme: str | None = None) -> list[list[Any]]:
        """Tags of any scheme in the user's, or in `scheme`."""
        if not self.has_entities:
            known = {str(state): state for state in self.states} | {state: state for state in self.states}
            return [[known.get(tag, tag) for tag in tags] for tags in sentences]
        return [convert_tags(tags, scheme or self.scheme) for tags in sentences]

    def grown(self, sentences: list[list[Label]]) -> tuple["Tagset", Block]:
        """A tag set that also covers these tags, in which the old states keep their ids; and the tags as its ids."""
        tags = list(chain.from_iterable(self.rewritten(sentences, _INNER_SCHEME)))
        needed = distinct(tags)
        if self.has_entities:
            kinds = sorted({parse(tag)[1] for tag in needed if tag != OUTSIDE})
            needed = [OUTSIDE, *(spell(prefix, kind) for kind in kinds for prefix in PREFIXES[_INNER_SCHEME])]
        ids = {state: id for id, state in enumerate(dict.fromkeys(self.states + needed))}
        if len(ids) > MOST_TAGS:
            raise ValueError(f"there are {len(ids)} different tags and the limit is {MOST_TAGS}; is the column right?")
        gold = Block(np.array([ids[tag] for tag in tags], np.int64), np.cumsum([0, *map(len, sentences)]))
        seen = np.stack(np.divmod(np.unique(histories(gold) @ (MOST_TAGS + 1, 1)), MOST_TAGS + 1), 1)
        pairs = dict.fromkeys(map(tuple, self.pairs + seen.tolist()))
        return replace(self, states=list(ids), pairs=list(map(list, pairs))), gold

    def pieces(self, gold: Block) -> Block:
        """With long sentences cut between entities, so that a file without empty lines still gives many steps."""
        cuts = []
        for sentence in np.flatnonzero(np.diff(gold.offsets) > _LONGEST_PIECE):
            start, end = gold.offsets[sentence : sentence + 2]
            places = start + 1 + np.flatnonzero(self.allowed[gold.ids[start : end - 1], -1])
            cuts.append(places[np.diff((places - start) // _LONGEST_PIECE, prepend=0) > 0])
        return Block(gold.ids, np.sort(np.concatenate([gold.offsets, *cuts])))

    def write(self, path: Sequence[int]) -> list[Any]:
        """The user's tags for the states of one sentence."""
        tags = [self.states[state] for state in path]
        return convert_tags(tags, self.scheme) if self.has_entities else tags

    @cached_property
    def _parts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Whether each state can come first, and last; and whether one can start an entity as another ends its like."""
        prefixes, kinds = map(np.array, zip(*map(parse, self.states), strict=True))
        opens, closes = np.isin(prefixes, list("OBS")), np.isin(prefixes, list("OES"))
        inside = prefixes != OUTSIDE
        return opens, closes, (kinds[:, None] == kinds) & inside[:, None] & inside

    @cached_property
    def allowed(self) -> np.ndarray:
        """(states + 1, states + 1): whether a column may follow a row. The last of both is the sentence's edge."""
        allowed = np.ones((len(self.states) + 1,) * 2, bool)
        if self.has_entities:
            opens, closes, alike = self._parts
            fresh = closes[:, None] & opens & ~(alike & (self.scheme == "IO"))
            allowed[:-1, :-1] = fresh | (~closes[:, None] & ~opens & alike)
            allowed[-1, :-1], allowed[:-1, -1] = opens, closes
        return allowed

    @cached_property
    def spellings(self) -> tuple[np.ndarray, list[Any], np.ndarray]:
        """States, the one tag that each is written as, and `allowed` among them.

        IOB1 writes the start of an entity as B only after one of its own type. Those states are listed twice here.
        """
        states = np.arange(len(self.states))
        if not self.has_entities:
            return states, self.states, self.allowed
        prefixes = dict(zip(OUTSIDE + PREFIXES[_INNER_SCHEME], OUTSIDE + PREFIXES[self.scheme], strict=True))
        tags = [spell(prefixes[prefix], kind) for prefix, kind in map(parse, self.states)]
        if self.scheme != "IOB1":
            return states, tags, self.allowed
        opens, _, alike = self._parts
        twins = np.flatnonzero(opens & alike.diagonal())
        both = np.concatenate([states, twins])
        allowed = self.allowed[np.ix_([*both, -1], [*both, -1])]
        touching = np.pad((alike & opens)[np.ix_(both, both)], ((0, 1), (0, 0)))
        allowed[:, :-1] &= touching == (np.arange(len(both)) >= len(states))
        return both, tags + [spell("B", parse(self.states[twin])[1]) for twin in twins], allowed

    @cached_property
    def classes(self) -> list[Label]:
        return distinct(self.spellings[1])

    def state(self) -> dict[str, Any]:
        return {"scheme": self.scheme, "states": self.states, "pairs": self.pairs}
