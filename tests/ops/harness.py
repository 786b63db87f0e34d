"""Runs an expression on pydl and on PyTorch with the same random inputs, and compares everything observable.

An expression sees the library as `m`, its inputs as `a`, `b` and `c`, a random axis of `a` as `d`, and the size of
each lettered axis under its letter. An input is written "shape" or "shape:values":

    shape   "ij" lettered axes (a digit is a fixed size), "" no axes, "*" any shape, "+" any with at least one axis,
            "~" one that broadcasts to that of "*"
    values  a key of VALUES, "mask", or "<j" for indices below j
"""

import math
import warnings
import zlib
from dataclasses import dataclass

import numpy as np
import torch

import pydl
from tests.oracle import assert_close, to_pydl

FLOATS = ("float32", "float64")
INTEGERS = ("int64", "int32", "uint8")
NUMBERS = FLOATS + INTEGERS
BITS = (*INTEGERS, "bool")
ALL = (*NUMBERS, "bool")


def _nonzero(rng, shape):
    return rng.uniform(1, 4, shape) * rng.choice([-1, 1], shape)


VALUES = {
    "": lambda rng, shape: 2 * rng.standard_normal(shape),
    "positive": lambda rng, shape: rng.uniform(1, 4, shape) ** 2 / 4 + 0.75,
    "nonzero": _nonzero,
    "unit": lambda rng, shape: rng.uniform(-0.95, 0.95, shape),
    "fraction": lambda rng, shape: rng.uniform(0.05, 0.95, shape),
    "near1": lambda rng, shape: 1 + rng.uniform(0, 0.02, shape),
    "ties": lambda rng, shape: rng.integers(-2, 3, shape),
    "distinct": lambda rng, shape: rng.permutation(math.prod(shape)).reshape(shape),
    "special": lambda rng, shape: rng.choice([0.0, -0.0, 1, -1, 0.5, -2.5, 100, np.inf, -np.inf, np.nan], shape),
}


@dataclass
class Case:
    expression: str
    inputs: tuple[str, ...]
    dtypes: tuple[str, ...]
    order: int  # the highest derivative that is compared
    empty: bool  # whether axes may have size 0
    large: bool  # whether one trial has enough elements for several threads

    def __str__(self):
        return f"{self.expression} | {', '.join(self.inputs)}"


def case(expression, *inputs, dtypes=FLOATS, order=2, empty=True, large=False):
    return Case(expression, inputs, dtypes, order, empty, large)


@dataclass
class Input:
    """A view, in some layout, of an array."""

    base: np.ndarray
    layout: str
    view: object

    def build(self, m, device, requires_grad):
        leaf = torch.tensor(self.base, requires_grad=requires_grad and self.base.dtype.kind == "f")
        leaf = leaf if m is torch else to_pydl(leaf, device)
        if self.layout == "convolved" and m is pydl:
            channels = leaf.shape[1]
            base = pydl._C.nn.conv2d(leaf, pydl.eye(channels, device=device).view(channels, channels, 1, 1))
        else:
            base = leaf.clone()
        return leaf, base, self.view(base)


def _values(rng, kind, shape, dtype, sizes):
    if kind == "mask":
        return np.asarray(rng.random(shape) < 0.5)
    if kind.startswith("<"):
        return np.asarray(rng.integers(0, max(sizes[kind[1]], 1), shape))
    values = np.asarray(VALUES[kind](rng, shape))
    if dtype == "bool":
        return np.asarray(values > 0)
    return np.asarray(np.abs(values) if dtype == "uint8" else values).astype(dtype)


def _input(rng, kind, shape, dtype, sizes, layout):
    ndim, stored = len(shape), shape

    def view(t):
        return t

    if layout == "transposed" or (layout == "channels_last" and ndim == 4):
        order = [0, 2, 3, 1] if layout == "channels_last" else rng.permutation(ndim).tolist()
        stored, view = [shape[i] for i in order], lambda t: t.permute(np.argsort(order).tolist())
    elif layout == "sliced":
        steps = rng.integers(1, 3, ndim).tolist()
        stored = [size * step + 1 for size, step in zip(shape, steps, strict=True)]
        view = lambda t: t[tuple(slice(1, None, step) for step in steps)]  # noqa: E731
    elif layout == "expanded" and kind != "distinct":
        stored, view = [size if rng.random() < 0.5 else 1 for size in shape], lambda t: t.expand(shape)
    base = _values(rng, kind, tuple(stored), dtype, sizes)
    if layout == "convolved" and not (ndim == 4 and base.dtype == np.float32 and kind != "special"):
        layout = "contiguous"
    return Input(base, layout, view)


def _draw(case, rng, dtype, style):
    """Sizes and inputs for one trial. A style is a layout for the first input, "empty" or "large"."""
    image = style in ("convolved", "channels_last")
    choices = [2, 3, 4, 5] if image else [0, 0, 1, 3] if style == "empty" else [1, 2, 3, 4, 5, 9, 19, 37]
    shapes = [spec.partition(":")[0] for spec in case.inputs]
    letters = sorted({letter for spec in case.inputs for letter in spec.partition(":")[0] if letter.isalpha()})
    ndim = 4 if image else int(rng.integers(1 if "+" in shapes or style == "empty" else 0, 4))
    while math.prod(drawn := rng.choice(choices, len(letters) + ndim).tolist()) > 3000:
        pass
    sizes, free = dict(zip(letters, drawn, strict=False)), drawn[len(letters) :]
    if style == "large":
        free = rng.permutation([3, 131, 257]).tolist()
    inputs = []
    for n, spec in enumerate(case.inputs):
        text, _, kind = spec.partition(":")
        if text in ("*", "+"):
            shape = free
        elif text == "~":
            shape = [size if rng.random() < 0.7 else 1 for size in free[rng.integers(len(free) + 1) :]]
        else:
            shape = [int(letter) if letter.isdigit() else sizes[letter] for letter in text]
        layouts = ["contiguous", "transposed", "sliced", "expanded", *([style] * 4 if image else [])]
        layout = style if n == 0 and style not in ("empty", "large") else rng.choice(layouts)
        if n == 0 and layout == "expanded" and "_(" in case.expression:
            layout = "contiguous"
        inputs.append(_input(rng, kind, tuple(shape), dtype, sizes, layout))
    rank = max(inputs[0].view(torch.tensor(inputs[0].base)).ndim, 1) if inputs else 1
    return sizes | {"d": int(rng.integers(-rank, rank))}, inputs


def _flatten(m, result):
    if isinstance(result, list | tuple):
        return [tensor for item in result for tensor in _flatten(m, item)]
    return [result] if isinstance(result, m.Tensor) else []


def _observe(m, device, case, sizes, inputs):
    """The result, the derivatives, and what became of the inputs."""
    built = [input.build(m, device, case.order > 0) for input in inputs]
    names = {name: view for name, (_, _, view) in zip("abc", built, strict=False)}
    result = eval(case.expression, {"m": m, "inf": math.inf, "nan": math.nan, "device": device, **sizes, **names})
    bases = [base for _, base, _ in built]
    seen = {"requires_grad": [t.requires_grad for t in _flatten(m, result)]}
    # Copies, because the originals are overwritten below.
    seen["result"] = [t.detach().clone() for t in _flatten(m, result)] or result
    seen["inputs"] = [base.detach().clone() for base in bases]

    leaves = [leaf for leaf, _, _ in built if leaf.requires_grad]
    outputs, rng = _flatten(m, result) + bases, np.random.default_rng(0)
    second = case.order > 1 and all(leaf.dtype is m.float64 for leaf in leaves)
    for order in range((1 + second) if leaves else 0):
        seeds = [m.tensor(rng.standard_normal(tuple(t.shape)), dtype=t.dtype) for t in outputs]
        # The last term keeps the total in the graph when every derivative is constant.
        total = sum((t.cpu() * seed).sum() for t, seed in zip(outputs, seeds, strict=True)) + 0 * leaves[0].cpu().sum()
        outputs = m.autograd.grad(total, leaves, create_graph=second and order == 0, materialize_grads=True)
        seen[f"derivative {order + 1}"] = [t.detach().clone() for t in outputs]

    for t in _flatten(m, result):
        # One element will do, and pydl refuses to write through windows that overlap.
        t.detach()[(slice(1),) * t.ndim].zero_()
    seen["inputs after zeroing the result"] = bases
    return seen


def check(case, device, styles, seed=0):
    """Compares one trial for each dtype and style. Where PyTorch refuses an empty input, pydl may answer or refuse."""
    rng = np.random.default_rng([seed, zlib.crc32(str(case).encode())])
    dtypes = [dtype for dtype in case.dtypes if device == "cpu" or dtype != "float64"]
    for dtype in dtypes:
        for style in styles(case, dtype, rng):
            sizes, inputs = _draw(case, rng, dtype, style)
            try:
                _compare(case, device, dtype, style, sizes, inputs)
            except Exception as error:
                error.add_note(f"{dtype}, {style}, {sizes}, {[(i.base.shape, str(i.layout)) for i in inputs]}")
                raise


def _compare(case, device, dtype, style, sizes, inputs):
    try:
        with warnings.catch_warnings(action="ignore"):
            expected = _observe(torch, "cpu", case, sizes, inputs)
    except (RuntimeError, IndexError, ValueError):
        if style != "empty":
            raise
        try:
            _observe(pydl, device, case, sizes, inputs)
        except (pydl.InvalidValueError, pydl.InvalidIndexError):
            return
        return
    actual = _observe(pydl, device, case, sizes, inputs)
    for key, value in expected.items():
        rounded = [t.detach() for t in _flatten(torch, value) if t.is_floating_point() and t.numel()]
        assert_close({key: actual[key]}, {key: value}, **_tolerances(case, dtype, key, rounded, inputs))


def _tolerances(case, dtype, key, tensors, inputs):
    """Some 30 float32 roundings. Sums cancel, so they are measured against the largest value and the size of a sum."""
    if not tensors:
        return {}
    relative = 1e-11 if dtype == "float64" and "float32" not in case.expression else 4e-6
    scale = min(max(t.nan_to_num(0, 0, 0).abs().max().item() for t in tensors), 1e3)
    # A broadcast input's derivative adds up random seeds.
    terms = max((input.base.size for input in inputs), default=1) / min(t.numel() for t in tensors)
    return {"rtol": relative, "atol": relative * max(scale, 1, math.sqrt(terms) if "derivative" in key else 0)}
