"""Products large enough for Hopper's warpgroup kernel, whose sizes therefore grow with the card."""

import itertools

import pytest
import torch

import pydl
from tests.cuda.precision import check_convolution, matmul_precision, on_gpu, relative_error, up_to_tf32
from tests.oracle import to_pydl, to_torch

pytestmark = pytest.mark.gpu

# Of the number of multiprocessors: batch, m, n, k.
SHAPES = {
    "narrow": lambda count: (1, 400 * count, 23, 164),
    "medium": lambda count: (1, 300 * count + 4, 60, 132),
    "wide, in pairs": lambda count: (1, 256 * count - 2, 250, 100),
    "unaligned": lambda count: (1, 128 * count + 1, 121, 167),
    "few rows": lambda count: (1, 60, 256 * count, 132),
    "long sums": lambda count: (1, 124, 120, 400 * count),
    "batch": lambda count: (count + 1, 116, 104, 200),
}


@pytest.fixture
def count():
    return pydl.cuda.get_device_properties().multi_processor_count


def check(ours, a, b, bound, bias=0):
    assert relative_error(to_torch(ours), a.double() @ b.double() + bias, a.double().abs() @ b.double().abs()) < bound


@up_to_tf32
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_product_in_every_order(count, shape, precision, bound):
    batch, m, n, k = shape(count)
    a, b = torch.randn(batch, m, k), torch.randn(batch, k, n)
    with matmul_precision(precision):
        for flip_a, flip_b in itertools.product([False, True], repeat=2):
            check(on_gpu(a, flip_a) @ on_gpu(b, flip_b), a, b, bound)


@up_to_tf32
def test_either_operand_serves_a_whole_batch(count, precision, bound):
    one, many = torch.randn(120, 200), torch.randn(count, 200, 120)
    with matmul_precision(precision):
        check(on_gpu(one).expand(count, -1, -1) @ on_gpu(many), one, many, bound)
        check(on_gpu(many).mT @ on_gpu(one).T.expand(count, -1, -1), many.mT, one.T, bound)


@up_to_tf32
@pytest.mark.parametrize("name", ["medium", "few rows", "unaligned", "long sums"])
def test_bias(count, name, precision, bound):
    _, m, n, k = SHAPES[name](count)
    x, weight, bias = torch.randn(m, k), torch.randn(n, k), torch.randn(n)
    with matmul_precision(precision):
        check(pydl.nn.functional.linear(on_gpu(x), on_gpu(weight), on_gpu(bias)), x, weight.T, bound, bias)


@up_to_tf32
def test_rows_of_any_scale_are_equally_accurate(count, precision, bound):
    a = torch.randn(256 * count, 128) * 2.0 ** torch.randint(-40, 41, (256 * count, 1))
    b = torch.randn(128, 81) * 2.0 ** torch.arange(-40, 41)
    with matmul_precision(precision):
        check(on_gpu(a) @ on_gpu(b), a, b, bound)


@pytest.mark.parametrize(("precision", "bound"), [("highest", 5e-7), ("high", 5e-5)])
@pytest.mark.parametrize("flip", [False, True])
def test_sums_do_not_drift(count, flip, precision, bound):
    a, b = torch.rand(128 * count, 1024), torch.rand(1024, 60)
    exact = a.double() @ b.double()
    with matmul_precision(precision):
        ours = to_torch(on_gpu(a) @ on_gpu(b, flip))
    assert ((ours - exact) / exact).mean().abs() < bound


@up_to_tf32
@pytest.mark.parametrize("flip", [False, True])
def test_extreme_values_give_the_results_of_plain_arithmetic(count, flip, precision, bound):
    a, b = torch.randn(256 * count, 128), torch.randn(128, 100)
    b[3, :5] = torch.tensor([1.0, -1.0, 0.0, 0.5, 2.0])  # these have no low part for the infinity to multiply
    a[0, 3], a[1, 3], a[200, 7], b[127, 20], b[50, 99] = torch.inf, -torch.inf, torch.nan, torch.inf, torch.nan
    if precision == "highest":
        a[:, 60:62], b[60:62] = 2.0**-126, 2.0**-126
        a[70, 60] = b[61, 30] = torch.finfo(torch.float32).max
    exact, scale = a.double() @ b.double(), a.double().abs() @ b.double().abs()
    finite = exact.isfinite()
    with matmul_precision(precision):
        ours = to_torch(on_gpu(a, flip) @ on_gpu(b))
    torch.testing.assert_close(ours[~finite].double(), exact[~finite], equal_nan=True)
    assert relative_error(ours[finite], exact[finite], scale[finite]) < bound


def test_products_add_to_a_result(count):
    # The fused output layer sums its weight's gradient over blocks of rows.
    x, weight, labels = torch.randn(1100, 64), torch.randn(128 * count, 64) / 8, torch.randint(128 * count, (1100,))
    ours, exact = to_pydl(weight, "cuda").requires_grad_(), weight.double().requires_grad_()
    pydl.nn.functional.linear_cross_entropy(on_gpu(x), ours, None, to_pydl(labels, "cuda")).backward()
    torch.nn.functional.cross_entropy(x.double() @ exact.T, labels).backward()
    assert (to_torch(ours.grad) - exact.grad).norm() < 1e-6 * exact.grad.norm()


# The shapes of one multiprocessor's x and of the weight, and the options.
CONVOLUTIONS = {
    "plain": ((3, 32, 9, 11), (40, 32, 3, 3), {"padding": 1}),
    "padded channels": ((3, 3, 21, 19), (30, 3, 5, 5), {"padding": 2}),
    "strided": ((2, 24, 24, 22), (72, 24, 3, 2), {"stride": 2, "dilation": (1, 2)}),
    "groups": ((2, 42, 12, 12), (64, 21, 3, 3), {"groups": 2}),
}


@up_to_tf32
@pytest.mark.parametrize("case", CONVOLUTIONS.values(), ids=CONVOLUTIONS)
def test_convolution(count, case, precision, bound):
    (images, *image), weight, options = case
    operands = [torch.randn(images * count, *image), torch.randn(weight), torch.randn(weight[0])]
    with matmul_precision(precision):
        check_convolution("conv2d", operands, options, bound)
