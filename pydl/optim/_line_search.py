"""A line search for the strong Wolfe conditions: algorithms 3.5 and 3.6 of Nocedal and Wright, 2nd edition."""

import math
from collections.abc import Callable
from typing import NamedTuple

from pydl._C import Tensor

_DECREASE = 1e-4
_CURVATURE = 0.9


class Trial(NamedTuple):
    """The function at distance `t` along the search direction."""

    t: float
    loss: float
    slope: float
    grad: Tensor


def _cubic_minimum(a: Trial, b: Trial, lower: float, upper: float) -> float:
    """Where the cubic through both trials' values and slopes is least, within the bounds; their middle if nowhere."""
    a, b = (a, b) if a.t < b.t else (b, a)
    mixed = a.slope + b.slope - 3 * (b.loss - a.loss) / (b.t - a.t)
    discriminant = mixed * mixed - a.slope * b.slope
    if 0 <= discriminant < math.inf:
        root = math.sqrt(discriminant)
        if denominator := b.slope - a.slope + 2 * root:
            return min(max(b.t - (b.t - a.t) * (b.slope + root - mixed) / denominator, lower), upper)
    return (lower + upper) / 2


def strong_wolfe(evaluate: Callable[[float], Trial], start: Trial, t: float, budget: int, resolution: float) -> Trial:
    """Search from the guess `t` with at most `budget` further evaluations, down to intervals of width `resolution`.

    Gives a trial that meets both conditions, or else the best one seen, which may be `start`.
    """

    def too_high(trial: Trial, best: Trial) -> bool:
        # Negated, so that a NaN loss counts as too high.
        decreases = trial.loss <= start.loss + _DECREASE * trial.t * start.slope
        return not (decreases and (best is start or trial.loss < best.loss))

    def flat(trial: Trial) -> bool:
        return abs(trial.slope) <= -_CURVATURE * start.slope

    # Lengthen the step until a minimum lies between `best` and `other`.
    best, other = start, evaluate(t)
    while not too_high(other, best):
        if flat(other) or budget <= 0:
            return other
        if other.slope >= 0:
            best, other = other, best
            break
        t = _cubic_minimum(best, other, other.t + 0.01 * (other.t - best.t), 10 * other.t)
        best, other = other, evaluate(t)
        budget -= 1

    # Narrow the interval. A second guess in a row near its ends is pushed inwards, so that it keeps shrinking.
    crowded = False
    for _ in range(budget):
        lower, upper = sorted((best.t, other.t))
        if upper - lower <= resolution:
            break
        t = _cubic_minimum(best, other, lower, upper)
        margin = 0.1 * (upper - lower)
        inner = min(max(t, lower + margin), upper - margin)
        if inner != t and (crowded or t in (lower, upper)):
            t = inner
        crowded = inner != t
        trial = evaluate(t)
        if too_high(trial, best):
            other = trial
        elif flat(trial):
            return trial
        else:
            best, other = trial, best if trial.slope * (other.t - best.t) >= 0 else other
    return best
