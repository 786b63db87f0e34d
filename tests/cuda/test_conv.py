"""Convolution and its gradients on the GPU, against float64."""

import random

import pytest
import torch

import pydl
from tests.cuda.precision import check_convolution, each_precision, matmul_precision
from tests.oracle import to_pydl, to_torch

pytestmark = pytest.mark.gpu

# The shapes of x and the weight, and the options.
CASES = {
    "first layer": ((3, 1, 14, 14), (8, 1, 5, 5), {"padding": 2}),
    "colour": ((2, 3, 17, 13), (10, 3, 3, 3), {}),
    "aligned": ((2, 16, 8, 8), (32, 16, 3, 3), {"padding": 1}),
    "large weight": ((1, 56, 5, 5), (128, 56, 3, 3), {"padding": 1}),
    "strided": ((2, 8, 15, 12), (24, 8, 3, 3), {"stride": 2, "padding": 1}),
    "stride past the kernel": ((2, 4, 11, 11), (8, 4, 1, 2), {"stride": 3}),
    "stride and dilation": ((1, 4, 19, 20), (12, 4, 3, 4), {"stride": (4, 3), "dilation": (2, 3), "padding": (1, 4)}),
    "groups": ((2, 24, 7, 7), (36, 8, 3, 3), {"groups": 3, "padding": 1}),
    "depthwise": ((2, 5, 9, 9), (10, 1, 3, 3), {"groups": 5}),
    "depthwise, many pixels": ((3, 8, 17, 15), (8, 1, 3, 3), {"groups": 8, "stride": (1, 2), "padding": 1}),
    "small groups": ((2, 12, 9, 9), (16, 3, 3, 2), {"groups": 4}),
    "one pixel": ((2, 40, 4, 4), (6, 40, 4, 4), {}),
}


@each_precision
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_result_and_gradients(case, precision, bound):
    x, weight, options = case
    with matmul_precision(precision):
        check_convolution("conv2d", [torch.randn(x), torch.randn(weight), torch.randn(weight[0])], options, bound)


@each_precision
def test_large_tiles_on_every_multiprocessor(precision, bound):
    images = 2 * pydl.cuda.get_device_properties().multi_processor_count
    with matmul_precision(precision):
        check_convolution(
            "conv2d", [torch.randn(images, 68, 8, 8), torch.randn(68, 68, 1, 3)], {"padding": (0, 1)}, bound
        )


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
def test_random_geometry(name):
    choose = random.Random(0)
    for _ in range(20):
        size, kernel, stride, padding, dilation = (
            (choose.randint(*limits), choose.randint(*limits)) for limits in [(10, 12), (1, 4), (1, 4), (0, 3), (1, 3)]
        )
        groups, inputs, outputs = choose.randint(1, 2), choose.choice([1, 3, 4]), choose.choice([1, 4, 5])
        channels = (groups * outputs, inputs) if name == "conv2d" else (groups * inputs, outputs)
        operands = [torch.randn(shape) for shape in [(1, groups * inputs, *size), channels + kernel, groups * outputs]]
        check_convolution(
            name, operands, {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}, 2.0**-21
        )


@each_precision
def test_images_and_filters_of_any_scale_are_equally_accurate(precision, bound):
    scales = 2.0 ** torch.arange(-40, 41, 4)[:, None, None, None]
    with matmul_precision(precision):
        check_convolution(
            "conv2d", [torch.randn(21, 8, 5, 5) * scales, torch.randn(21, 8, 3, 3) * scales], {"padding": 1}, bound
        )


@each_precision
def test_infinity_reaches_only_its_windows(precision, bound):
    x, weight = torch.rand(1, 8, 9, 9), torch.rand(16, 8, 3, 3) + 0.5
    x[0, 2, 4, 0] = torch.inf
    with matmul_precision(precision):
        ours = to_torch(pydl.nn.functional.conv2d(to_pydl(x, "cuda"), to_pydl(weight, "cuda"), padding=1))
    exact = torch.nn.functional.conv2d(x.double(), weight.double(), padding=1)
    torch.testing.assert_close(ours.double(), exact, rtol=2 * bound, atol=0)
