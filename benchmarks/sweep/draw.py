"""What a case is, and the random sizes and values that it builds its call from."""

import importlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce
from typing import Any

import numpy as np

# The number of elements in a case's main operand.
SIZES = {"tiny": (4, 200), "small": (200, 20_000), "medium": (20_000, 400_000), "large": (400_000, 3_000_000)}


@cache
def _normals() -> np.ndarray:
    """Operands are cut from this, which is quicker than drawing them. The offset keeps sums away from zero."""
    return np.random.default_rng(0).standard_normal(1 << 22, np.float32) + np.float32(0.125)


class Draw:
    """Makes one call's operands. The same seed gives the same ones in either library, in float64 if `wide`."""

    def __init__(self, library: str, seed: Sequence[int], size: str, backward: bool, weight: float, wide: bool) -> None:
        self.lib: Any = importlib.import_module(library)
        self.rng = np.random.default_rng(seed)
        self.backward, self._wide = backward, wide
        self.count = max(4, round(self.spread(*SIZES[size]) / weight))
        self.leaves: list[Any] = []
        self.notes: list[str] = []

    def between(self, low: int, high: int) -> int:
        return int(self.rng.integers(low, high + 1))

    def spread(self, low: float, high: float) -> int:
        """A whole number with a uniform logarithm."""
        return round(math.exp(self.rng.uniform(math.log(low), math.log(high))))

    def pick(self, *options: Any) -> Any:
        return options[self.between(0, len(options) - 1)]

    def rest(self, *sizes: int) -> int:
        """The size that, with `sizes`, makes about `count` elements."""
        return max(1, round(self.count / math.prod(sizes)))

    def shape(self, rank: int = 0) -> tuple[int, ...]:
        """About `count` elements, on `rank` axes or on one to four."""
        shares = self.rng.dirichlet([2.0] * (rank or self.between(1, 4)))
        return tuple(max(2, round(self.count**share)) for share in shares.tolist())

    def images(self, channels: int = 0, rank: int = 2, least: int = 6) -> tuple[int, ...]:
        """(N, C, ...) with `rank` spatial axes, each at least `least` long."""
        channels = channels or self.spread(1, max(2, min(256, self.count // 50)))
        longest = max(least, min((2000, 112)[rank - 1], self.rest(channels) ** (1 / rank)))
        sides = [self.spread(max(least, longest / 6), longest) + self.between(0, 2) for _ in range(rank)]
        return self.rest(channels, *sides), channels, *sides

    def values(self, shape: Sequence[int]) -> np.ndarray:
        count = math.prod(shape)
        start = self.between(0, max(0, _normals().size - count))
        return np.resize(_normals()[start : start + count], shape)

    def widened(self, values: np.ndarray) -> np.ndarray:
        return values.astype(np.float64) if self._wide and values.dtype == np.float32 else values

    def tensor(self, values: np.ndarray, *, grad: bool = True, transposed: bool = False) -> Any:
        """`values` as a tensor, which the backward pass differentiates by if `grad` is set and it can."""
        kind = "" if values.dtype == np.float32 else f" {values.dtype}"
        values = self.widened(values)
        if transposed:
            tensor = self.lib.tensor(np.ascontiguousarray(values.swapaxes(-1, -2))).transpose(-1, -2)
        else:
            tensor = self.lib.tensor(values)
        self.notes.append("x".join(map(str, values.shape)) + "T" * transposed + kind)
        if grad and values.dtype.kind == "f":
            self.leaves.append(tensor.requires_grad_(self.backward))
        return tensor

    def dense(self, *shape: int, grad: bool = True) -> Any:
        """A row-major tensor of normal values."""
        return self.tensor(self.values(shape or self.shape()), grad=grad)

    def any(self, *shape: int, of: Callable[[np.ndarray], np.ndarray] = np.asarray, grad: bool = True) -> Any:
        """A tensor of `of(normal values)`, transposed one time in four."""
        values = of(self.values(shape or self.shape()))
        return self.tensor(values, grad=grad, transposed=self.between(0, 3) == 0 and values.ndim > 1)

    def same(self, number: int, rank: int = 0, **options: Any) -> list[Any]:
        shape = self.shape(rank)
        return [self.any(*shape, **options) for _ in range(number)]

    def broadcast(self, number: int = 2, **options: Any) -> list[Any]:
        """Operands of which, half of the time, the later ones lack some of the first one's axes."""
        shape, whole = self.shape(), self.pick(False, True)
        shapes = [shape] + [tuple(n if whole else self.pick(n, 1) for n in shape) for _ in range(number - 1)]
        return [self.any(*each, **options) for each in shapes]

    def distinct(self, *shape: int) -> Any:
        """A tensor without ties, which the libraries may break differently."""
        shape = shape or self.shape()
        return self.tensor(self.rng.permutation(math.prod(shape)).astype(np.float32).reshape(shape))

    def integers(self, bound: int, *shape: int) -> Any:
        return self.tensor(self.rng.integers(0, bound, shape or self.shape()))

    def mask(self, *shape: int) -> Any:
        return self.tensor(self.values(shape or self.shape()) > 0)

    def find(self, name: str) -> Any:
        """The library's object of a dotted name, where `F` stands for `nn.functional`."""
        return reduce(getattr, name.replace("F.", "nn.functional.").split("."), self.lib)

    def weights(self, module: Any) -> Any:
        """`module`, with parameters from this draw."""
        for _, parameter in sorted(module.named_parameters(), key=lambda item: item[0]):
            shape = tuple(parameter.shape)
            scale = np.float32(math.prod(shape[1:]) ** -0.5 / 2)
            parameter.data.copy_(self.lib.tensor(self.values(shape) * scale - scale / 8))
            self.leaves.append(parameter)
        return module

    def layer(self, name: str, *arguments: Any, **options: Any) -> Any:
        self.notes.append(f"({', '.join([*map(str, arguments), *(f'{k}={v}' for k, v in options.items())])})")
        return self.weights(self.find(f"nn.{name}")(*arguments, **options))


def positive(values: np.ndarray) -> np.ndarray:
    return np.abs(values) + np.float32(0.25)


def probability(values: np.ndarray) -> np.ndarray:
    return np.clip(values / 8 + 0.5, 0.02, 0.98)


def whole(values: np.ndarray) -> np.ndarray:
    return (np.abs(values) * 8).astype(np.int64) + 1


def truth(values: np.ndarray) -> np.ndarray:
    return values > 0


Build = Callable[[Draw], Any]


@dataclass(frozen=True)
class Case:
    """`name` is a public name, and after a space what sets the case apart.

    `build` gives the call to time, or the arguments to call the public name with, of which a last dict is the keywords.
    Operands are `weight` times smaller than usual. The results of a `random` case are compared by shape and type only.
    """

    name: str
    family: str
    build: Build
    weight: float = 1
    random: bool = False

    def call(self, draw: Draw) -> Callable[[], Any]:
        made = self.build(draw)
        if callable(made):
            return made
        arguments = list(made)
        options = arguments.pop() if isinstance(arguments[-1], dict) else {}
        plain = [repr(value) for value in arguments if isinstance(value, int | float | str)]
        draw.notes += plain + [f"{key}={value}" for key, value in options.items() if not hasattr(value, "shape")]
        return partial(draw.find(self.name.split()[0]), *arguments, **options)


def family(name: str, builds: dict[str, Build], *, weight: float = 1, random: bool = False) -> list[Case]:
    return [Case(case, name, build, weight, random) for case, build in builds.items()]


def each(names: str, build: Build, *, prefix: str = "", label: str = "") -> dict[str, Build]:
    """One way to build for several public names."""
    return {f"{prefix}{name} {label}".strip(): build for name in names.split()}
