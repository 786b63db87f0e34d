"""A model's parameters as one flat vector."""

from collections.abc import Iterable

from pydl import _C
from pydl._C import InvalidValueError, Tensor


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """All elements of `parameters`, joined in order; differentiable."""
    return _C.cat([parameter.reshape(-1) for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Copies a vector from `parameters_to_vector` back into the parameters."""
    parameters = list(parameters)
    sizes = [parameter.numel() for parameter in parameters]
    if vec.shape != (sum(sizes),):
        raise InvalidValueError(f"vector_to_parameters: the vector must be ({sum(sizes)},), not {tuple(vec.shape)}")
    for parameter, values in zip(parameters, vec.detach().split(sizes), strict=True):
        parameter.detach().copy_(values.reshape(parameter.shape))
