"""Beam search over a batch of inputs, for any model that gives the probabilities of the next word."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from pydl import Tensor
from pydl.models.checks import check_integer, check_number

# A step's time and memory grow with the square of the beam, and lengths to a greater power could overflow.
_WIDEST, _PENALTY_BELOW = 1000, 10


class Frontier(NamedTuple):
    """The R unfinished hypotheses, ordered by input. At the first step there is one for each input."""

    inputs: np.ndarray  # (R,): whose hypothesis each is
    parents: np.ndarray  # (R,): the row that it extends, of the step before; at first, its input
    words: np.ndarray  # (R,): its last word; at first, the end of a sentence


class Stepper(Protocol):
    """A model in the middle of a search. It keeps the states of the last frontier."""

    def __call__(self, frontier: Frontier) -> Tensor:
        """(R, words): the probabilities of the next word."""


class Hypothesis(NamedTuple):
    """The ids of an output, without its end, and the natural logarithm of its probability over length ** penalty."""

    words: list[int]
    score: float


def check_search(beam: int, n: int, length_penalty: float) -> None:
    """Raise for options that `beam_search` does not take."""
    check_integer("beam", beam, optional=False)
    check_integer("n", n, optional=False)
    check_number("length_penalty", -1 if length_penalty is None else length_penalty, below=_PENALTY_BELOW)
    if beam > _WIDEST:
        raise ValueError(f"beam and n must be at most {_WIDEST}, got {beam}")
    if n > beam:
        raise ValueError(f"a beam of {beam} cannot find n={n} outputs; widen it")


def _likeliest(models: Sequence[Stepper], frontier: Frontier, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The logarithms of the `count` largest mean probabilities of each row, and their words."""
    total = models[0](frontier)
    for model in models[1:]:
        total = total + model(frontier).to(total.device)
    values, words = total.topk(min(count, total.shape[1]))
    with np.errstate(divide="ignore"):
        return np.log(values.numpy(force=True) / len(models), dtype=np.float64), words.numpy(force=True)


def _spell(trail: list[Frontier], step: int, row: int) -> list[int]:
    words = []
    for frontier in trail[step:0:-1]:
        words.append(int(frontier.words[row]))
        row = frontier.parents[row]
    return words[::-1]


def beam_search(
    models: Sequence[Stepper], limits: np.ndarray, end: int, beam: int, *, n: int = 1, length_penalty: float = 1.0
) -> list[list[Hypothesis]]:
    """The `n` best outputs for each input, best first; fewer if there are no more. Several models are an ensemble.

    Each step keeps an input's likeliest extensions. One that ends keeps its place in the beam, so the search is over
    when `beam` outputs have ended, and a beam of 1 is greedy. No input affects another.

    limits: (B,), the most words of each output, at least 1. A hypothesis of that length ends there.
    length_penalty: outputs are ranked by their log probability over this power of their length, the end included.
    """
    check_search(beam, n, length_penalty)
    count = len(limits)
    frontier = Frontier(np.arange(count), np.arange(count), np.full(count, end))
    totals, room = np.zeros(count), np.full(count, beam)
    trail: list[Frontier] = []
    ended: list[list[tuple[float, int, int, int]]] = [[] for _ in range(count)]
    # A total only falls, so below this floor it cannot reach the n best at any length.
    floors = np.full(count, -np.inf)
    while len(totals):
        trail.append(frontier)
        length = len(trail)
        scores, words = _likeliest(models, frontier, int(room[frontier.inputs].max()))
        scores += totals[:, None]
        inputs, parents, columns = _best_extensions(frontier.inputs, scores, room)
        totals, words = scores[parents, columns], words[parents, columns]

        going = (words != end) & (limits[inputs] > length)
        for i in np.flatnonzero(~going).tolist():
            owner = inputs[i]
            found = ended[owner]
            found.append((totals[i] / length**length_penalty, length - 1, parents[i], words[i]))
            found.sort(key=lambda item: -item[0])
            room[owner] -= 1
            if len(found) >= n:
                floors[owner] = found[n - 1][0] * float(limits[owner]) ** length_penalty
        hopeful = np.zeros(count, bool)
        hopeful[inputs[going & (totals > floors[inputs])]] = True
        going &= hopeful[inputs]
        frontier, totals = Frontier(inputs[going], parents[going], words[going]), totals[going]
    return [
        [
            Hypothesis(_spell(trail, step, row) + [int(word)] * int(word != end), float(score))
            for score, step, row, word in found[:n]
        ]
        for found in ended
    ]


def group_rows(inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For a frontier's `inputs`: the first row of each input, and each row's group and its rank in that."""
    new = np.ones(len(inputs), bool)
    np.not_equal(inputs[1:], inputs[:-1], out=new[1:])
    firsts, groups = new.nonzero()[0], new.cumsum() - 1
    return firsts, groups, np.arange(len(inputs)) - firsts[groups]


def _best_extensions(
    inputs: np.ndarray, scores: np.ndarray, room: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The inputs, rows and columns of the `room` largest possible `scores` (R, C) of each input."""
    firsts, groups, ranks = group_rows(inputs)
    owners, width = inputs[firsts], scores.shape[1]
    costs = np.full((len(firsts), ranks.max() + 1, width), np.inf)
    costs[groups, ranks] = -scores
    costs = costs.reshape(len(firsts), -1)
    order = costs.argsort(1, kind="stable")[:, : room[owners].max()]
    possible = costs[np.arange(len(firsts))[:, None], order] < np.inf
    chosen, places = (possible & (np.arange(order.shape[1]) < room[owners, None])).nonzero()
    rows, columns = np.divmod(order[chosen, places], width)
    return owners[chosen], firsts[chosen] + rows, columns
