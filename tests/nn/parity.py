"""Runs one computation on pydl and on PyTorch, and compares values and gradients."""

import random

import pytest
import torch

import pydl
from tests.oracle import assert_close, to_pydl

# The oracle runs in float64, so these bound pydl's own rounding, relative to the largest element of a result.
TOLERANCE = {torch.float32: 2e-5, torch.float64: 1e-11}


def seeds(count):
    return pytest.mark.parametrize("seed", range(count))


class Draw(random.Random):
    """The random choices of one case. One case in four is float64."""

    def __init__(self, seed, device):
        super().__init__(seed)
        self.device = device
        self.dtype = torch.float64 if seed % 4 == 3 and device == "cpu" else torch.float32
        self.generator = torch.Generator().manual_seed(seed)

    def flip(self):
        return self.random() < 0.5

    def ints(self, count, low, high):
        return tuple(self.randint(low, high) for _ in range(count))

    def batch(self, most=4):
        """The leading axes of an input: now and then none, or an empty batch."""
        return self.choices([(), (0,), (self.randint(1, most),)], [1, 1, 10])[0]

    def channels(self):
        return self.randint(1, self.choice([4, 20, 80]))

    def normal(self, *shape, scale=1.0, shift=0.0, grad=True):
        values = torch.randn(shape, generator=self.generator, dtype=self.dtype)
        return (values * scale + shift).requires_grad_(grad)

    def between(self, low, high, *shape, grad=True):
        values = torch.rand(shape, generator=self.generator, dtype=self.dtype)
        return (values * (high - low) + low).requires_grad_(grad)

    def labels(self, classes, *shape):
        return torch.randint(classes, shape, generator=self.generator)

    def maybe(self, value):
        return value if self.flip() else None

    def restride(self, x):
        """The same values, differentiably, in one of the layouts that users and other layers produce."""
        layout = self.choice(["plain", "plain", "reversed", "gaps", "channels_last", "convolved"])
        if layout == "reversed" and x.ndim:
            order = tuple(reversed(range(x.ndim)))
            return x.permute(order).contiguous().permute(order)
        if layout == "gaps" and x.ndim:
            return pydl.stack([pydl.zeros_like(x), x], -1)[..., 1]
        if layout == "channels_last" and x.ndim == 4:
            return x.contiguous(memory_format=pydl.channels_last)
        if layout == "convolved" and x.ndim == 4 and x.numel() and x.is_floating_point():
            ones = pydl.ones(x.shape[1], 1, 1, 1, dtype=x.dtype, device=x.device)
            return pydl.nn.functional.conv2d(x, ones, groups=x.shape[1])
        return x

    def check(self, call, *arguments):
        """Compares `call(F, *arguments)`, and its gradients for the tensors that require one."""
        ours = [to_pydl(a, self.device) if torch.is_tensor(a) else a for a in arguments]
        theirs = [_widened(a) for a in arguments]
        strided = [self.restride(a) if isinstance(a, pydl.Tensor) else a for a in ours]
        self._compare(call(pydl.nn.functional, *strided), call(torch.nn.functional, *theirs), ours, theirs)

    def function(self, name, *arguments, **options):
        """Compares the function `name` of nn.functional."""
        values = (*arguments, *options.values())
        count = len(arguments)
        self.check(lambda F, *v: getattr(F, name)(*v[:count], **dict(zip(options, v[count:], strict=True))), *values)

    def module(self, make, *inputs, modes=(True,)):
        """Compares `make(nn)` with the same random parameters, once in each mode, and then its state."""
        ours, theirs = make(pydl.nn), make(torch.nn).to(self.dtype)
        assert_close(
            {k: v.shape for k, v in ours.state_dict().items()}, {k: v.shape for k, v in theirs.state_dict().items()}
        )
        for parameter in theirs.parameters():
            parameter.data += self.normal(*parameter.shape, scale=0.1, grad=False)
        ours.to(self.device, pydl.float64 if self.dtype == torch.float64 else pydl.float32)
        ours.load_state_dict({key: to_pydl(value) for key, value in theirs.state_dict().items()})
        theirs.double()
        for mode in modes:
            ours.train(mode).zero_grad()
            theirs.train(mode).zero_grad()
            a, b = [to_pydl(x, self.device) for x in inputs], [_widened(x) for x in inputs]
            result = ours(*map(self.restride, a))
            self._compare(result, theirs(*b), [*a, *ours.parameters()], [*b, *theirs.parameters()])
        for (key, value), expected in zip(ours.state_dict().items(), theirs.state_dict().values(), strict=True):
            self.close(value, expected, key)

    def _compare(self, result, expected, ours, theirs):
        if isinstance(expected, tuple):
            assert_close(result[1:], expected[1:])
            result, expected = result[0], expected[0]
        self.close(result, expected, "output")
        assert result.requires_grad == expected.requires_grad
        if not expected.requires_grad:
            return
        if self.random() < 0.2:  # an upstream gradient whose strides are all 0
            result.sum().backward()
            expected.sum().backward()
        else:
            upstream = self.normal(*expected.shape, grad=False)
            result.backward(self.restride(to_pydl(upstream, self.device)))
            expected.backward(upstream.double())
        for number, (a, b) in enumerate(zip(ours, theirs, strict=True)):
            if torch.is_tensor(b) and b.requires_grad:
                self.close(a.grad, b.grad, f"gradient {number}")

    def close(self, ours, expected, what="result"):
        if expected is None:
            assert ours is None, what
        elif expected.is_floating_point():
            scale = max(expected.detach().nan_to_num(0, 0, 0).abs().max().item(), 1) if expected.numel() else 1
            assert_close({what: ours}, {what: expected.to(self.dtype)}, rtol=0, atol=TOLERANCE[self.dtype] * scale)
        else:
            assert_close({what: ours}, {what: expected})


def _widened(value):
    if not torch.is_tensor(value):
        return value
    wide = value.detach().to(torch.float64 if value.is_floating_point() else value.dtype, copy=True)
    return wide.requires_grad_(value.requires_grad)
