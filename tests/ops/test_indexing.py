import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import pydl
from tests.conftest import DEVICES
from tests.oracle import assert_close, to_pydl

examples = settings(max_examples=250, derandomize=True, deadline=None, database=None)


@st.composite
def subscripts(draw):
    """A shape, and a subscript for it of integers, slices, None, an ellipsis, index arrays and masks."""
    shape = draw(st.lists(st.integers(1, 4), max_size=4))
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    bound = st.none() | st.integers(-5, 5)
    count = draw(st.integers(1, 3))
    items = []
    for size in shape:
        kind = draw(st.sampled_from(["int", "slice", "slice", "array", "list", "mask", "scalar"]))
        if kind == "slice":
            items.append(slice(draw(bound), draw(bound), draw(st.none() | st.integers(1, 3))))
        elif kind == "mask":
            items.append(rng.permutation(size) < (count if count <= size else 1))
        else:
            sizes = {"array": draw(st.sampled_from([(count,), (2, 1), (1,)])), "list": (count,)}.get(kind, ())
            index = np.asarray(rng.integers(-size, size, sizes))
            items.append(index.tolist() if kind in ("int", "list") else index)
    start = draw(st.integers(0, len(items)))
    if draw(st.booleans()):
        items[start : draw(st.integers(start, len(items)))] = [Ellipsis]
    else:
        del items[max(start, 1) :]
    for _ in range(draw(st.integers(0, 2))):
        items.insert(draw(st.integers(0, len(items))), None)
    return shape, items


def convert(m, items, device):
    return tuple(m.tensor(item, device=device) if isinstance(item, np.ndarray) else item for item in items)


@pytest.mark.parametrize("device", DEVICES)
@examples
@given(subscripts())
def test_reading(device, drawn):
    shape, items = drawn
    theirs = torch.randn(shape, requires_grad=True)
    ours = to_pydl(theirs, device)
    expected, actual = theirs[convert(torch, items, "cpu")], ours[convert(pydl, items, device)]
    assert_close(actual, expected)
    assert (actual._base is None) == (expected._base is None)
    seed = torch.randn_like(expected)
    expected.backward(seed)
    actual.backward(to_pydl(seed, device))
    assert_close(ours.grad, theirs.grad)


@pytest.mark.parametrize("device", DEVICES)
@examples
@given(subscripts(), st.integers(0, 4))
def test_writing(device, drawn, dropped):
    shape, items = drawn
    targets = torch.arange(int(np.prod(shape))).view(shape)[convert(torch, items, "cpu")]
    # Which of several values for one element wins is not defined, so such writes get a single number.
    value = (
        torch.randn(targets.shape[dropped:], requires_grad=True) if len(targets.unique()) == targets.numel() else 2.5
    )
    theirs, seed = torch.randn(shape, requires_grad=True), torch.randn(shape)

    def run(m, device, leaf, value, seed):
        result = leaf * 1
        result[convert(m, items, device)] = value
        return result, m.autograd.grad(result, [leaf] if isinstance(value, float) else [leaf, value], seed)

    inputs = [t if isinstance(t, float) else to_pydl(t, device) for t in (theirs, value, seed)]
    assert_close(run(pydl, device, *inputs), run(torch, "cpu", theirs, value, seed))


@pytest.mark.parametrize(
    "statement",
    [
        "x[x > 5] = 0",
        "x[x > 5] *= 2",
        "x[(x > 5)[:, :, 0]] = x[0, 0].clone()",
        "x[:, (x > 5)[0]] = -1",
        "x[[0, 1], [1, 2]] += 1",
        "x[np.array([1, 0])] = x.clone()",
        "x[0, 0, 0] = True",
        "x[0] = x[1][None, None]",
        "x[..., 0] = m.tensor(7, device=device)",
        "x[m.tensor([], dtype=m.int64, device=device)] = 1",
        "x[[]] = 1",
        "x[False] = 1",
        "x[np.int64(1), np.int32(0) : m.tensor(2)] = np.float64(1.5)",
        "x[range(2), :, [0, 3]] = 9",
        "x[[True, False]] = 3",
        "x[:, m.tensor([2, 0])] = 4",
        "x[-10**18 : 10**18 : 10**9] = 4",
    ],
)
def test_statements(statement, device):
    def run(m, device):
        x = m.arange(24.0, device=device).view(2, 3, 4)
        exec(statement, {"m": m, "np": np, "x": x, "device": device})
        return x

    assert_close(run(pydl, device), run(torch, "cpu"))


@pytest.mark.parametrize("index", [7, -6])
@pytest.mark.parametrize(
    "expression",
    [
        "x[int(i)]",
        "x[i]",
        "x.index_select(0, i)",
        "x.gather(0, i[None])",
        "x.index_add(0, i, x[:1])",
        "embedding(i, x)",
    ],
)
def test_a_bad_index_is_named(expression, index, device):
    x = pydl.ones(5, 2, device=device)
    names = {"x": x, "i": pydl.tensor([index], device=device), "embedding": pydl._C.nn.embedding}
    with pytest.raises(IndexError, match=rf"{index}\b.*\b5\b"):
        eval(expression, names).tolist()
    assert x.sum().item() == 10


def test_embedding_refuses_a_negative_id(device):
    with pytest.raises(IndexError, match=r"-1\b.*\b5\b"):
        pydl.nn.Embedding(5, 2).to(device)(pydl.tensor([-1], device=device)).tolist()


def test_a_tensor_is_a_python_index():
    assert [10, 20, 30][pydl.tensor(1)] == 20
    assert list(range(pydl.tensor([2]))) == [0, 1]
    with pytest.raises(TypeError):
        [10, 20][pydl.tensor(1.0)]
