import math

import pytest
import torch

from tests.nn.parity import seeds
from tests.oracle import assert_close, to_pydl

pytestmark = pytest.mark.kernels

# Along axis 1: short rows, slices that are interleaved, and strips with and without a partial vector.
SHAPES = [(37, 5), (35, 49), (18, 192), (700, 2, 2), (52, 49, 3), (21, 9, 19), (3, 76, 17), (2, 3, 530), (1, 20, 32)]


@seeds(4)
@pytest.mark.parametrize("shape", SHAPES)
def test_values_and_gradients(draw, seed, shape):
    draw.function("log_softmax" if seed in (0, 3) else "softmax", draw.normal(*shape, scale=3), 1)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("shape", SHAPES)
def test_special_values_stay_in_their_softmax(device, name, shape):
    x = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    for offset, value in enumerate([math.nan, math.inf, -math.inf]):
        x.view(-1)[offset * 23 :: 211] = value
    assert_close(getattr(to_pydl(x, device), name)(1), getattr(x, name)(1))
