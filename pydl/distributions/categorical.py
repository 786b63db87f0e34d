"""Distributions over a few classes. Their `probs` or `logits` are (..., classes), and need not be normalised."""

import math

import pydl
from pydl._C import InvalidValueError, Tensor
from pydl._cached import cached_property
from pydl.distributions.distribution import Distribution, Shape, clamp_probs


class _Classes(Distribution):
    _gives_vectors = True

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        self._require_one(probs, logits)
        (given,) = (value for value in (probs, logits) if value is not None)
        if given.ndim == 0:
            raise InvalidValueError(f"{type(self).__name__}: needs an axis of classes, but got a number")
        super().__init__(given.shape[:-1], given.shape[-1:] if self._gives_vectors else (), validate_args)
        self._count = given.size(-1)
        if logits is None:
            self.probs = given / given.sum(-1, keepdim=True)
            self._require("probs", self.probs, "0 or more, with a positive sum", lambda p: p >= 0)
        else:
            self.logits = given.log_softmax(-1)
            self._require_numbers("logits", self.logits)

    # The one that was not given must have its history even if it is first needed under `no_grad`.
    @cached_property
    @pydl.enable_grad()
    def probs(self) -> Tensor:
        return self.logits.exp()

    @cached_property
    @pydl.enable_grad()
    def logits(self) -> Tensor:
        return clamp_probs(self.probs).log()

    def _draw(self, sample_shape: Shape) -> Tensor:
        drawn = self.probs.detach().reshape(-1, self._count).multinomial(math.prod(sample_shape), True)
        return drawn.t().reshape((*sample_shape, *self.batch_shape))

    def _count_draws(self, draws: int, sample_shape: Shape) -> Tensor:
        drawn = self._draw((draws, *sample_shape)).movedim(0, -1)
        counts = self.probs.new_zeros(self._extended_shape(sample_shape))
        return counts.scatter_add_(-1, drawn, counts.new_ones(drawn.shape))

    def _weighted_logits(self, weights: Tensor) -> Tensor:
        """A weight of 0 cancels even a logit of -inf."""
        return (pydl.where((weights == 0) & self.logits.isinf(), 0, self.logits) * weights).sum(-1)


class Categorical(_Classes):
    """The index of one class."""

    _gives_vectors = False

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._draw(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        self._require("value", value, "a class's index", lambda x: (x >= 0) & (x < self._count) & (x % 1 == 0))
        index, logits = pydl.broadcast_tensors(value.long().unsqueeze(-1), self.logits)
        return logits.gather(-1, index[..., :1]).squeeze(-1)

    def entropy(self) -> Tensor:
        return -self._weighted_logits(self.probs)


class OneHotCategorical(_Classes):
    """One class, as a vector with a single 1."""

    @property
    def mean(self) -> Tensor:
        return self.probs

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._count_draws(1, sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        self._require("value", value, "one-hot", lambda x: ((x == 0) | (x == 1)) & (x.sum(-1, keepdim=True) == 1))
        return self._weighted_logits(value)

    def entropy(self) -> Tensor:
        return -self._weighted_logits(self.probs)


class Multinomial(_Classes):
    """How often each class comes in `total_count` draws."""

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self.total_count = total_count

    @property
    def mean(self) -> Tensor:
        return self.probs * self.total_count

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._count_draws(self.total_count, sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        self._require("value", value, "0 or more", lambda x: x >= 0)
        return (value.sum(-1) + 1).lgamma() - (value + 1).lgamma().sum(-1) + self._weighted_logits(value)
