"""The statistics that are composed of others."""

from typing import Any

from pydl._C import Tensor
from pydl._tensor._common import Ints, method

__all__ = ["corrcoef", "std_mean", "var_mean"]


def var_mean(input: Tensor, dim: Ints | None = None, *args: Any, **options: Any) -> tuple[Tensor, Tensor]:
    """`var`, with the same arguments, and `mean`."""
    variance = input.var(dim, *args, **options)
    return variance, input.mean(dim).view(variance.shape)


def std_mean(input: Tensor, dim: Ints | None = None, *args: Any, **options: Any) -> tuple[Tensor, Tensor]:
    """`std`, with the same arguments, and `mean`."""
    deviation = input.std(dim, *args, **options)
    return deviation, input.mean(dim).view(deviation.shape)


@method
def corrcoef(input: Tensor) -> Tensor:
    """Pearson's correlations between variables (V, N) with N observations each."""
    covariance = input.cov()
    if covariance.ndim == 0:
        return covariance / covariance
    deviations = covariance.diagonal().sqrt()
    return (covariance / deviations / deviations.unsqueeze(1)).clamp(-1, 1)
