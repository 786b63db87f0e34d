"""The score of language models."""

import math
from typing import Any

import numpy as np


def perplexity(log_probabilities: Any, tokens: int | None = None, *, base: float = math.e) -> float:
    """One over the geometric mean of the tokens' probabilities, from their logarithms to `base`.

    For logarithms of whole sentences, `tokens` says how many tokens those have in all.
    """
    logarithms = np.asarray(log_probabilities, np.float64)
    count = logarithms.size if tokens is None else tokens
    if logarithms.size == 0 or count < 1:
        raise ValueError("perplexity needs at least one token")
    if not base > 1:
        raise ValueError(f"base must be above 1, got {base!r}")
    mean = logarithms.sum() / count
    # Rounding can leave a certain token a hair above zero.
    if mean > 1e-4:
        raise ValueError(f"perplexity takes logarithms of probabilities, but their mean is positive ({mean:.3g})")
    with np.errstate(over="ignore"):
        return float(np.power(base, -mean))
