"""Switching the recording of gradients on and off. The mode belongs to the calling thread."""

import functools
from collections.abc import Callable, Generator
from typing import Any, Self, TypeVar, cast, overload

from pydl._C import _set_grad_enabled, is_grad_enabled

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _call_in_mode(enabled: bool, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    previous = is_grad_enabled()
    _set_grad_enabled(enabled)
    try:
        return function(*args, **kwargs)
    finally:
        _set_grad_enabled(previous)


def _decorate(enabled: bool, function: _Function) -> _Function:
    import inspect

    def call(*args: Any, **kwargs: Any) -> Any:
        return _call_in_mode(enabled, function, *args, **kwargs)

    def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        # The mode holds only while the generator runs, not while its consumer does.
        generator = function(*args, **kwargs)
        resume, argument = generator.send, None
        while True:
            try:
                item = _call_in_mode(enabled, resume, argument)
            except StopIteration as stop:
                return stop.value
            try:
                resume, argument = generator.send, (yield item)
            except BaseException as error:
                resume, argument = generator.throw, error

    return cast(_Function, functools.wraps(function)(generate if inspect.isgeneratorfunction(function) else call))


class _GradMode:
    """A context manager and a decorator, the latter with or without parentheses."""

    _enabled: bool
    # The modes to go back to, as a linked list, so that one object can be entered again inside itself.
    _outer: Any = None

    @overload
    def __new__(cls, mode: bool = ...) -> Self: ...
    @overload
    def __new__(cls, mode: _Function) -> _Function: ...  # type: ignore[misc]
    def __new__(cls, mode: Any = None) -> Any:
        return cls()(mode) if callable(mode) else object.__new__(cls)

    def __enter__(self) -> None:
        self._outer = is_grad_enabled(), self._outer
        _set_grad_enabled(self._enabled)

    def __exit__(self, *error: object) -> None:
        previous, self._outer = self._outer
        _set_grad_enabled(previous)

    def __call__(self, function: _Function) -> _Function:
        return _decorate(self._enabled, function)


class no_grad(_GradMode):
    """Stops recording gradients, in a `with` block or a decorated function."""

    _enabled = False


class enable_grad(_GradMode):
    """Records gradients, even inside `no_grad`."""

    _enabled = True


class inference_mode(_GradMode):
    """The same as `no_grad`. Tensors made inside are ordinary ones, free to be used in training later."""

    def __init__(self, mode: bool = True) -> None:
        self._enabled = not mode


class set_grad_enabled:
    """Sets the mode at once. As a context manager or a decorator, it restores the old mode afterwards."""

    def __init__(self, mode: bool) -> None:
        self._enabled, self._previous = mode, is_grad_enabled()
        _set_grad_enabled(mode)

    def __enter__(self) -> None:
        _set_grad_enabled(self._enabled)

    def __exit__(self, *error: object) -> None:
        _set_grad_enabled(self._previous)

    def __call__(self, function: _Function) -> _Function:
        _set_grad_enabled(self._previous)
        return _decorate(self._enabled, function)
