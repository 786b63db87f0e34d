"""Convolutions at sizes that reach each algorithm and each way of cutting the work, in each layout, against float64."""

import itertools

import numpy as np
import pytest
import torch

import pydl
from pydl.nn import functional as F

pytestmark = pytest.mark.kernels

# For the input and the incoming gradient: the threads, and whether each is channels-last.
SETTINGS = [(1, False, False), (1, True, True), (2, False, False), (3, True, False), (3, False, True), (16, True, True)]


def laid_out(array, channels_last):
    if not channels_last:
        return pydl.tensor(array)
    return pydl.tensor(np.ascontiguousarray(np.moveaxis(array, 1, -1))).movedim(-1, 1)


@pytest.fixture
def check():
    def results(name, arrays, upstream, options, last_input, last_gradient):
        leaves = [laid_out(arrays[0], last_input), *map(pydl.tensor, arrays[1:])]
        output = getattr(F, name)(*(leaf.requires_grad_() for leaf in leaves), *options)
        output.backward(laid_out(upstream, last_gradient))
        return [output.detach().numpy(), *(leaf.grad.numpy() for leaf in leaves)]

    def compare(name, shapes, *options):
        rng = np.random.default_rng(0)
        arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]
        leaves = [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays]
        output = getattr(torch.nn.functional, name)(*leaves, *options)
        upstream = rng.standard_normal(output.shape, np.float32)
        output.backward(torch.tensor(upstream))
        expected = [output.detach().numpy(), *(leaf.grad.numpy() for leaf in leaves)]
        for threads, *layouts in SETTINGS:
            pydl.set_num_threads(threads)
            first, second = (results(name, arrays, upstream, options, *layouts) for _ in range(2))
            for found, again, exact in zip(first, second, expected, strict=True):
                assert found.shape == exact.shape
                assert np.linalg.norm(found - exact) <= 1e-5 * np.linalg.norm(exact), (threads, layouts)
                np.testing.assert_array_equal(found, again)

    before = pydl.get_num_threads()
    yield compare
    pydl.set_num_threads(before)


# batch, inputs, outputs, height, width, kernel, stride, padding, dilation, groups
CONVOLUTIONS = {
    "winograd": (5, 37, 70, 19, 22, 3, 1, 1, 1, 1),
    "winograd, unpadded": (3, 32, 32, 18, 18, 3, 1, 0, 1, 1),
    "winograd, several blocks of channels": (4, 140, 150, 9, 11, 3, 1, 2, 1, 1),
    "winograd, 2x2": (3, 70, 64, 20, 23, 2, 1, 1, 1, 1),
    "winograd, 4x4": (3, 40, 50, 17, 19, 4, 1, 2, 1, 1),
    "winograd, 5x5": (3, 64, 48, 14, 15, 5, 1, 2, 1, 1),
    "winograd, sharing the filters out": (1, 150, 210, 9, 14, 3, 1, 1, 1, 1),
    "folded to 2x2": (6, 32, 130, 30, 30, 4, 2, 1, 1, 1),
    "folded to 4x4": (2, 3, 64, 96, 90, 7, 2, 3, 1, 1),
    "direct, sharing the filters out": (1, 100, 150, 13, 11, 3, 2, 1, 1, 1),
    "pointwise and strided": (1, 90, 130, 13, 11, 1, 2, 0, 1, 1),
    "depthwise, long and dilated": (2, 150, 150, 6, 45, 5, 1, 5, 2, 150),
    "folded": (2, 3, 64, 131, 126, 11, 4, 5, 1, 1),
    "folded, with pixels that no window covers": (2, 8, 70, 62, 64, 5, 2, 0, 1, 1),
    "widened": (7, 6, 3, 14, 15, 5, 1, 2, 1, 1),
    "widened and strided": (3, 1, 2, 30, 41, 7, 2, 3, 1, 1),
    "direct, deep": (2, 130, 140, 9, 9, 4, 1, 1, 1, 1),
    "direct, with a stride beyond the kernel": (3, 20, 30, 17, 17, 2, 3, 0, 1, 1),
    "dilated groups": (3, 18, 27, 15, 16, 3, 2, 2, 2, 3),
    "many small groups": (2, 111, 148, 9, 10, 3, 1, 1, 1, 37),
    "unpadded groups": (3, 72, 24, 9, 7, 1, 1, 0, 1, 8),
    "wide groups": (2, 80, 300, 7, 8, 3, 1, 1, 1, 2),
    "depthwise": (3, 35, 35, 17, 13, 3, 2, 1, 1, 35),
    "pointwise, by planes": (3, 40, 24, 12, 11, 1, 1, 0, 1, 1),
    "pointwise, by pixels": (9, 40, 24, 3, 4, 1, 1, 0, 1, 1),
    "pointwise, with planes read in place": (5, 150, 64, 13, 14, 1, 1, 0, 1, 1),
    "winograd, wider than its stage": (2, 35, 37, 9, 301, 3, 1, 1, 1, 1),
    "winograd, with filters too large to copy": (4, 260, 33, 30, 29, 3, 1, 1, 1, 1),
    "by columns": (33, 6, 16, 14, 14, 5, 1, 2, 1, 1),
    "by columns and widened, with a pixel too many": (9, 21, 5, 17, 13, 5, 1, 2, 1, 1),
    "by columns, 7x7": (2, 13, 90, 18, 11, 7, 1, 3, 1, 1),
    "folded, from an odd stride": (3, 5, 64, 70, 76, 9, 3, 4, 1, 1),
    "depthwise, in several pieces": (2, 19, 19, 61, 420, 3, 1, 1, 1, 19),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(check, name):
    batch, inputs, outputs, height, width, kernel, *options = CONVOLUTIONS[name]
    shapes = [(batch, inputs, height, width), (outputs, inputs // options[-1], kernel, kernel), (outputs,)]
    check("conv2d", shapes, *options)


# batch, inputs, outputs, length, kernel, stride, padding, dilation, groups
SEQUENCES = {
    **{f"winograd, {taps} taps": (3, 70, 83, 301, taps, 1, taps // 2, 1, 1) for taps in (*range(2, 10), 15, 23)},
    "winograd, few positions": (2, 150, 200, 45, 9, 1, 4, 1, 1),
    "folded": (3, 60, 67, 425, 9, 2, 4, 1, 1),
    "one long line": (1, 3, 20, 5003, 11, 1, 5, 1, 1),
    "long and dilated": (2, 20, 33, 1500, 3, 1, 64, 64, 1),
    "long and grouped": (2, 24, 36, 900, 3, 2, 1, 1, 4),
    "with a phase that no tap meets": (12, 84, 66, 283, 1, 2, 0, 1, 1),
    "widened": (3, 20, 3, 803, 9, 1, 4, 1, 1),
    "depthwise": (3, 59, 59, 1001, 7, 1, 3, 1, 59),
    "depthwise and dilated": (2, 17, 17, 1900, 3, 2, 128, 128, 17),
}


@pytest.mark.parametrize("name", SEQUENCES)
def test_convolution_of_sequences(check, name):
    batch, inputs, outputs, length, kernel, *options = SEQUENCES[name]
    check("conv1d", [(batch, inputs, length), (outputs, inputs // options[-1], kernel), (outputs,)], *options)


@pytest.mark.parametrize(("kernel", "stride"), [((4, 3), 1), ((7, 1), 1), ((1, 7), 1), ((5, 3), (1, 2))])
def test_kernel_that_is_not_square(check, kernel, stride):
    check("conv2d", [(3, 64, 15, 17), (70, 64, *kernel), (70,)], stride, (2, 1))


def test_transposed_convolution(check):
    check("conv_transpose2d", [(2, 64, 30, 31), (64, 3, 11, 11), (3,)], 4, 3, 2)
    check("conv_transpose1d", [(3, 40, 500), (40, 50, 5), (50,)], 1, 2)


@pytest.mark.parametrize(("channels", "kernel"), list(itertools.product([1, 3], [3, 5, 7])))
def test_pictures_are_filtered_exactly(channels, kernel):
    rng = np.random.default_rng(0)
    picture = rng.integers(0, 256, (2, channels, 90, 101)).astype(np.float32)
    weight = rng.integers(-3, 4, (16, channels, kernel, kernel)).astype(np.float32)
    expected = torch.conv2d(torch.tensor(picture).double(), torch.tensor(weight).double())
    np.testing.assert_array_equal(F.conv2d(pydl.tensor(picture), pydl.tensor(weight)).numpy(), expected.numpy())


@pytest.mark.parametrize("kernel", [2, 3, 4, 7, 9])
@pytest.mark.parametrize("padded_by_layer", [False, True])
def test_a_causal_convolution_takes_nothing_from_later_positions(kernel, padded_by_layer, threads):
    pydl.manual_seed(0)
    layer = pydl.nn.Conv1d(48, 64, kernel, padding=(kernel - 1) * padded_by_layer)
    x = pydl.randn(3, 48, 200, requires_grad=True)

    def past(signal):
        return layer(signal if padded_by_layer else F.pad(signal, (kernel - 1, 0)))[..., :101]

    changed = pydl.cat([x[..., :101], 1e6 * x[..., 101:]], 2)
    assert pydl.equal(past(x), past(changed))
    (gradient,) = pydl.autograd.grad(past(x).square().sum(), x)
    assert gradient[..., :101].all()
    assert not gradient[..., 101:].any()
