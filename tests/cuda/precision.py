"""What the tests of matrix kernels expect of each precision."""

from contextlib import contextmanager

import pytest
import torch

import pydl
from tests.oracle import to_pydl, to_torch

# Errors are relative to the sum of the terms' magnitudes. Rounding moves each factor by at most 0.72 of TF32's
# last place, or half of bf16's; the bound for float32 is 8 roundings.
BOUNDS = {"highest": 8 * 2.0**-24, "high": 2 * 0.72 * 2.0**-10, "medium": 2.0**-7}
each_precision, up_to_tf32 = (
    pytest.mark.parametrize(("precision", "bound"), list(BOUNDS.items())[:count], ids=list(BOUNDS)[:count])
    for count in (3, 2)
)


@contextmanager
def matmul_precision(precision):
    before = pydl.get_float32_matmul_precision()
    pydl.set_float32_matmul_precision(precision)
    try:
        yield
    finally:
        pydl.set_float32_matmul_precision(before)


def has_tensor_cores():
    return pydl.cuda.get_device_capability() >= (8, 0)


def relative_error(ours, exact, scale):
    assert ours.shape == exact.shape
    return ((ours - exact).abs() / scale.clamp(min=1e-300)).max()


def on_gpu(matrices, transposed=False):
    """The same values, stored by columns if `transposed`."""
    return to_pydl(matrices.mT.contiguous(), "cuda").mT if transposed else to_pydl(matrices, "cuda")


def exact_results(function, operands, gradient, options):
    operands = [operand.double().requires_grad_() for operand in operands]
    y = function(*operands, **options)
    return [y.detach(), *torch.autograd.grad(y, operands[:2], gradient.double())]


def check_convolution(name, operands, options, bound):
    """Compares the result and the gradients for x and the weight."""
    oracle = getattr(torch.nn.functional, name)
    gradient = torch.randn_like(oracle(*operands, **options))
    exact = exact_results(oracle, operands, gradient, options)
    scales = exact_results(oracle, [operand.abs() for operand in operands], gradient.abs(), options)

    x, weight, *bias = (to_pydl(operand, "cuda").requires_grad_() for operand in operands)
    y = getattr(pydl.nn.functional, name)(x, weight, *bias, **options)
    y.backward(to_pydl(gradient, "cuda"))
    for ours, expected, scale in zip([y.detach(), x.grad, weight.grad], exact, scales, strict=True):
        assert relative_error(to_torch(ours), expected, scale) < bound, options
