"""Probability distributions to sample from and to score values by."""

from pydl.distributions.bernoulli import Bernoulli
from pydl.distributions.categorical import Categorical, Multinomial, OneHotCategorical
from pydl.distributions.distribution import Distribution, Independent
from pydl.distributions.kl import kl_divergence
from pydl.distributions.normal import Normal
from pydl.distributions.uniform import Uniform

__all__ = [
    "Bernoulli", "Categorical", "Distribution", "Independent", "Multinomial", "Normal", "OneHotCategorical", "Uniform",
    "kl_divergence",
]  # fmt: skip
