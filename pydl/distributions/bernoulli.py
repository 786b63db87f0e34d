"""The distribution of a coin's toss."""

import pydl
from pydl._C import Tensor
from pydl._cached import cached_property
from pydl.distributions.distribution import Distribution, Shape, broadcast_all, clamp_probs
from pydl.nn.functional import binary_cross_entropy_with_logits


class Bernoulli(Distribution):
    """1 with the probability `probs`, or sigmoid(`logits`), and otherwise 0."""

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._require_one(probs, logits)
        (given,) = broadcast_all(*(value for value in (probs, logits) if value is not None))
        super().__init__(given.shape, (), validate_args)
        if logits is None:
            self._require("probs", given, "between 0 and 1", lambda p: (p >= 0) & (p <= 1))
            self.probs = given
        else:
            self._require_numbers("logits", given)
            self.logits = given

    # The one that was not given must have its history even if it is first needed under `no_grad`.
    @cached_property
    @pydl.enable_grad()
    def probs(self) -> Tensor:
        return self.logits.sigmoid()

    @cached_property
    @pydl.enable_grad()
    def logits(self) -> Tensor:
        return clamp_probs(self.probs).logit()

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self.probs.detach().expand(self._extended_shape(sample_shape)).bernoulli()

    def log_prob(self, value: Tensor) -> Tensor:
        self._require("value", value, "0 or 1", lambda x: (x == 0) | (x == 1))
        logits, value = broadcast_all(self.logits, value)
        return -binary_cross_entropy_with_logits(logits, value, reduction="none")

    def entropy(self) -> Tensor:
        return binary_cross_entropy_with_logits(self.logits, self.probs, reduction="none")
