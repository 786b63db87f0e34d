"""Calls everything in the extension with senseless arguments: `python fuzz.py SEED CALLS_PER_FUNCTION`.

Each call is printed before it is made, so after a crash the last line names the culprit.
"""

import builtins
import math
import random
import sys
import types
import warnings

import numpy as np

import pydl
from pydl import _C

TENSORS = [
    *("ones(())", "ones(3)", "ones(2, 3)", "ones(3, 2).t()", "ones(3, 3)", "ones(1, 1)", "ones(2, 3, 3)"),
    *("ones(2, 3, 4, 4)", "ones(3, 3, 1, 1)", "ones(0)", "ones(2, 0)", "ones(0, 3)", "ones(0, 3, 4, 4)"),
    *("ones([1] * 12)", "ones(1).expand(2, 3)", "ones(2, 3).double()", "full((3,), nan)", "ones(3).byte()"),
    *("ones(3, requires_grad=True)", "ones(2, 3, requires_grad=True) * 1", "ones((), requires_grad=True) * 1"),
    *("ones(2, 3, 4, 4, requires_grad=True) * 1", "ones(2, 0, requires_grad=True) * 1"),
    *("conv2d(ones(2, 3, 4, 4), ones(3, 3, 1, 1, requires_grad=True))", "from_numpy(np.frombuffer(bytes(12), 'f4'))"),
    *("tensor(1)", "tensor([0, 1])", "tensor([[0, 1, 0]])", "tensor([-9, 2**62])", "tensor([2, 1, 0]).int()"),
    *("ones(0).long()", "tensor(True)", "ones(2, 3).bool()", "ones(3).bool()"),
]
INTEGERS = ["0", "0", "1", "1", "2", "3", "-1", "-1", "-2", "12", "-13", "2**62", "2**63 - 1", "-(2**63)", "2**64"]
OTHERS = [
    *("None", "True", "False", "0.5", "-1e300", "nan", "inf", "'a'", "'cpu'", "'cuda:99'", "'same'", "...", "{}", "()"),
    *("float64", "int64", "pydl.bool", "channels_last", "object()", "Tensor", "print", "np.ones(3)", "np.int64(1)"),
    *("Generator()", "loop", "b'a'", "'\\udc80'", "1j", "[1] * 13", "np.array(['a'])"),
]
KEYWORDS = ["dim", "dtype", "keepdim", "requires_grad", "generator", "alpha", "size", "min", "stride", "padding", "out"]
# These change the process, or are part of every Python object.
SKIPPED = {"set_num_threads", "set_default_dtype", "_set_grad_enabled", "__class__", "__init_subclass__"}


def argument(rng, depth=0):
    roll = rng.random()
    if roll < 0.35:
        return rng.choice(TENSORS)
    if roll < 0.68:
        return rng.choice(INTEGERS)
    if roll < 0.71:
        return f"slice({', '.join(rng.choice([*INTEGERS, 'None', 'None']) for _ in range(3))})"
    if roll < 0.85 or depth > 1:
        return rng.choice(OTHERS)
    pool = rng.choice([TENSORS, INTEGERS, INTEGERS, None])
    items = "".join((rng.choice(pool) if pool else argument(rng, depth + 1)) + ", " for _ in range(rng.randrange(5)))
    return rng.choice(["({})", "[{}]"]).format(items)


def targets():
    for prefix, owner in [("_C", _C), ("_C.nn", _C.nn), ("Tensor", _C.Tensor), ("Generator", _C.Generator)]:
        for name, value in vars(owner).items():
            if name in SKIPPED or isinstance(value, types.FunctionType):
                continue
            if callable(getattr(owner, name)):
                yield f"{prefix}.{name}"
            elif hasattr(value, "__set__"):
                yield from (f"vars({prefix})[{name!r}].{action}" for action in ("__get__", "__set__", "__delete__"))


def use(result):
    """Reads and differentiates what a call made or changed, which is when a bad view or gradient would show."""
    if isinstance(result, tuple | list):
        for item in result[:9]:
            use(item)
    elif isinstance(result, _C.Tensor) and math.prod(max(size, 1) for size in result.shape) < 10**5:
        result.tolist()
        if result.requires_grad:
            result.sum().backward()


def attempt(target, arguments, names):
    try:
        args, kwargs = eval(f"(lambda *args, **kwargs: (args, kwargs))({', '.join(arguments)})", names)
        use([eval(target, names)(*args, **kwargs), args[:1]])
    except (TypeError, ValueError, IndexError, RuntimeError, AttributeError, ArithmeticError, MemoryError, BufferError):
        return False
    return True


def main(seed, calls):
    warnings.simplefilter("ignore")
    loop = []
    loop.append(loop)
    names = {name: getattr(pydl, name) for name in (*_C.__all__, "nan", "inf") if name not in vars(builtins)}
    names |= {"pydl": pydl, "_C": _C, "np": np, "loop": loop, "conv2d": _C.nn.conv2d}
    for target in targets():
        rng, accepted = random.Random(f"{seed} {target}"), []
        for _ in range(calls):
            # Changing one argument of a call that worked gets past the first checks.
            if accepted and rng.random() < 0.7:
                arguments = [text for text in rng.choice(accepted) if not text.startswith("**")]
                position = rng.randrange(len(arguments) + 1)
                arguments[position : position + 1] = [argument(rng)]
            else:
                arguments = [rng.choice(TENSORS)] * (rng.random() < 0.7)
                arguments += [argument(rng) for _ in range(rng.randrange(4))]
            if rng.random() < 0.15:
                arguments.append(f"**{{{rng.choice(KEYWORDS)!r}: {argument(rng)}}}")
            print(f"{target}({', '.join(arguments)})", flush=True)
            if attempt(target, arguments, names):
                accepted.append(arguments)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
