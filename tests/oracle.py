"""Moving values between pydl and PyTorch, the oracle, and comparing them."""

from collections.abc import Mapping

import torch

import pydl


def to_pydl(tensor, device="cpu"):
    """A leaf copy of a PyTorch tensor, which requires a gradient if the original does."""
    return pydl.tensor(tensor.detach().numpy(), device=device, requires_grad=tensor.requires_grad)


def to_torch(tensor):
    """A leaf copy of a pydl tensor, which requires a gradient if the original does."""
    # Reading a clone leaves the original's storage in whichever layout its op chose.
    return torch.tensor(tensor.detach().clone().cpu().numpy(), requires_grad=tensor.requires_grad)


def assert_close(ours, theirs, *, rtol=None, atol=None, _where="result"):
    """Compares values, shapes and dtypes through nested lists, tuples and dicts. NaN equals NaN.

    `theirs` may hold tensors of either library. A tolerance that is not given is PyTorch's default for the dtype.
    """
    if isinstance(theirs, Mapping):
        assert list(ours) == list(theirs), f"{_where}: the keys differ"
        for key in theirs:
            assert_close(ours[key], theirs[key], rtol=rtol, atol=atol, _where=f"{_where}[{key!r}]")
    elif isinstance(theirs, list | tuple):
        assert isinstance(ours, list | tuple), f"{_where}: expected a sequence, got {ours!r}"
        assert len(ours) == len(theirs), f"{_where}: {len(ours)} items, expected {len(theirs)}"
        for i, (a, b) in enumerate(zip(ours, theirs, strict=True)):
            assert_close(a, b, rtol=rtol, atol=atol, _where=f"{_where}[{i}]")
    elif isinstance(theirs, torch.Tensor | pydl.Tensor):
        assert isinstance(ours, pydl.Tensor), f"{_where}: expected a tensor, got {ours!r}"
        expected = to_torch(theirs) if isinstance(theirs, pydl.Tensor) else theirs
        _compare(to_torch(ours).detach(), expected.detach(), rtol, atol, _where)
    elif isinstance(theirs, float):
        _compare(torch.tensor(float(ours)), torch.tensor(theirs), rtol, atol, _where)
    else:
        assert ours == theirs, f"{_where}: got {ours!r}, expected {theirs!r}"


def _compare(actual, expected, rtol, atol, where):
    default_rtol, default_atol = {torch.float32: (1.3e-6, 1e-5), torch.float64: (1e-7, 1e-7)}.get(
        expected.dtype, (0, 0)
    )
    torch.testing.assert_close(
        actual,
        expected,
        rtol=default_rtol if rtol is None else rtol,
        atol=default_atol if atol is None else atol,
        equal_nan=True,
        msg=lambda message: f"{where}: {message}",
    )
