"""A wrong argument raises, and the message names the cause."""

import numpy as np
import pytest

import pydl

# x is float32 (2, 3), v float32 (4) and i int64 [0, 1].
ERRORS = [
    ("x + v", ValueError, r"\(2, 3\).*\(4,?\)"),
    ("x[0].add_(x)", ValueError, r"\(2, 3\)"),
    ("i.add_(0.5)", TypeError, "float32.*int64|int64.*float32"),
    ("i.lerp_(i, 0.5)", TypeError, "float32|int64"),
    ("pydl.nn.Linear(3, 5)(np.ones(3))", TypeError, "^expected a Tensor, got numpy.ndarray; convert"),
    ("x + 'a'", TypeError, "str"),
    ("x & x", TypeError, "float32"),
    ("(i // 0).tolist()", (ZeroDivisionError, RuntimeError), "zero"),
    ("x @ x", ValueError, r"\(2, 3\).*\(2, 3\)"),
    ("x @ x.t().long()", TypeError, "float32.*int64"),
    ("x.bmm(x)", ValueError, r"\(2, 3\)"),
    ("x.dot(v)", ValueError, r"1-D.*\(2, 3\)"),
    ("x.view(4)", ValueError, r"\(4,?\)"),
    ("x.view(-1, -1)", ValueError, "-1"),
    ("x.t().view(6)", ValueError, "reshape"),
    ("x.expand(4, 3)", ValueError, r"\(4, 3\)"),
    ("x.permute(0, 0)", ValueError, "twice|repeat|once"),
    ("x.sum(2)", IndexError, "2"),
    ("x.movedim(0, 5)", IndexError, "dim 5"),
    ("x.narrow(1, 2, 2)", (ValueError, IndexError), "3"),
    ("x.split([1, 1], 1)", ValueError, "3"),
    ("x.as_strided((9,), (1,))", ValueError, "storage"),
    ("x.repeat(2)", ValueError, r"\(2, 3\)"),
    ("x.repeat_interleave(i - 1, 0)", ValueError, "negative"),
    ("x[:0].max()", (ValueError, IndexError), "size 0"),
    ("i.mean()", TypeError, "int64"),
    ("x.topk(4)", ValueError, "4"),
    ("x.item()", ValueError, r"6|\(2, 3\)"),
    ("bool(x)", ValueError, r"6|\(2, 3\)"),
    ("len(x[0, 0])", TypeError, "axes|0-d"),
    ("x[0, 0, 0]", IndexError, "too many"),
    ("x[v]", IndexError, "float32"),
    ("x[v > 0]", IndexError, "4"),
    ("x[::-1]", ValueError, "flip"),
    ("x.gather(0, x)", (TypeError, IndexError), "float32"),
    ("x.masked_fill(x, 0)", TypeError, "bool"),
    ("x.index_copy(0, i, v)", ValueError, r"\(2, 3\)"),
    ("pydl.cat([x, x.t()])", ValueError, r"\(3, 2\)"),
    ("pydl.cat([])", ValueError, "empty|at least one"),
    ("pydl.stack([x, v])", ValueError, r"\(4,?\)"),
    ("pydl.zeros(-1)", ValueError, "-1"),
    ("pydl.zeros(2**40, 2**40)", (ValueError, MemoryError), "1099511627776"),
    ("pydl.zeros([1] * 13)", ValueError, "12"),
    ("pydl.zeros(2, colour=1)", TypeError, "colour"),
    ("pydl.zeros(2, device='tpu')", ValueError, "tpu"),
    ("pydl.arange(0, 1, 0)", ValueError, "step"),
    ("pydl.tensor([[1], [2, 3]])", ValueError, "length|ragged"),
    ("pydl.tensor(['a'])", TypeError, "str"),
    ("pydl.tensor(np.ones(1, complex))", TypeError, "complex"),
    ("pydl.tensor([2**70])", (ValueError, OverflowError), "int64|large"),
    ("pydl.tensor([1], requires_grad=True)", TypeError, "int64"),
    ("pydl.randint(3, 3, (1,))", ValueError, "3"),
    ("pydl.randint(0, 3, 1)", TypeError, "tuple"),
    ("(v - 2).multinomial(1).tolist()", ValueError, "negative"),
    ("v.multinomial(5)", ValueError, "5 positive"),
    ("(v * 2).bernoulli().tolist()", ValueError, r"\[0, 1\]"),
    ("pydl.einsum('ij,jk', x, x)", ValueError, "'j'.*3.*2"),
    ("pydl.einsum('ijk', x)", ValueError, r"\(2, 3\)"),
    ("pydl.einsum('ij->k', x)", ValueError, "output"),
    ("pydl.einsum('i2', x)", ValueError, "letters"),
    ("x.norm('nuc')", ValueError, "nuc"),
    ("pydl.linalg.norm(x, 2)", ValueError, "SVD"),
    ("(i - 1).bincount()", ValueError, "-1"),
    ("x.half()", TypeError, "no float16.*float32"),
    ("pydl.ones(2, dtype=pydl.bfloat16)", TypeError, "unsupported; use float32"),
    ("x.to(pydl.float16)", TypeError, "UnsupportedDType"),
    ("pydl.complex64", AttributeError, "float32"),
]


@pytest.mark.parametrize(("expression", "error", "message"), ERRORS, ids=[row[0] for row in ERRORS])
def test_error(expression, error, message, device):
    tensors = {"x": pydl.ones(2, 3), "v": pydl.ones(4), "i": pydl.arange(2)}
    with pytest.raises(error, match=message):
        eval(expression, {"pydl": pydl, "np": np} | {name: tensor.to(device) for name, tensor in tensors.items()})


def test_handlers_written_for_pytorch_still_catch():
    for error in (pydl.InvalidValueError, pydl.InvalidTypeError, pydl.InvalidIndexError):
        assert issubclass(error, RuntimeError)
