"""Layers whose weight is computed from other parameters before each call."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

import pydl
from pydl._C import InvalidValueError, Tensor
from pydl.nn.functional import normalize
from pydl.nn.parameter import Parameter

if TYPE_CHECKING:
    from pydl.nn.modules.module import Module

Layer = TypeVar("Layer", bound="Module")


class _Computed:
    """The hook that sets the attribute `name` from the members whose names add `suffixes` to it."""

    suffixes: tuple[str, ...]

    def __init__(self, module: Module, name: str, dim: int | None) -> None:
        if not isinstance(getattr(module, name, None), Parameter):
            raise InvalidValueError(f"{type(module).__name__} has no parameter {name!r}, or it is already computed")
        self.name, self.dim = name, dim

    def compute(self, training: bool, *members: Any) -> Tensor:
        raise NotImplementedError

    def value(self, module: Module, training: bool) -> Tensor:
        return self.compute(training, *(getattr(module, self.name + suffix) for suffix in self.suffixes))

    def __call__(self, module: Module, args: object) -> None:
        setattr(module, self.name, self.value(module, module.training))

    def attach(self, module: Layer, *members: Tensor) -> Layer:
        delattr(module, self.name)
        for suffix, member in zip(self.suffixes, members, strict=True):
            register: Any = module.register_parameter if isinstance(member, Parameter) else module.register_buffer
            register(self.name + suffix, member)
        setattr(module, self.name, self.value(module, False).detach())
        module.register_forward_pre_hook(self)
        return module

    @classmethod
    def detach(cls, module: Layer, name: str) -> Layer:
        for hook in module._call_hooks:
            if isinstance(computed := hook.function, cls) and computed.name == name:
                weight = Parameter(computed.value(module, False).detach())
                for suffix in ("", *cls.suffixes):
                    delattr(module, name + suffix)
                module.register_parameter(name, weight)
                hook.remove()
                return module
        raise InvalidValueError(f"the {name!r} of this {type(module).__name__} is not normalised in that way")


class _WeightNorm(_Computed):
    suffixes = ("_g", "_v")

    def norms(self, weight: Tensor) -> Tensor:
        if self.dim in (None, -1):  # PyTorch reads -1 as None
            return weight.norm()
        rows = weight.transpose(0, self.dim)
        return rows.reshape(len(rows), -1).norm(dim=1).view(-1, *[1] * (rows.ndim - 1)).transpose(0, self.dim)

    def compute(self, training: bool, *members: Any) -> Tensor:
        length, direction = members
        return direction * (length / self.norms(direction))


class _SpectralNorm(_Computed):
    suffixes = ("_orig", "_u", "_v")
    iterations: int
    eps: float

    def compute(self, training: bool, *members: Any) -> Tensor:
        weight, u, v = members
        matrix = weight.movedim(self.dim, 0).reshape(len(u), -1)
        for _ in range(self.iterations if training else 0):
            v.copy_(normalize(u @ matrix.detach(), dim=0, eps=self.eps))
            u.copy_(normalize(matrix.detach() @ v, dim=0, eps=self.eps))
        # Copies, since a second call before backward, as a GAN makes, changes u and v.
        return weight / u.clone().dot(matrix @ v.clone())


def weight_norm(module: Layer, name: str = "weight", dim: int | None = 0) -> Layer:
    """Splits a weight into `weight_g`, the lengths of its slices along `dim`, and their directions `weight_v`."""
    hook = _WeightNorm(module, name, dim)
    weight = getattr(module, name).detach()
    return hook.attach(module, Parameter(hook.norms(weight)), Parameter(weight))


def remove_weight_norm(module: Layer, name: str = "weight") -> Layer:
    """Makes the weight an ordinary parameter again."""
    return _WeightNorm.detach(module, name)


def spectral_norm(
    module: Layer, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> Layer:
    """Divides `weight_orig` by its largest singular value, which each call in training estimates more closely."""
    if n_power_iterations < 1:
        raise InvalidValueError(f"spectral_norm: n_power_iterations must be at least 1, not {n_power_iterations}")
    hook = _SpectralNorm(module, name, int(getattr(module, "transposed", False)) if dim is None else dim)
    hook.iterations, hook.eps = n_power_iterations, eps
    weight = getattr(module, name)
    sizes = weight.size(hook.dim), weight.numel() // weight.size(hook.dim)
    u, v = (normalize(pydl.randn(size, dtype=weight.dtype, device=weight.device), dim=0, eps=eps) for size in sizes)
    hook.attach(module, weight, u, v)
    setattr(module, name, weight.data)  # so that initialising `weight` reaches `weight_orig`
    return module


def remove_spectral_norm(module: Layer, name: str = "weight") -> Layer:
    """Makes the weight an ordinary parameter again."""
    return _SpectralNorm.detach(module, name)
