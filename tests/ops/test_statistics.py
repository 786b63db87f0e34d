"""Reductions, scans, selection, counting and distances, at sizes that reach each of their kernels' paths."""

import math

import numpy as np
import pytest
import torch

import pydl
from tests.oracle import assert_close, to_pydl

pytestmark = pytest.mark.kernels


@pytest.fixture(autouse=True)
def _three_threads(set_threads):
    set_threads(3)


def agree(function, *inputs, device, tolerance=3e-6):
    """Compares the results, and the gradients of the first, with PyTorch's in float64."""

    def observe(library, tensors):
        results = function(library, *tensors)
        results = list(results) if isinstance(results, tuple | list) else [results]
        if leaves := [tensor for tensor in tensors if tensor.requires_grad]:
            seed = np.random.default_rng(0).standard_normal(tuple(results[0].shape)).astype(np.float32)
            seed = library.tensor(seed, dtype=results[0].dtype).to(results[0].device)
            results += library.autograd.grad(results[0], leaves, seed)
        return results

    wide = [t.detach().double().requires_grad_(t.requires_grad) if t.is_floating_point() else t for t in inputs]
    for ours, exact in zip(observe(pydl, [to_pydl(t, device) for t in inputs]), observe(torch, wide), strict=True):
        if not exact.is_floating_point():
            assert_close(ours, exact)
            continue
        scale = exact.detach().nan_to_num(0, 0, 0).abs().max().item() if exact.numel() else 0
        assert_close(ours, exact.to(inputs[0].dtype), rtol=tolerance, atol=tolerance * scale)


def leaf(*shape):
    return torch.randn(shape).requires_grad_()


LANES = [(37, 3, 1), (21, 16, 1), (19, 70, 1), (18, 500, 1), (1, 50_001, 1), (1, 20_003, 2), (2, 141, 17), (3, 6, 300)]


@pytest.mark.parametrize("shape", LANES, ids=str)
@pytest.mark.parametrize("name", ["sum", "amax", "amin", "var", "std", "norm", "nansum", "nanmean", "prod"])
def test_reductions(name, shape, device):
    x = 1 + torch.randn(shape) / (1000 if name == "prod" else 1)
    if name.startswith("nan"):
        x[:, 1:][torch.rand(shape)[:, 1:] < 0.3] = math.nan
    tolerance = 5e-5 if name == "prod" else 3e-6
    agree(lambda _, x: getattr(x, name)(dim=1), x.requires_grad_(), device=device, tolerance=tolerance)


@pytest.mark.parametrize("shape", LANES, ids=str)
def test_integer_reductions(shape, device):
    x = torch.randint(-1000, 1000, shape)
    agree(lambda _, x: [x.sum(1), *x.aminmax(dim=1), (x > 0).count_nonzero(1), (x > 990).any(1)], x, device=device)


@pytest.mark.parametrize("shape", LANES, ids=str)
def test_the_first_of_equal_extremes_wins(shape, device):
    x = torch.randint(shape[1] // 4 + 2, shape).float()
    agree(lambda _, x: [*x.max(1), *x.long().min(1)], x, device=device)
    x[torch.rand(shape) < 3 / shape[1]] = math.nan
    agree(lambda _, x: [*x.max(1), *x.min(1)], x, device=device)


@pytest.mark.parametrize("shape", LANES, ids=str)
def test_equal_values_have_no_spread(shape, device):
    assert not pydl.full(shape, 1234.567, device=device).std(1).any()


def test_variance_over_axes_that_are_not_neighbours(device):
    agree(
        lambda _, x: x.transpose(0, 1).var((0, 3)),
        (torch.randn(4, 5, 1, 6, 7) + 100).requires_grad_(),
        device=device,
        tolerance=5e-5,
    )


@pytest.mark.parametrize("shape", [(40, 3, 1), (2, 3, 40), (1, 200, 3)], ids=str)
def test_norms_neither_overflow_nor_vanish(shape, device):
    x = torch.randn(shape) * 10.0 ** torch.randint(-35, 35, (shape[0], 1, shape[2]))
    assert_close(to_pydl(x, device).norm(dim=1), x.double().norm(dim=1).float(), rtol=1e-6, atol=0)


def test_nansum_keeps_the_nan_of_opposite_infinities(device):
    x = torch.tensor([[[math.inf, -math.inf], [1, math.nan]]] * 2)
    agree(lambda _, x: [x.nansum((0, 2)), x[:, 1].nansum(dtype=x.long().dtype)], x, device=device)


@pytest.mark.parametrize("shape", [(37, 3, 1), (3, 1001, 1), (1, 803, 2), (2, 7, 300)], ids=str)
@pytest.mark.parametrize("name", ["cumsum", "cumprod", "logcumsumexp", "cummax", "cummin", "diff"])
def test_scans(name, shape, device):
    x = 1 + torch.randn(shape) / 100 if name == "cumprod" else torch.randn(shape).round(decimals=1)
    agree(lambda _, x: getattr(x, name)(dim=1), x.requires_grad_(), device=device)


@pytest.mark.parametrize("name", ["prod", "cumprod"])
def test_gradients_of_products_with_zeros(name, device):
    x = 1 + torch.rand(4, 9)
    x[1, 3] = x[2, 0] = x[2, 8] = 0
    agree(lambda _, x: getattr(x, name)(1), x.requires_grad_(), device=device)


def test_running_sums_of_weights_never_fall(device):
    weights = torch.rand(4000) * 10.0 ** torch.randint(-12, 1, (4000,)) * (torch.rand(4000) < 0.5)
    assert (to_pydl(weights, device).cumsum(0).diff() >= 0).all()


@pytest.mark.parametrize("dim", [0, 1])
def test_scans_of_special_values(dim, device):
    x = torch.randn(90, 90) * 300
    for value in (math.nan, math.inf, -math.inf):
        x[torch.rand(90, 90) < 0.005] = value
    x[:3, :3] = -math.inf
    agree(lambda _, x: [x.logcumsumexp(dim), x.cumsum(dim), *x.cummax(dim), *x.cummin(dim)], x, device=device)


def test_masked_terms_of_logcumsumexp_get_no_gradient(device):
    x = pydl.tensor([-math.inf, -math.inf, 500, -math.inf, 500], device=device, requires_grad=True)
    x.logcumsumexp(0).sum().backward()
    assert x.grad.tolist() == pytest.approx([0, 0, 2.5, 0, 0.5], rel=1e-4)


def test_second_derivative_of_logcumsumexp_by_a_gradient_of_zero():
    x, seed = pydl.randn(5, dtype=pydl.float64).requires_grad_(), pydl.zeros(5, dtype=pydl.float64).requires_grad_()
    (first,) = pydl.autograd.grad(x.logcumsumexp(0), x, seed, create_graph=True)
    # Each result's derivatives add up to 1.
    assert pydl.autograd.grad(first.sum(), seed)[0].tolist() == pytest.approx([1] * 5)


def rows_of(kind, shape):
    rising = torch.arange(math.prod(shape)).view(shape)
    return {
        "normal": torch.randn(shape),
        "float64": torch.randn(shape, dtype=torch.float64),
        "ties": torch.randint(-2, 3, shape).float() * torch.randn(shape).sign(),
        "masked": torch.randn(shape).masked_fill(torch.rand(shape) < 0.98, -math.inf),
        "rising": rising.float(),
        "periodic": (rising % 16 * 1000 + rising // 16).int(),
        "equal": torch.ones(shape, dtype=torch.uint8),
        "narrow": torch.randint(-300, 300, shape),
        "wide": torch.randint(-(2**63), 2**63 - 1, shape),
    }[kind]


@pytest.mark.parametrize("shape", [(37, 2), (19, 32), (2, 9), (3, 70), (2, 300), (2, 2500)], ids=str)
@pytest.mark.parametrize(
    "kind", ["normal", "float64", "ties", "masked", "rising", "periodic", "equal", "narrow", "wide"]
)
def test_selection_agrees_with_a_stable_sort(kind, shape, device):
    x = rows_of(kind, shape)
    ours, length = to_pydl(x, device), shape[1]
    for descending in (True, False):
        values, indices = x.sort(dim=1, descending=descending, stable=True)
        for k in {min(length, k) for k in (1, 11, 40, length // 3 + 1, length)} if device == "cpu" else {2}:
            assert_close(ours.topk(k, largest=descending), (values[:, :k], indices[:, :k]), rtol=0, atol=0)
    for k in {1, length // 7 + 1, length} if device == "cpu" else {length // 7 + 1}:
        assert_close(ours.kthvalue(k), (values[:, k - 1], indices[:, k - 1]), rtol=0, atol=0)
    middle = (length - 1) // 2
    assert_close(ours.median(1), (values[:, middle], indices[:, middle]), rtol=0, atol=0)
    assert_close(ours.median(), x.median(), rtol=0, atol=0)


@pytest.mark.parametrize("interpolation", ["linear", "lower", "higher", "nearest", "midpoint"])
@pytest.mark.parametrize("q", [0, 0.25, 0.8125, 1])
def test_one_quantile(q, interpolation, device):
    x = torch.randn(203, 3)
    agree(lambda _, x: x.quantile(q, 0, interpolation=interpolation), x.clone().requires_grad_(), device=device)
    x[7, 1] = math.nan
    agree(lambda _, x: x.quantile(q, 0, interpolation=interpolation), x, device=device)


def test_gradient_by_the_quantile(device):
    agree(
        lambda _, x, q: x.quantile(q, 1),
        leaf(3, 90),
        torch.tensor([0.25, 0.625], requires_grad=True),
        device=device,
        tolerance=2e-5,
    )


def test_renorm_in_place(device):
    agree(lambda _, x: (x * 1).renorm_(2, 1, 2.0), leaf(5, 4), device=device)


@pytest.mark.parametrize("length", [5, 100])
def test_the_first_nan_is_the_median(length, device):
    x = torch.randn(20, length)
    x[torch.rand(20, length) < 1 / length] = math.nan
    values, indices = to_pydl(x, device).median(1)
    assert_close(values, x.median(1).values)
    assert_close(indices, x.isnan().int().argmax(1).where(x.isnan().any(1), x.median(1).indices))


@pytest.mark.parametrize("shape", [(40, 7), (3, 150), (150, 3)], ids=str)
@pytest.mark.parametrize(("dtype", "gap"), [("uint8", 80), ("int32", -341), ("int64", 342), ("float32", 1)])
@pytest.mark.parametrize("dim", [0, 1])
def test_mode_gives_the_last_occurrence(dim, dtype, gap, shape, device):
    x = (torch.randint(4, shape) * gap).to(getattr(torch, dtype))
    expected = x.mode(dim, True).values
    last = x.size(dim) - 1 - (x == expected).flip(dim).int().argmax(dim, True)
    assert_close(to_pydl(x, device).mode(dim, True), (expected, last))


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (0, 3, "uint8"),
        (200, 256, "uint8"),
        (-400, 400, "int32"),
        (2**62, 2**62 + 50, "int64"),
        (-(2**63), 2**63 - 1, "int64"),
    ],
)
@pytest.mark.parametrize("name", ["unique", "unique_consecutive"])
def test_unique(name, low, high, dtype, device):
    x = torch.randint(low, high, (30, 20), dtype=getattr(torch, dtype))
    agree(lambda m, x: getattr(m, name)(x.t(), return_inverse=True, return_counts=True), x, device=device)
    agree(lambda m, x: [getattr(m, name)(x), getattr(m, name)(x[:, 0].float()).long()], x, device=device)


@pytest.mark.parametrize(("count", "bins"), [(0, 1), (30, 500), (40_003, 3), (40_003, 700)])
def test_histograms(count, bins, device):
    x = torch.randint(bins, (count,))
    agree(lambda _, x: [x.bincount(), x.int()[::2].bincount(minlength=9)], x, device=device)
    centres = x + 0.5
    centres[:2] = torch.tensor([math.nan, math.inf])[:count]
    agree(lambda _, x: x.histc(bins + 1, 1, bins + 2), centres, device=device)


@pytest.mark.parametrize("right", [False, True])
@pytest.mark.parametrize("length", [0, 1, 13, 200])
def test_searchsorted(length, right, device):
    values = torch.randn(101).round(decimals=1)
    values[5], values[9] = math.inf, -0.0
    bounds = torch.randn(length).round(decimals=1).sort().values
    agree(lambda m, a, b: m.searchsorted(a, b, right=right), bounds, values, device=device)


@pytest.mark.parametrize("p", [0, 0.5, 1, 2, 3, math.inf])
@pytest.mark.parametrize(("rows", "depth"), [(2, 1), (23, 20), (5, 450)])
def test_distances(rows, depth, p, device):
    x, y = leaf(rows, depth), leaf(2, 1, 3, depth)
    tolerance = 3e-6 if p in (0, 1, 2, math.inf) else 2e-5
    agree(lambda m, x: m.nn.functional.pdist(x, p), x, device=device, tolerance=tolerance)
    agree(lambda m, x, y: m.cdist(x.expand(3, -1, -1), y, p), x, y, device=device, tolerance=tolerance)


@pytest.mark.parametrize("p", [-1, 1, 2, 3, math.inf])
@pytest.mark.parametrize("shape", [(5,), (2, 37, 3), (3, 9001)], ids=str)
def test_pairwise_distances_without_a_gradient(shape, p, device):
    x, y = torch.randn(shape), torch.randn(shape) + 9
    agree(
        lambda m, x, y: [m.pairwise_distance(x, y, p, 0.25, keepdim) for keepdim in (False, True)], x, y, device=device
    )


def test_many_distances():
    agree(lambda m, x: m.pdist(x), leaf(301, 13), device="cpu")
    agree(lambda m, a, b: m.cdist(a, b), leaf(40, 25, 5), leaf(40, 21, 5), device="cpu")


@pytest.mark.parametrize(("first", "second"), [((30, 7), (5, 7)), ((2, 1, 3, 9), (2, 1100, 9))], ids=str)
def test_distances_by_a_product(first, second, device):
    agree(lambda m, a, b: m.cdist(a, b), leaf(*first), leaf(*second), device=device, tolerance=1e-5)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_distances_neither_overflow_nor_vanish(scale, device):
    agree(lambda m, x: m.pdist(x), torch.randn(9, 3) * scale, device=device)


@pytest.mark.parametrize("mode", ["use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist"])
def test_equal_points_have_no_distance_and_no_gradient(mode, device):
    x = pydl.tensor([[1.0, 2], [1, 2]], device=device, requires_grad=True)
    distances = pydl.cdist(x, x, compute_mode=mode)
    (distances.sum() + pydl.pdist(x).sum()).backward()
    assert distances.tolist() == x.grad.tolist() == [[0, 0], [0, 0]]


@pytest.mark.parametrize("shape", [(0, 3), (1, 3), (4, 0)], ids=str)
def test_distances_of_nothing(shape, device):
    x = pydl.ones(shape, device=device, requires_grad=True)
    results = pydl.pdist(x), pydl.cdist(x, x), pydl.cdist(x, x, compute_mode="use_mm_for_euclid_dist")
    sum(result.sum() for result in results).backward()
    rows = shape[0]
    assert_close(results, (torch.zeros(rows * (rows - 1) // 2), torch.zeros(rows, rows), torch.zeros(rows, rows)))
    assert_close(x.grad, torch.zeros(shape))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: pydl.pdist(x),
        lambda x: pydl.pdist(x, 3),
        lambda x: pydl.cdist(x[:2], x[2:]),
        lambda x: pydl.cdist(x[:2], x[2:], compute_mode="use_mm_for_euclid_dist"),
    ],
)
def test_second_derivatives_of_distances(function):
    def gradient(x):
        return pydl.autograd.grad(function(x).square().sum(), x, create_graph=True)[0]

    assert pydl.autograd.gradcheck(gradient, [pydl.randn(4, 3, dtype=pydl.float64).requires_grad_()])


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        ("x.kthvalue(4)", ValueError, "from 1 to 3"),
        ("x[:0].median(0)", IndexError, "empty"),
        ("x[:0].mode(0)", IndexError, "empty"),
        ("x[:0].quantile(0.5)", IndexError, "no elements"),
        ("x.quantile(1.5)", ValueError, r"\[0, 1\]"),
        ("x.quantile(0.5, interpolation='cubic')", ValueError, "cubic"),
        ("x[0].bincount()", TypeError, "integers"),
        ("x.long().bincount()", ValueError, "1-D"),
        ("x[0].long().bincount(x)", ValueError, "weights"),
        ("x.histc(0)", ValueError, "0 bins"),
        ("(x / 0).histc()", ValueError, "finite"),
        ("x.long().nanmean()", TypeError, "floating"),
        ("x.diff(-1)", ValueError, "negative"),
        ("x.unique(dim=2)", IndexError, "dim 2"),
        ("x[None].cov()", ValueError, "2-D"),
        ("x.renorm(0, 0, 1)", ValueError, "p > 0"),
        ("pydl.cdist(x, x.t())", ValueError, r"\(3, 2\)"),
        ("pydl.cdist(x, x, -1)", ValueError, "negative"),
        ("pydl.cdist(x, x, 2, 'quickly')", ValueError, "quickly"),
        ("pydl.pdist(x[0])", ValueError, "2 axes"),
    ],
)
def test_bad_input(expression, error, message):
    with pytest.raises(error, match=message):
        eval(expression, {"pydl": pydl, "x": pydl.ones(2, 3)})


def test_quantiles_from_a_list(device):
    x = torch.randn(3, 9)
    assert_close(to_pydl(x, device).quantile([0.1, 1], 1), x.quantile(torch.tensor([0.1, 1]), 1))


def test_top_none_of_a_scalar(device):
    assert_close(pydl.tensor(3.0, device=device).topk(0), torch.tensor(3.0).topk(0))


def test_no_differences_leave_out_the_ends(device):
    agree(lambda _, x: x.diff(0, prepend=x, append=x), leaf(4), device=device)


@pytest.mark.parametrize(
    ("values", "ends"), [([1e9, 1e9], ()), ([-3e38, 3e38, 0], ()), ([-1, 2, 2e38], (-1e39, 1e39))], ids=str
)
def test_histogram_over_a_range_that_float32_cannot_hold(values, ends, device):
    x = torch.tensor(values)
    assert_close(to_pydl(x, device).histc(5, *ends), x.double().histc(5, *ends).float())


def test_gradient_of_a_distance_too_small_to_divide_by():
    x = pydl.tensor([[3e-30, 4e-30]], requires_grad=True)
    (pydl.cdist(x, pydl.zeros(5, 2)) * 1e10).sum().backward()
    assert_close(x.grad, pydl.tensor([[3e10, 4e10]]))


@pytest.mark.parametrize(
    ("expression", "rows"), [("m.cdist(x, y)", 4), ("m.cdist(x, y)", 26), ("x.logcumsumexp(0)", 4)]
)
def test_the_result_may_be_written_to_before_backward(expression, rows, device):
    def masked(m, x, y):
        result = eval(expression, {"m": m, "x": x, "y": y})
        return (result.clone() if m is torch else result).fill_diagonal_(0)

    agree(masked, leaf(rows, rows), torch.randn(rows, rows), device=device)
