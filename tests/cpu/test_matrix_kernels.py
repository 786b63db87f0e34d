"""Products and other kernels at sizes that reach each algorithm and each way of cutting the work, against float64."""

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
    "small": (7, 21, 5),
    "small, one column": (9, 1, 27),
    "tiny": (2, 3, 2),
    "many short rows": (2003, 1, 35),
    "one row against short ones": (1, 67, 5),
    "two columns": (531, 2, 411),
    "five columns, shallow": (531, 5, 13),
    "an inner axis of three": (67, 301, 3),
    "one row, narrow": (1, 21, 1300),
    "one row, large": (1, 2501, 1103),
    "two rows": (2, 700, 301),
    "few rows": (11, 515, 130),
    "three rows": (3, 333, 205),
    "four rows": (4, 1024, 77),
    "few rows, a power of two apart": (6, 512, 150),
    "a batch of a layer": (32, 433, 601),
    "an odd batch of a layer": (47, 309, 90),
    "one long dot product": (1, 1, 200_003),
    "a few long dot products": (2, 3, 65_536),
    "few columns": (301, 17, 203),
    "one column": (333, 1, 257),
    "deep": (9, 21, 9001),
    "tall": (1500, 13, 40),
    "several blocks": (131, 600, 530),
    "several tasks for one packing": (701, 90, 600),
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
@pytest.mark.parametrize("shape", [(5, 7, 9, 11), (1, 3, 70, 61), (6, 20, 53)])
@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_of_row_major_images(shape, training, threads):
    def normalize(lib, x, weight, bias):
        mean, variance = (lib.full((shape[1],), value, dtype=x.dtype) for value in (0.3, 1.7))
        return lib.nn.functional.batch_norm(x + 5, mean, variance, weight, bias, training)

    check(normalize, shape, shape[1:2], shape[1:2], tolerance=2e-6)


@pytest.mark.parametrize("shape", [(2, 57, 906), (3, 300, 5), (1, 3, 2), (40, 17, 2)])
@pytest.mark.parametrize("op", ["softmax", "log_softmax"])
def test_softmax_of_an_inner_axis(shape, op, threads):
    check(lambda lib, x: getattr(lib, op)(3 * x, 1), shape, tolerance=1e-6)


@pytest.mark.parametrize("queries, depth", [(1, 56), (3, 7), (2, 32)])
def test_attention_of_few_queries(queries, depth, threads):
    keys = (2, 3, 130, depth)
    check(
        lambda lib, *inputs: lib.nn.functional.scaled_dot_product_attention(*inputs),
        (2, 3, queries, depth),
        keys,
        keys,
        tolerance=2e-6,
    )


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("op", ["adaptive_max_pool2d", "adaptive_avg_pool2d"])
def test_pooling_of_few_planes(op, size, threads):
    check(lambda lib, x: getattr(lib.nn.functional, op)(x, size), (9, 2, 23, 17), tolerance=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_products_of_random_sizes_and_layouts(seed, threads):
    rng = np.random.default_rng([seed, threads])

    def operand(batch, rows, columns):
        """Part of a larger array, by rows or by columns, and perhaps the same for the whole batch."""
        by_columns, spare = rng.integers(2), rng.integers(3)
        shape = (columns, rows) if by_columns else (rows, columns)
        whole = pydl.tensor(rng.standard_normal((rng.choice([1, batch]), shape[0], shape[1] + spare), np.float32))
        part = whole[..., spare:].expand(batch, *shape)
        return part.transpose(1, 2) if by_columns else part

    for _ in range(60):
        m, n, k = (int(size) for size in rng.permutation(np.exp(rng.uniform(0, np.log([40, 300, 1500])))))
        batch = int(rng.choice([1, 1, 3]))
        a, b, bias = operand(batch, m, k), operand(batch, k, n), rng.standard_normal(n, np.float32)
        x, y = a.numpy().astype(np.float64), b.numpy().astype(np.float64)
        # The usual bound for a sum in float32, element by element.
        bound = 2.0**-23 * (k + 1) * (np.abs(x) @ np.abs(y) + np.abs(bias))
        assert (np.abs((a @ b).numpy() - x @ y) <= bound).all(), (m, n, k, a.stride(), b.stride())
        layer = pydl.nn.functional.linear(a[0], b[0].T, pydl.tensor(bias))
        assert (np.abs(layer.numpy() - (x[0] @ y[0] + bias)) <= bound[0]).all(), (m, n, k, a.stride(), b.stride())
