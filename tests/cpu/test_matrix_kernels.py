"""Products and convolutions at sizes that reach each algorithm and each way of cutting the work, against float64."""

import numpy as np
import pytest
import torch

import pydl

pytestmark = [pytest.mark.kernels, pytest.mark.parametrize("threads", [1, 3, 16], indirect=True)]


def value_and_gradients(lib, dtype, op, arrays):
    inputs = [lib.tensor(array, dtype=dtype, requires_grad=True) for array in arrays]
    output = op(lib, *inputs)
    weights = np.random.default_rng(1).standard_normal(output.shape, np.float32)
    output.backward(lib.tensor(weights, dtype=dtype))
    return [output.detach().numpy(), *(tensor.grad.numpy() for tensor in inputs)]


def check(op, *shapes, tolerance):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]
    ours = value_and_gradients(pydl, pydl.float32, op, arrays)
    for found, exact in zip(ours, value_and_gradients(torch, torch.float64, op, arrays), strict=True):
        assert found.shape == exact.shape
        assert np.linalg.norm(found - exact) <= tolerance * np.linalg.norm(exact)
    for first, second in zip(ours, value_and_gradients(pydl, pydl.float32, op, arrays), strict=True):
        np.testing.assert_array_equal(first, second)


PRODUCTS = {
    "one row, large": (1, 2501, 1103),
    "two rows": (2, 700, 301),
    "few rows": (11, 515, 130),
    "one column": (333, 1, 257),
    "deep": (9, 21, 9001),
    "tall": (1500, 13, 40),
    "several blocks": (131, 600, 530),
    "strides of a power of two": (128, 256, 128),
}


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("transposed", ["", "a", "b", "ab"])
def test_product(name, transposed, threads):
    m, n, k = PRODUCTS[name]
    check(
        lambda lib, a, b: (a.T if "a" in transposed else a) @ (b.T if "b" in transposed else b),
        (k, m) if "a" in transposed else (m, k),
        (n, k) if "b" in transposed else (k, n),
        tolerance=2e-6,
    )


# Batch, inputs, outputs, height, width, kernel, stride, padding, dilation, groups.
CONVOLUTIONS = {
    "winograd": (5, 37, 70, 19, 22, 3, 1, 1, 1, 1),
    "winograd, unpadded": (3, 32, 32, 18, 18, 3, 1, 0, 1, 1),
    "winograd, several blocks of channels": (4, 140, 150, 9, 11, 3, 1, 2, 1, 1),
    "folded": (2, 3, 64, 131, 126, 11, 4, 5, 1, 1),
    "folded, with pixels that no window covers": (2, 8, 70, 62, 64, 5, 2, 0, 1, 1),
    "widened": (7, 6, 3, 14, 15, 5, 1, 2, 1, 1),
    "widened and strided": (3, 1, 2, 30, 41, 7, 2, 3, 1, 1),
    "direct, deep": (2, 130, 140, 9, 9, 4, 1, 1, 1, 1),
    "direct, with a stride beyond the kernel": (3, 20, 30, 17, 17, 2, 3, 0, 1, 1),
    "dilated groups": (3, 18, 27, 15, 16, 3, 2, 2, 2, 3),
    "depthwise": (3, 35, 35, 17, 13, 3, 2, 1, 1, 35),
    "pointwise, by planes": (3, 40, 24, 12, 11, 1, 1, 0, 1, 1),
    "pointwise, by pixels": (9, 40, 24, 3, 4, 1, 1, 0, 1, 1),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(name, threads):
    batch, inputs, outputs, height, width, kernel, *options = CONVOLUTIONS[name]
    check(
        lambda lib, x, weight, bias: lib.nn.functional.conv2d(x, weight, bias, *options),
        (batch, inputs, height, width),
        (outputs, inputs // options[-1], kernel, kernel),
        (outputs,),
        tolerance=1e-5,
    )


def test_folded_transposed_convolution(threads):
    check(
        lambda lib, x, weight, bias: lib.nn.functional.conv_transpose2d(x, weight, bias, 4, 3, 2),
        (2, 64, 30, 31),
        (64, 3, 11, 11),
        (3,),
        tolerance=1e-5,
    )
