"""The uniform distribution."""

import pydl
from pydl._C import Tensor
from pydl.distributions.distribution import Distribution, Shape, broadcast_all


class Uniform(Distribution):
    """Even on [low, high)."""

    has_rsample = True

    def __init__(self, low: Tensor | float, high: Tensor | float, validate_args: bool | None = None) -> None:
        self.low, self.high = broadcast_all(low, high)
        super().__init__(self.low.shape, (), validate_args)
        self._require("low", self.low, "below high", lambda low: low < self.high)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        shares = pydl.rand(self._extended_shape(sample_shape), dtype=self.low.dtype, device=self.low.device)
        return self.low + shares * (self.high - self.low)

    def log_prob(self, value: Tensor) -> Tensor:
        self._require("value", value, "between low and high", lambda x: (self.low <= x) & (x <= self.high))
        return ((self.low <= value) & (value < self.high)).to(self.low.dtype).log() - self.entropy()

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()
