"""What all distributions share."""

from collections.abc import Callable, Sequence
from typing import Any

import pydl
from pydl._C import InvalidValueError, Size, Tensor

Shape = Sequence[int]


def broadcast_all(*values: Tensor | float) -> list[Tensor]:
    """Tensors and numbers as tensors of one shape. Numbers take the dtype and device of the first tensor."""
    like = next((value for value in values if isinstance(value, Tensor)), None)
    make: Any = pydl.scalar_tensor if like is None else like.new_tensor
    return list(pydl.broadcast_tensors(*(value if isinstance(value, Tensor) else make(value) for value in values)))


def clamp_probs(probs: Tensor) -> Tensor:
    """Probabilities whose logarithms are finite."""
    eps = pydl.finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


class Distribution:
    """A batch of distributions. A sample has the shape (*sample_shape, *batch_shape, *event_shape).

    Arguments and values are checked, which reads from the device, unless `validate_args` is False.
    """

    has_rsample = False
    _validate_args = True

    def __init__(self, batch_shape: Shape = (), event_shape: Shape = (), validate_args: bool | None = None) -> None:
        self.batch_shape, self.event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        Distribution._validate_args = value

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        """Draws without a gradient."""
        with pydl.no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        """Draws as a differentiable function of the parameters."""
        raise NotImplementedError(f"{type(self).__name__} has no rsample; use sample")

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density or probability of `value`."""
        raise NotImplementedError(f"{type(self).__name__} has no log_prob")

    def entropy(self) -> Tensor:
        """The entropy in nats, of the shape `batch_shape`."""
        raise NotImplementedError(f"{type(self).__name__} has no entropy")

    @property
    def mean(self) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no mean")

    @property
    def variance(self) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no variance")

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def _extended_shape(self, sample_shape: Shape = ()) -> Size:
        return Size((*sample_shape, *self.batch_shape, *self.event_shape))

    def _require(self, name: str, value: Tensor, wanted: str, holds: Callable[[Tensor], Tensor]) -> None:
        if self._validate_args and not (valid := holds(value.detach())).all():
            found = value.detach().expand(valid.shape)[~valid][0].item()
            raise InvalidValueError(f"{type(self).__name__}: {name} must be {wanted}, but holds {found}")

    def _require_numbers(self, name: str, value: Tensor) -> None:
        self._require(name, value, "a number", lambda x: x == x)

    def _require_one(self, probs: object, logits: object) -> None:
        if (probs is None) == (logits is None):
            raise InvalidValueError(f"{type(self).__name__}: give either probs or logits")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_shape={tuple(self.batch_shape)}, event_shape={tuple(self.event_shape)})"


class Independent(Distribution):
    """Takes the last axes of a batch as one event, and so sums over them in `log_prob` and `entropy`."""

    def __init__(
        self, base_distribution: Distribution, reinterpreted_batch_ndims: int, validate_args: bool | None = None
    ) -> None:
        batch = base_distribution.batch_shape
        if not 0 <= reinterpreted_batch_ndims <= len(batch):
            raise InvalidValueError(f"Independent: the batch {tuple(batch)} lacks {reinterpreted_batch_ndims} axes")
        split = len(batch) - reinterpreted_batch_ndims
        super().__init__(batch[:split], batch[split:] + base_distribution.event_shape, validate_args)
        self.base_dist, self.reinterpreted_batch_ndims = base_distribution, reinterpreted_batch_ndims
        self.has_rsample = base_distribution.has_rsample

    def _summed(self, values: Tensor) -> Tensor:
        count = self.reinterpreted_batch_ndims
        return values.flatten(-count).sum(-1) if count else values

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._summed(self.base_dist.log_prob(value))

    def entropy(self) -> Tensor:
        return self._summed(self.base_dist.entropy())

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance
