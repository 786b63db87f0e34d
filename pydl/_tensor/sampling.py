"""Random tensors, and the state of the default generator."""

import math
from collections.abc import Sequence
from typing import Any

from pydl import _C
from pydl._C import InvalidTypeError, InvalidValueError, Tensor
from pydl._tensor._common import Device, DType, Generator, Operand, check_floating, check_ndim, method, tensor_like

__all__ = [
    "bernoulli", "get_rng_state", "initial_seed", "multinomial", "normal", "rand_like", "randint", "randint_like",
    "randn_like", "randperm", "seed", "set_rng_state",
]  # fmt: skip


def seed() -> int:
    """Seeds every default generator from the operating system's entropy, and returns the seed."""
    value = _C.default_generator.seed()
    _C.manual_seed(value)
    return value


def initial_seed() -> int:
    """The seed of the CPU's default generator."""
    return _C.default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """The state of the CPU's default generator."""
    return _C.default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Restores what `get_rng_state` gave."""
    _C.default_generator.set_state(new_state)


def rand_like(input: Tensor, *, generator: Generator = None, requires_grad: bool = False, **options: Any) -> Tensor:
    """Uniform numbers in [0, 1). The options are those of `empty_like`."""
    return _C.empty_like(input, **options).uniform_(generator=generator).requires_grad_(requires_grad)


def randn_like(input: Tensor, *, generator: Generator = None, requires_grad: bool = False, **options: Any) -> Tensor:
    """Standard normal numbers. The options are those of `empty_like`."""
    return _C.empty_like(input, **options).normal_(generator=generator).requires_grad_(requires_grad)


def _bounds(op: str, low: int | None, high: int | None) -> tuple[int, int]:
    if high is None:
        low, high = 0, low
    if high is None:
        raise InvalidTypeError(f"{op}: the upper bound `high` is missing")
    return low or 0, high


def randint(
    low: int | None = None,
    high: Any = None,
    size: Sequence[int] | None = None,
    *,
    generator: Generator = None,
    dtype: DType = None,
    device: Device = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """`randint(high, size)` or `randint(low, high, size)`: uniform integers in [low, high)."""
    if size is None:
        high, size = None, high
    if not isinstance(size, (tuple, Sequence)):
        raise InvalidTypeError(f"randint: size must be a tuple, as in randint(0, 10, (3,)), got {size!r}")
    result = _C.empty(size, dtype=dtype or _C.int64, device=device)
    return result.random_(*_bounds("randint", low, high), generator=generator).requires_grad_(requires_grad)


def randint_like(
    input: Tensor,
    low: int | None = None,
    high: int | None = None,
    *,
    generator: Generator = None,
    requires_grad: bool = False,
    **options: Any,
) -> Tensor:
    """Uniform integers in [low, high), or below a single bound. The options are those of `empty_like`."""
    result = _C.empty_like(input, **options).random_(*_bounds("randint_like", low, high), generator=generator)
    return result.requires_grad_(requires_grad)


def randperm(
    n: int,
    *,
    generator: Generator = None,
    dtype: DType = None,
    device: Device = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """The integers below `n` in random order."""
    order = _C._randperm(n, "cpu" if device is None else device, generator)
    return order.to(dtype or _C.int64).requires_grad_(requires_grad)


def normal(
    mean: Operand = 0.0,
    std: Operand = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Generator = None,
    requires_grad: bool = False,
    **options: Any,
) -> Tensor:
    """Normal numbers, for tensors `mean` and `std` that broadcast, or for two numbers and a `size`."""
    if not isinstance(mean, Tensor) and not isinstance(std, Tensor):
        if size is None:
            raise InvalidTypeError("normal: give a size when mean and std are both numbers")
        return _C.empty(size, **options).normal_(mean, std, generator=generator).requires_grad_(requires_grad)
    if size is not None or options or requires_grad:
        raise InvalidTypeError("normal: a tensor mean or std sets the size, dtype and device; pass only `generator`")
    model: Any = mean if isinstance(mean, Tensor) else std
    centre, spread = tensor_like(mean, model).detach(), tensor_like(std, model).detach()
    if not (spread >= 0).all():
        raise InvalidValueError(f"normal: std must not be negative, got {spread.min().item()}")
    shape = _C.broadcast_shapes(centre.shape, spread.shape)
    return _C.randn(shape, generator=generator, dtype=model.dtype, device=model.device).mul_(spread).add_(centre)


def _coin_flips(like: Tensor, p: Operand, generator: Generator) -> Tensor:
    valid = (p.clamp(0, 1) == p).all() if isinstance(p, Tensor) else 0 <= p <= 1
    if not valid:
        raise InvalidValueError(f"bernoulli: probabilities must lie in [0, 1], got {p}")
    return _C.rand(like.shape, generator=generator, device=like.device) < p


@method
def bernoulli(input: Tensor, p: float | None = None, *, generator: Generator = None) -> Tensor:
    """Ones with the probabilities in `input`, or with probability `p`, and zeros elsewhere."""
    return _coin_flips(input, input if p is None else p, generator).to(input.dtype)


@method
def bernoulli_(self: Tensor, p: Operand = 0.5, *, generator: Generator = None) -> Tensor:
    """Fills with ones with probability `p`, and zeros elsewhere."""
    return self.copy_(_coin_flips(self, p, generator))


@method
def exponential_(self: Tensor, lambd: float = 1.0, *, generator: Generator = None) -> Tensor:
    """Fills with positive, exponentially distributed numbers of mean 1 / `lambd`."""
    check_floating("exponential_", self)
    if not lambd > 0:
        raise InvalidValueError(f"exponential_: lambd must be positive, got {lambd}")
    # Half the uniform numbers' spacing stands in for a draw of 0, whose logarithm Gumbel noise would take.
    least = 2.0**-25 if self.dtype is _C.float32 else 2.0**-54
    draws = _C.empty_like(self).uniform_(generator=generator).clamp_(least)
    return self.copy_(draws.neg_().log1p_().div_(-lambd))


@method
def log_normal_(self: Tensor, mean: float = 1.0, std: float = 2.0, *, generator: Generator = None) -> Tensor:
    """Fills with numbers whose logarithms are normal."""
    return self.normal_(mean, std, generator=generator).exp_()


@method
def multinomial(input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator = None) -> Tensor:
    """Draws indices from each row of weights, (C) or (N, C), which need not sum to 1."""
    check_ndim("multinomial", "input", input, 1, 2)
    check_floating("multinomial", input)
    if num_samples < 1:
        raise InvalidValueError(f"multinomial: num_samples must be positive, got {num_samples}")
    weights = input.detach()
    peaks = weights.amax(-1, keepdim=True) if weights.size(-1) else weights.sum(-1, keepdim=True)
    if weights.numel() and not (weights.min().item() >= 0 and peaks.max().item() < math.inf):
        raise InvalidValueError("multinomial: weights must be finite and not negative; apply softmax to logits first")
    needed = 1 if replacement else num_samples
    if not (peaks if needed == 1 else (weights > 0).sum(-1) >= needed).all():
        raise InvalidValueError(f"multinomial: every row needs at least {needed} positive weights")
    if needed == 1:
        totals = (weights / peaks).cumsum(-1)
        draws = _C.rand((*input.shape[:-1], num_samples), generator=generator, dtype=input.dtype, device=input.device)
        return _C.searchsorted(totals, draws.mul_(totals.narrow(-1, -1, 1)), right=True)
    # Each category arrives after an exponential wait whose rate is its weight; the first to arrive are drawn.
    waits = exponential_(_C.empty_like(weights), generator=generator)
    return (weights.log() - waits.log_()).topk(num_samples).indices


@method
def cauchy_(self: Tensor, median: float = 0, sigma: float = 1, *, generator: Generator = None) -> Tensor:
    """Fills with numbers from the Cauchy distribution."""
    return self.uniform_(-math.pi / 2, math.pi / 2, generator=generator).tan_().mul_(sigma).add_(median)


@method
def geometric_(self: Tensor, p: float, *, generator: Generator = None) -> Tensor:
    """Fills with the numbers of trials up to the first success."""
    if not 0 < p < 1:
        raise InvalidValueError(f"geometric_: p must lie between 0 and 1, got {p}")
    waits = _C.empty(self.shape, device=self.device).exponential_(-math.log1p(-p), generator=generator)
    return self.copy_(waits.ceil_())
