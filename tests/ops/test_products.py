import math

import pytest

import pydl
from tests.ops.cases import each
from tests.ops.harness import FLOATS, case, check
from tests.ops.test_cases import styles

pytestmark = pytest.mark.kernels

WHOLE = (*FLOATS, "int64")
CASES = [
    *each("m.outer(a, b); m.addr(c, a, b, beta=2, alpha=-3); m.kron(a, b)", "i", "j", "ij", dtypes=WHOLE),
    *each("m.addmv(a, c, b, beta=2, alpha=3); m.inner(c, b); m.inner(b, c); c.trace()", "i", "j", "ij", dtypes=WHOLE),
    *each("m.addr(b, a, b); m.addr(c, a, b, beta=0); (c * 1).addr_(a, b, alpha=2)", "i", "j", "ij", order=1),
    *each("a.addmv_(b, c, beta=0.5); m.addmv(a[:1], b, c); m.addmv(a, b, c, beta=0)", "i", "ij", "j", empty=False),
    *each("m.addmv(a, b.detach(), c.detach()); m.addmv(a, b, c).relu_(); b.mv(c).mul_(a)", "i", "ij", "j"),
    *each("m.addbmm(c, a, b, beta=0.5, alpha=2); m.addbmm(c[0], a, b)", "nij", "njk", "ik", empty=False),
    *each("m.addmm(c, a, b.T); m.addmm(c, a, b.T.contiguous().detach())", "ij", "kj", "k"),
    *each("a.baddbmm_(b, c); m.baddbmm(a, b, c, alpha=0.5)", "nik", "nij", "njk"),
    *each("m.inner(a, b); m.tensordot(a, b, ([-1], [2])); m.tensordot(a, b, [[], []])", "2ik", "j2k"),
    *each("m.kron(a.contiguous(), b.contiguous()); m.kron(b.contiguous(), a.contiguous())", "i2", "2j3"),
    *each("m.kron(a, b.contiguous()); m.inner(a, b)", "", "ij"),
    case("m.cross(a, b, 1)", "i3j", "i3j", dtypes=WHOLE),
    case("m.cross(a, b, 0)", "3ij", "31j", dtypes=WHOLE),
    case("m.linalg.cross(a, b)", "1j3", "ij3"),
    case("m.cross(a, b, -1)", "3", "3"),
    *each("m.outer(a, b); m.addr(c, a, b); c.trace()", "i:special", "j:special", "ij:special", order=0),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_agrees_with_pytorch(case, device):
    check(case, device, styles)


@pytest.mark.parametrize("shape", [(700, 3, 1), (5, 3, 301), (301, 3, 5)])
def test_cross_products_of_several_items(shape, device):
    a, b = pydl.randn(shape, device=device), pydl.randn(shape, device=device)
    expected = a.roll(-1, 1) * b.roll(1, 1) - a.roll(1, 1) * b.roll(-1, 1)
    assert (a.cross(b, 1) - expected).abs().max() < 2e-6
    assert not a.cross(a).any()


def test_a_long_trace_is_rounded_once(device):
    x = pydl.full((1,), 0.1, device=device).expand(10_000, 20_000)
    assert x.trace().item() == pytest.approx(math.fsum([x[0, 0].item()] * 10_000), rel=6e-8)


def test_a_factor_may_be_the_target(device):
    x = pydl.tensor([[1.0, 2], [3, 4]], device=device, requires_grad=True)
    y = x * 1
    y.addmm_(y, y).sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([[8, 12], [18, 26]], [[8, 12], [10, 14]])


def test_addr_multiplies_in_the_type_of_its_result(device):
    pixels = pydl.tensor([200, 3], dtype=pydl.uint8, device=device)
    assert pydl.zeros(2, 2, device=device).addr(pixels, pixels).tolist() == [[40000, 600], [600, 9]]


@pytest.mark.parametrize("value", [0.0, 1.0, 2.0])
def test_a_learnt_beta_gets_its_gradient(value, device):
    beta, v = pydl.tensor(value, device=device, requires_grad=True), pydl.ones(2, device=device)
    total = v.addmm(v.outer(v), v.outer(v).T, beta=beta).sum() + v.outer(v).addr_(v, v, beta=beta).sum()
    total.backward()
    assert (total.item(), beta.grad.item()) == (12 + 8 * value, 8)


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        ("v.mv(v)", ValueError, "mv: input must be 2-D"),
        ("x.mv(v)", ValueError, r"\(2, 3\) and \(4,\)"),
        ("v.outer(x)", ValueError, "outer: vec2 must be 1-D"),
        ("v.trace()", ValueError, "trace: input must be 2-D"),
        ("x.addmm(x, x)", ValueError, r"addmm: shapes \(2, 3\) and \(2, 3\)"),
        ("x.addmm(x, x.T)", ValueError, r"addmm: .*\(2, 3\) does not broadcast.*\(2, 2\)"),
        ("x.addr(v[:1], v[:3])", ValueError, r"addr: .*\(2, 3\) does not broadcast.*\(1, 3\)"),
        ("v[:2].addmm_(x, x.T)", ValueError, r"addmm_: .*\(2, 2\).*\(2,\)"),
        ("v.long().addmv_(v.outer(v), v)", TypeError, "addmv_: .*float32"),
        ("v[0].addbmm(x.view(2, 1, 3), x.view(3, 2, 1))", ValueError, "addbmm: expected two equal batches"),
        ("pydl.tensordot(x, x, 1)", ValueError, r"tensordot: axes \(1,\) of \(2, 3\) do not match"),
        ("pydl.tensordot(x, v, 2)", ValueError, "cannot sum over 2 axes"),
        ("pydl.tensordot(x, x, ([0, 0], [0, 1]))", ValueError, "tensordot"),
        ("pydl.tensordot(x, x, ([2], [0]))", IndexError, "tensordot: dim 2"),
        ("pydl.tensordot(v[0], v[0], ([0], [0]))", IndexError, "no axes"),
        ("pydl.tensordot(x, x, 1.0)", TypeError, "two lists"),
        ("x.cross(x, 0)", ValueError, "axis 0 must have size 3"),
        ("v[0].cross(v[0])", ValueError, "size 3"),
    ],
)
def test_errors(expression, error, message, device):
    with pytest.raises(error, match=message):
        eval(expression, {"pydl": pydl, "x": pydl.ones(2, 3, device=device), "v": pydl.ones(4, device=device)})
