"""TorchScript as a speed hint: code stays Python. Programs cannot be saved or loaded."""

from typing import Any, TypeVar

__all__ = ["is_scripting", "script", "trace"]

_Code = TypeVar("_Code")


def script(obj: _Code) -> _Code:
    """Returns the function or module itself."""
    return obj


def trace(func: _Code, example_inputs: Any = None, **options: Any) -> _Code:
    """Returns the function or module itself."""
    return func


def is_scripting() -> bool:
    return False
