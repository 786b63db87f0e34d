"""Write docs/api.md from the package's public names and docstrings. Run it as `python -m tools.api_reference`."""

import importlib
import inspect
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

import pydl

PAGE = Path(__file__).parent.parent / "docs" / "api.md"
MODULES = (
    "models", "text", "metrics", "plot", "vision", "vision.datasets", "vision.transforms", "vision.models", "vision.io",
    "vision.utils", "vision.units", "", "autograd", "autograd.functional", "linalg", "random", "distributions", "nn",
    "nn.functional", "nn.init", "nn.utils", "nn.utils.rnn", "nn.parallel", "optim", "optim.lr_scheduler", "utils.data",
    "utils.checkpoint", "cuda", "accelerator", "distributed", "amp", "jit",
)  # fmt: skip
# Every docstring of these restates torchvision's, which cannot be installed beside the tests' PyTorch.
AS_IN_TORCHVISION = ("vision.datasets", "vision.transforms", "vision.models", "vision.io", "vision.utils")
INTRODUCTION = """# API reference

Every public name. Those that PyTorch or torchvision has too take [the same arguments](from-pytorch.md), and are only
listed. `help(name)` gives a full docstring, with shapes. `python -m tools.api_reference` writes this page.
"""


def public_names(owner: Any) -> list[str]:
    """The names that a module exports, or the methods and attributes of a class."""
    if isinstance(owner, type):
        return [name for name in dir(owner) if not name.startswith("_")]
    exported = getattr(owner, "__all__", None)
    names = []
    for name in sorted(exported or dir(owner), key=str.lower):
        if name.startswith("_") or isinstance(value := getattr(owner, name), ModuleType):
            continue
        home = getattr(value, "__module__", None) or ""
        # A module without `__all__` also holds what it imported for its own use.
        if exported or home.startswith(owner.__name__) or (hasattr(owner, "__path__") and home.startswith("pydl")):
            names.append(name)
    return names


def sections() -> Iterator[tuple[str, Any, Any]]:
    """Each heading, with what it describes and that one's counterpart in PyTorch."""
    for path in MODULES:
        module = importlib.import_module(f"pydl.{path}".rstrip("."))
        counterpart: Any = module if path in AS_IN_TORCHVISION else torch
        for part in path.split(".") if path and counterpart is torch else ():
            counterpart = getattr(counterpart, part, None)
        yield module.__name__, module, counterpart
        if not path:
            yield "pydl.Tensor", pydl.Tensor, torch.Tensor


def summary(value: Any) -> str:
    """The first paragraph of a docstring. That of the extension's functions is only a signature."""
    return " ".join(("" if inspect.isbuiltin(value) else value.__doc__ or "").split("\n\n")[0].split())


def arguments(value: Any) -> str:
    """A signature without annotations or `self`."""
    try:
        parameters = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return ""
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    named = [p.replace(default=...) if " at 0x" in repr(p.default) else p for p in bare]
    return str(inspect.Signature(named)).replace("=Ellipsis", "=...")


def entry(name: str, value: Any) -> str:
    text = f"**`{name}`**" + (f" `{given}`" if (given := arguments(value)) else "")
    if callable(value):
        text += f" {summary(value)}"
    if isinstance(value, type) and not issubclass(value, Exception):
        inherited = (pydl.nn.Module, pydl.optim.Optimizer, tuple)
        own = [m for m in public_names(value) if not any(issubclass(value, c) and hasattr(c, m) for c in inherited)]
        text += f" Members: {', '.join(f'`{member}`' for member in own)}." if own else ""
    return f"- {text.rstrip()}"


def page() -> str:
    parts = [INTRODUCTION]
    for title, owner, counterpart in sections():
        names = public_names(owner)
        parts.append(f"## {title}\n\n{summary(owner)}\n")
        if shared := [f"`{name}`" for name in names if hasattr(counterpart, name)]:
            parts.append(textwrap.fill(" ".join(shared), 120) + "\n")
        if added := [entry(name, getattr(owner, name)) for name in names if not hasattr(counterpart, name)]:
            parts.append("\n".join(added) + "\n")
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
