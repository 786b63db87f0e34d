"""Matrix products on the GPU, against float64."""

import itertools

import pytest
import torch

import pydl
from tests.cuda.precision import each_precision, has_tensor_cores, matmul_precision, on_gpu, relative_error
from tests.oracle import to_pydl, to_torch

pytestmark = pytest.mark.gpu

# batch, m, n, k. On the emulator's 4 multiprocessors these reach every size of tile, whole and split.
SHAPES = {
    "scalar": (1, 1, 1, 1),
    "tiny": (3, 5, 7, 3),
    "row": (1, 1, 300, 130),
    "column": (1, 300, 1, 130),
    "aligned": (1, 128, 64, 96),
    "ragged": (2, 70, 33, 45),
    "ragged large tiles": (4, 101, 99, 37),
    "split": (2, 12, 20, 2000),
    "ragged split": (1, 65, 3, 1031),
}


def product(a, b):
    return to_torch(on_gpu(a) @ on_gpu(b))


@each_precision
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_product_in_every_order(shape, precision, bound):
    batch, m, n, k = shape
    a, b = torch.randn(batch, m, k), torch.randn(batch, k, n)
    exact, scale = a.double() @ b.double(), a.double().abs() @ b.double().abs()
    with matmul_precision(precision):
        for flip_a, flip_b in itertools.product([False, True], repeat=2):
            ours = to_torch(on_gpu(a, flip_a) @ on_gpu(b, flip_b))
            assert relative_error(ours, exact, scale) < bound


@each_precision
def test_large_tiles_on_every_multiprocessor(precision, bound):
    rows = 128 * pydl.cuda.get_device_properties().multi_processor_count - 4
    a, b = torch.randn(rows, 100), torch.randn(100, 120)
    exact, scale = a.double() @ b.double(), a.double().abs() @ b.double().abs()
    with matmul_precision(precision):
        for flip_a, flip_b in itertools.product([False, True], repeat=2):
            assert relative_error(to_torch(on_gpu(a, flip_a) @ on_gpu(b, flip_b)), exact, scale) < bound


@each_precision
def test_rows_of_any_scale_are_equally_accurate(precision, bound):
    a = torch.randn(81, 96) * 2.0 ** torch.arange(-40, 41)[:, None]
    b = torch.randn(96, 81) * 2.0 ** torch.arange(-40, 41)
    with matmul_precision(precision):
        ours = product(a, b)
    assert relative_error(ours, a.double() @ b.double(), a.double().abs() @ b.double().abs()) < bound


def test_large_tiles_split_along_a_long_sum_without_drift():
    # Positive terms show the bias of an accumulator that truncates: it would be 8e-6 here.
    a, b = torch.rand(68, 4096), torch.rand(4096, 68)
    exact = a.double() @ b.double()
    error = (product(a, b) - exact) / exact
    assert error.mean().abs() < 5e-7
    assert error.abs().max() < 3e-6


@pytest.mark.parametrize(("precision", "least", "most"), [("high", 1e-4, 4e-4), ("medium", 1e-3, 3e-3)])
def test_lower_precision_rounds_without_bias(precision, least, most):
    a, b = torch.randn(64, 64), torch.randn(64, 64)
    exact = a.double() @ b.double()
    with matmul_precision(precision):
        error = product(a, b) - exact
    if has_tensor_cores():
        assert least < error.norm() / exact.norm() < most
    else:
        assert error.norm() / exact.norm() < 1e-6
    assert (error * exact).sum().abs() / exact.square().sum() < most / 8


@each_precision
@pytest.mark.parametrize("k", [40, 600])
def test_infinities_and_nans_are_those_of_plain_arithmetic(k, precision, bound):
    a, b = torch.randn(70, k), torch.randn(k, 40)
    b[3, :5] = torch.tensor([1.0, -1.0, 0.0, 0.5, 2.0])  # these have no low part for the infinity to multiply
    a[0, 3], a[1, 3], a[2, 7], b[k - 1, 20] = torch.inf, -torch.inf, torch.nan, torch.inf
    a[4, 9] = torch.tensor(0x7FFFFFFF, dtype=torch.int32).view(torch.float32)  # the NaN that a GPU makes
    terms = a.double()[:, :, None] * b.double()
    exact, finite = terms.sum(1), terms.sum(1).isfinite()
    with matmul_precision(precision):
        ours = product(a, b)
    torch.testing.assert_close(ours[~finite].double(), exact[~finite], equal_nan=True)
    assert relative_error(ours[finite], exact[finite], terms.abs().sum(1)[finite]) < bound


def test_largest_float_stays_finite():
    a = torch.zeros(64, 64).fill_diagonal_(torch.finfo(torch.float32).max)
    assert torch.equal(product(a, torch.eye(64) / 2), a / 2)


@pytest.mark.parametrize("offset", [0, 1, 2, 4])
def test_slices_never_read_their_neighbours(offset):
    a, b = torch.full((44, 56), torch.nan), torch.full((56, 48), torch.nan)
    a_part, b_part = (slice(2, 42), slice(offset, offset + 44)), (slice(1, 45), slice(offset, offset + 36))
    a[a_part], b[b_part] = torch.randn(40, 44), torch.randn(44, 36)
    ours = to_torch(on_gpu(a)[a_part] @ on_gpu(b)[b_part])
    torch.testing.assert_close(ours, a[a_part] @ b[b_part])


def test_one_operand_serves_a_whole_batch():
    a, b = torch.randn(20, 36), torch.randn(3, 36, 24)
    torch.testing.assert_close(product(a, b), a @ b)


@pytest.mark.parametrize(("inputs", "outputs"), [(40, 36), (41, 35), (700, 8)])
def test_bias_is_added_once(inputs, outputs):
    arguments = torch.randn(30, inputs) / inputs**0.5, torch.randn(outputs, inputs), torch.randn(outputs)
    ours = pydl.nn.functional.linear(*(to_pydl(argument, "cuda") for argument in arguments))
    torch.testing.assert_close(to_torch(ours), torch.nn.functional.linear(*arguments))
