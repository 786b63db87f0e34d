"""Radial basis functions."""

import math
from typing import Any, Self

import pydl
from pydl._C import InvalidValueError, Tensor
from pydl.nn import _checks, init
from pydl.nn.modules.module import Device, DType, Module, new_parameter
from pydl.nn.parameter import Parameter

__all__ = ["RBF"]

# An output is computed again if cancellation could make it wrong by more than this many roundings.
_MOST_ROUNDINGS = 16


def _spacing(centers: Tensor) -> float:
    """The mean distance from a centre to the nearest one at another place."""
    distances = pydl.cdist(centers, centers, compute_mode="donot_use_mm_for_euclid_dist")
    spacing = float(distances.masked_fill_(distances == 0, math.inf).amin(1).mean())
    if spacing == math.inf:
        raise InvalidValueError("RBF.from_centers: all centers are at one place, which suggests no width; pass width=")
    return spacing


class RBF(Module):
    """Gaussian units, (..., in_features) to (..., out_features): exp(-|input - center|² / (2 width²)).

    Centres start standard normal, and widths at `width`: by default sqrt(in_features), which suits standardised input.
    """

    centers: Parameter  # (out_features, in_features)
    log_widths: Parameter  # (out_features,): logarithms, so that no step makes a width negative
    _shown = ("in_features", "out_features")

    def __init__(
        self,
        in_features: int,
        out_features: int,
        width: float | None = None,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        self.in_features = _checks.integer("RBF", "in_features", in_features, 1)
        self.out_features = _checks.integer("RBF", "out_features", out_features, 1)
        self._initial_width = math.sqrt(self.in_features) if width is None else float(width)
        if not 0 < self._initial_width < math.inf:
            raise InvalidValueError(f"RBF: width must be positive and finite, not {width}")
        self.centers = new_parameter((self.out_features, self.in_features), device, dtype)
        self.log_widths = new_parameter((self.out_features,), device, dtype)
        self.reset_parameters()

    @classmethod
    def from_centers(cls, centers: Any, width: float | None = None, freeze: bool = True) -> Self:
        """A layer on a copy of `centers` (out_features, in_features), such as samples or the means of clusters.

        A floating-point tensor keeps its type, and anything else becomes float32. `width` defaults to the mean distance
        between neighbouring centres. With `freeze`, neither centres nor widths are trained.
        """
        keeps_type = isinstance(centers, Tensor) and centers.is_floating_point()
        points = pydl.as_tensor(centers, dtype=None if keeps_type else pydl.float32).detach()
        if points.ndim != 2 or not points.numel():
            raise InvalidValueError(
                f"RBF.from_centers: centers must be (out_features, in_features), not {tuple(points.shape)}"
            )
        if not points.isfinite().all():
            raise InvalidValueError("RBF.from_centers: centers holds NaN or infinity")
        count, features = points.shape
        layer = cls(features, count, _spacing(points) if width is None else width, points.device, points.dtype)
        layer.centers.detach().copy_(points)
        return layer.requires_grad_(not freeze)

    @property
    def widths(self) -> Tensor:
        """The standard deviation of each unit, (out_features,)."""
        return self.log_widths.exp()

    def reset_parameters(self) -> None:
        init.normal_(self.centers)
        init.constant_(self.log_widths, math.log(self._initial_width))

    def forward(self, input: Tensor) -> Tensor:
        if input.shape[-1:] != (self.in_features,):
            raise InvalidValueError(f"RBF: input must be (..., {self.in_features}), not {tuple(input.shape)}")
        _checks.same_dtype("RBF", "centers", self.centers, input)
        rows, rates = input.reshape(-1, self.in_features), 0.5 * (-2 * self.log_widths).exp()

        # |x - c|² = |x|² + |c|² - 2 x·c is one matrix product, and cancels least with the origin among the centres.
        origin = self.centers.detach().mean(0)
        x, c = rows - origin, self.centers - origin
        lengths = x.square().sum(1, keepdim=True) + c.square().sum(1)
        squares = pydl.addmm(lengths, x, c.T, alpha=-2)

        # An output is off by about scale * exp(-exponent) roundings, where the exponent itself is only roughly known.
        # Points on a centre are redone too, so that they give exactly 1.
        with pydl.no_grad():
            scale = lengths * rates
            bound = (scale / _MOST_ROUNDINGS).log().clamp(min=0) + 1e-4 * scale
            row, unit = (squares * rates < bound).nonzero(as_tuple=True)
        squares[row, unit] = (rows[row] - self.centers[unit]).square().sum(1)
        return (squares * -rates).exp().reshape(*input.shape[:-1], self.out_features)
