"""Kullback-Leibler divergences in closed form."""

import math

import pydl
from pydl._C import Tensor
from pydl.distributions.bernoulli import Bernoulli
from pydl.distributions.categorical import Categorical, OneHotCategorical
from pydl.distributions.distribution import Distribution, Independent
from pydl.distributions.normal import Normal
from pydl.distributions.uniform import Uniform
from pydl.nn.functional import logsigmoid


def _terms(p: Tensor, q: Tensor, log_ratio: Tensor) -> Tensor:
    """p log(p / q), which is 0 where p is and else infinite where q is 0."""
    terms = p * pydl.where((p == 0) | (q == 0), 0, log_ratio)
    return pydl.where((q == 0) & (p != 0), math.inf, terms)


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """KL(p ‖ q) of two distributions of one kind, for each of the batch."""
    if isinstance(p, Normal) and isinstance(q, Normal):
        ratio = p.scale / q.scale
        return (ratio.square() + ((p.loc - q.loc) / q.scale).square() - 1) / 2 - ratio.log()
    if isinstance(p, Categorical | OneHotCategorical) and isinstance(q, type(p)):
        return _terms(p.probs, q.probs, p.logits - q.logits).sum(-1)
    if isinstance(p, Bernoulli) and isinstance(q, Bernoulli):
        ones = _terms(p.probs, q.probs, logsigmoid(p.logits) - logsigmoid(q.logits))
        return ones + _terms(1 - p.probs, 1 - q.probs, logsigmoid(-p.logits) - logsigmoid(-q.logits))
    if isinstance(p, Uniform) and isinstance(q, Uniform):
        return pydl.where((q.low > p.low) | (q.high < p.high), math.inf, q.entropy() - p.entropy())
    if isinstance(p, Independent) and isinstance(q, Independent) and len(p.event_shape) == len(q.event_shape):
        return p._summed(kl_divergence(p.base_dist, q.base_dist))
    raise NotImplementedError(f"kl_divergence: there is no formula for {p!r} and {q!r}")
