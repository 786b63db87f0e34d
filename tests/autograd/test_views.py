"""In-place writes, views, and the gradients through them."""

import numpy as np
import pytest
import torch

import pydl
from tests.oracle import assert_close, to_pydl

VIEWS = [
    lambda t: t,
    lambda t: t.transpose(0, -1),
    lambda t: t[..., 1:] if t.ndim and t.size(-1) > 1 else t,
    lambda t: t[::2] if t.ndim else t,
    lambda t: t[-1] if t.ndim else t,
    lambda t: t.unsqueeze(0),
    lambda t: t.diagonal() if t.ndim > 1 else t,
    lambda t: t.view(-1) if t.is_contiguous() else t,
]
WRITES = [
    lambda t, w: t.mul_(3),
    lambda t, w: t.add_(w),
    lambda t, w: t.copy_(t.clone().sin() * w),
    lambda t, w: t.zero_(),
    lambda t, w: t.masked_fill_(t > 0.5, 2),
    lambda t, w: t.__setitem__(t < 0, w),
    lambda t, w: t.sub_(w * w),
]


@pytest.mark.parametrize("seed", range(60))
def test_random_programs(seed, device):
    """Views of views are made and written in random order. Each must keep the right values and history."""

    def run(m, x, w):
        rng = np.random.default_rng(seed)
        if seed % 3 == 0:
            base = m.zeros_like(x)
            base[0] = w  # gains a history only by being written to
        elif seed % 3 == 1:
            base = x * 1
        else:
            base = m.nn.functional.conv2d(x, m.eye(3, device=x.device).view(3, 3, 1, 1))
        views, total = [base], w + x.sum()
        for _ in range(12):
            chosen = views[rng.integers(len(views))]
            if rng.random() < 0.55:
                views.append(VIEWS[rng.integers(len(VIEWS))](chosen))
            else:
                WRITES[rng.integers(len(WRITES))](chosen, w)
            total = total + views[rng.integers(len(views))].clone().square().mean()
        return views, m.autograd.grad(total, (x, w))

    x, w = torch.randn(2, 3, 4, 3, requires_grad=True), torch.tensor(0.7, requires_grad=True)
    assert_close(run(pydl, to_pydl(x, device), to_pydl(w, device)), run(torch, x, w), rtol=1e-5)


@pytest.mark.parametrize(
    "statement",
    [
        "m += m.t()",
        "m[:1, :1].expand(3, 3).add_(1)",
        "m.view(4)[1:].copy_(m.view(4)[:3])",
        "m.mul_(m[0])",
        "m.view(4).unfold(0, 2, 1).add_(1)",
    ],
)
def test_overlapping_writes_raise_or_read_the_old_values(statement, device):
    m = pydl.tensor([[1.0, 2], [3, 4]], device=device)
    right = {"m += m.t()": [[2, 5], [5, 8]], "m.mul_(m[0])": [[1, 4], [3, 8]]}.get(statement, [[1, 1], [2, 3]])
    try:
        exec(statement, {"m": m})
    except RuntimeError:
        right = [[1, 2], [3, 4]]
    assert m.tolist() == right


def test_changing_a_shape_in_place():
    def run(m):
        x = m.tensor([[1.0, 2, 3]], requires_grad=True)
        with m.no_grad():
            x.t_()
        y = x * 2
        row = y[1]
        y.squeeze_().unsqueeze_(0).mul_(m.tensor([1.0, 5, 9]))
        (y.sum() + row.sum()).backward()
        return y, row, x.grad

    assert_close(run(pydl), run(torch))


def test_an_expanded_tensor_can_be_filled(device):
    x = pydl.zeros(2, 1, device=device)
    x.expand(3, 2, 4).fill_(5)
    assert x.tolist() == [[5], [5]]


def test_changing_a_saved_value_raises(device):
    y = pydl.ones(3, device=device, requires_grad=True).exp()
    y[0] = 5.0
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()


def test_writing_to_a_view_rewrites_the_history_of_its_base(device):
    x = pydl.ones(3, device=device, requires_grad=True)
    y = x * 1
    y[:2].mul_(3)
    y.sum().backward()
    assert x.grad.tolist() == [3, 3, 1]


@pytest.mark.parametrize("write", [lambda x: x.add_(1), lambda x: x[0].zero_(), lambda x: x.__setitem__(0, 1)])
def test_a_leaf_can_be_written_only_without_recording(write):
    x = pydl.full((2,), 5.0, requires_grad=True)
    with pytest.raises(RuntimeError, match="leaf"):
        write(x)
    assert x.tolist() == [5, 5]
    with pydl.no_grad():
        write(x)
    assert x.is_leaf
    assert x[0] != 5


def test_detach_shares_the_version_counter_and_data_does_not():
    x = pydl.ones(2, requires_grad=True)
    y = x * x
    x.data.mul_(2)
    y.sum().backward(retain_graph=True)
    assert x.grad.tolist() == [4, 4]
    x.detach().mul_(2)
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()


def test_a_convolution_result_is_an_ordinary_contiguous_tensor():
    x, w = torch.randn(2, 3, 6, 5), torch.randn(4, 3, 3, 3)
    expected = torch.conv2d(x, w)

    def result():
        return pydl._C.nn.conv2d(to_pydl(x), to_pydl(w))

    assert result().is_contiguous()
    assert result().stride() == result().relu().stride() == expected.stride()
    for export in (np.asarray, np.from_dlpack, pydl.Tensor.numpy):
        y = result()
        alias, array = y.detach(), export(y)
        assert array.flags.c_contiguous
        np.testing.assert_allclose(array, expected, atol=1e-5)
        alias.relu_()
        assert array.min() == 0
