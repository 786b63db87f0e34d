"""Hooks of a module, and the slow path of a call, which runs them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from pydl._C import InvalidValueError, Tensor, is_grad_enabled
from pydl.autograd import Function

if TYPE_CHECKING:
    from pydl.nn.modules.module import Module

Event = Literal["pre_forward", "forward", "pre_backward", "backward", "pre_save", "save", "pre_load", "load"]
Gradients = tuple[Tensor | None, ...]


class Hook:
    """A function that a module calls on an event, until `remove()` or the end of a `with` block."""

    def __init__(
        self,
        registry: list[Hook],
        event: Event,
        function: Callable[..., Any],
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> None:
        self.event, self.function, self.with_kwargs, self.always_call = event, function, with_kwargs, always_call
        self._registry = registry
        registry.insert(0 if prepend else len(registry), self)

    def remove(self) -> None:
        if self in self._registry:
            self._registry.remove(self)

    def __enter__(self) -> Hook:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def select(registry: list[Hook], event: Event) -> list[Hook]:
    return [hook for hook in registry if hook.event == event]


def call_with_hooks(module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    waiting = select(module._call_hooks, "forward")
    output = None

    def run_next() -> Any:
        hook = waiting.pop(0)
        return hook.function(module, args, *([kwargs] if hook.with_kwargs else []), output)

    try:
        for hook in select(module._call_hooks, "pre_forward"):
            if hook.with_kwargs:
                args, kwargs = hook.function(module, args, kwargs) or (args, kwargs)
            elif (changed := hook.function(module, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        backward = _BackwardHooks(module)
        args = backward.watch_inputs(args)
        output = module.forward(*args, **kwargs)
        while waiting:
            if (changed := run_next()) is not None:
                output = changed
    except Exception:
        waiting = [hook for hook in waiting if hook.always_call]
        while waiting:
            run_next()
        raise
    return backward.watch_output(output)


class _Tap(Function):
    """The identity, whose gradients pass through a callback all together."""

    @staticmethod
    def forward(ctx: Any, callback: Callable[[Gradients], Gradients], *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.callback = callback
        # Copies, so that a module may go on to change them in place.
        copies = tuple(tensor.clone() for tensor in tensors)
        ctx.mark_non_differentiable(*(copy for copy, old in zip(copies, tensors, strict=True) if not old.requires_grad))
        return copies

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Gradients:
        return None, *ctx.callback(gradients)


def _tap(values: tuple[Any, ...], callback: Callable[[Gradients], Gradients]) -> tuple[Any, ...]:
    """`values`, arranged so that `callback` sees and may replace their gradients (None where there is none)."""
    if not any(map(_needs_gradient, values)):
        return values
    places = [place for place, value in enumerate(values) if isinstance(value, Tensor) and value.is_floating_point()]
    blanks = (None,) * len(values)

    def spread(base: tuple[Any, ...], items: tuple[Any, ...]) -> tuple[Any, ...]:
        placed = dict(zip(places, items, strict=True))
        return tuple(placed.get(place, value) for place, value in enumerate(base))

    def on_gradients(gradients: Gradients) -> Gradients:
        changed = callback(spread(blanks, gradients))
        return tuple(changed[place] for place in places)

    return spread(values, _Tap.apply(on_gradients, *(values[place] for place in places)))


def _needs_gradient(value: object) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


class _BackwardHooks:
    """Carries the gradients of one call's outputs to the moment when those of its inputs are known."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.before = select(module._call_hooks, "pre_backward")
        self.after = select(module._call_hooks, "backward")
        self.active = bool(self.before or self.after) and is_grad_enabled()
        self.grad_output: Gradients | None = None

    def watch_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        self.input_count = len(args)
        self.inputs_get_gradients = any(map(_needs_gradient, args))
        return _tap(args, self._on_inputs) if self.active and self.after else args

    def watch_output(self, output: Any) -> Any:
        if not self.active:
            return output
        if not isinstance(output, tuple):
            return _tap((output,), self._on_outputs)[0]
        return getattr(output, "_make", tuple)(_tap(output, self._on_outputs))

    def _on_outputs(self, gradients: Gradients) -> Gradients:
        self.grad_output = gradients = self._run(self.before, gradients)
        if not self.inputs_get_gradients:
            self._on_inputs((None,) * self.input_count)
        return gradients

    def _on_inputs(self, gradients: Gradients) -> Gradients:
        grad_output, self.grad_output = self.grad_output, None
        return gradients if grad_output is None else self._run(self.after, gradients, grad_output)

    def _run(self, hooks: list[Hook], gradients: Gradients, *more: Gradients) -> Gradients:
        for hook in hooks:
            if (changed := hook.function(self.module, gradients, *more)) is not None:
                if len(changed) != len(gradients):
                    raise InvalidValueError(f"a backward hook returned {len(changed)} gradients for {len(gradients)}")
                gradients = tuple(changed)
        return gradients
