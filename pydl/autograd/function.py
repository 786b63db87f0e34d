"""Operations with a hand-written gradient."""

import functools
from collections.abc import Callable
from typing import Any

from pydl import _C
from pydl._C import InvalidTypeError, InvalidValueError, Tensor
from pydl.autograd.grad_mode import no_grad


class FunctionCtx:
    """What `forward` leaves for `backward`: saved tensors, and any attribute set on it."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._saved: tuple[Tensor | None, ...] = ()
        self._dirty: tuple[Tensor, ...] = ()
        self._non_differentiable: tuple[Tensor, ...] = ()
        self._materialize = True

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"ctx has no attribute {name!r}; set it in forward or setup_context")

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keeps tensors for `saved_tensors`. Changing one in place before backward is then an error."""
        for tensor in tensors:
            if tensor is not None and not isinstance(tensor, Tensor):
                raise InvalidTypeError(
                    f"save_for_backward: expected tensors, got {type(tensor).__name__}; set it as an attribute of ctx"
                )
        self._saved = tensors

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return self._saved

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Declares inputs that `forward` changed in place. It must return them."""
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Declares outputs that have no gradient."""
        self._non_differentiable = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """Whether an unused output's gradient is zeros (the default) or None."""
        self._materialize = value


class Function:
    """Subclass this with the static methods `forward(ctx, *inputs)` and `backward(ctx, *grads)`, then call `apply`.

    `backward` takes a gradient for each output and returns one, or None, for each input. A subclass that defines
    `setup_context(ctx, inputs, output)` has a `forward` without `ctx`.
    """

    forward: Callable[..., Any]
    backward: Callable[..., Any]
    setup_context: Callable[..., Any] | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise InvalidTypeError(f"call {type(self).__name__}.apply(...) on the class, not an instance of it")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Runs `forward` and records it on the tape."""
        if kwargs or cls.setup_context:
            args = _positional(cls, args, kwargs)
        inputs = [arg if isinstance(arg, Tensor) else None for arg in args]
        ctx = FunctionCtx(tuple(tensor is not None and tensor.requires_grad for tensor in inputs))
        with no_grad():
            if cls.setup_context:
                result = cls.forward(*args)
                cls.setup_context(ctx, args, result)
            else:
                result = cls.forward(ctx, *args)
        if not (_C.is_grad_enabled() and any(ctx.needs_input_grad)):
            return result
        outputs = _record(cls, ctx, inputs, result if isinstance(result, tuple) else (result,))
        return outputs if isinstance(result, tuple) else outputs[0]


def _positional(cls: type[Function], args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """The arguments of `forward` in order, since gradients are matched to them by position."""
    import inspect

    context = () if cls.setup_context else (None,)
    bound = inspect.signature(cls.forward).bind(*context, *args, **kwargs)
    bound.apply_defaults()
    if bound.kwargs:
        raise InvalidTypeError(f"{cls.__name__}.forward must not have keyword-only arguments")
    return bound.args[len(context) :]


def _record(
    cls: type[Function], ctx: FunctionCtx, inputs: list[Tensor | None], outputs: tuple[Any, ...]
) -> tuple[Any, ...]:
    if any(all(dirty is not output for output in outputs) for dirty in ctx._dirty):
        raise InvalidValueError(f"{cls.__name__}.forward must return each tensor that it passes to mark_dirty")
    constant = {id(tensor) for tensor in ctx._non_differentiable}
    tensors = [output if isinstance(output, Tensor) else None for output in outputs]
    differentiable = [t if t is not None and t.is_floating_point() and id(t) not in constant else None for t in tensors]
    # The node must not hold the tensors themselves: an output would then keep its own history alive for ever.
    layouts = [None if t is None else (t.shape, t.dtype, t.device) for t in tensors]
    shapes = [None if t is None else t.shape for t in inputs]
    saved, dirty = list(ctx._saved), list(ctx._dirty)
    ctx._saved = ctx._dirty = ctx._non_differentiable = ()

    def backward(grads: list[Tensor | None], saved: list[Tensor | None]) -> list[Tensor | None]:
        for i, layout in enumerate(layouts):
            if grads[i] is None and layout and ctx._materialize:
                grads[i] = _C.zeros(layout[0], dtype=layout[1], device=layout[2])
        ctx._saved = tuple(saved)
        try:
            return _checked_gradients(cls.__name__, cls.backward(ctx, *grads), shapes)
        finally:
            ctx._saved = ()

    recorded = _C._record_function(cls.__name__ + "Backward", inputs, differentiable, saved, dirty, backward)
    return tuple(
        new if new is not None else old.detach() if isinstance(old, Tensor) and old.requires_grad else old
        for new, old in zip(recorded, outputs, strict=True)
    )


def _checked_gradients(name: str, result: Any, shapes: list[Any]) -> list[Tensor | None]:
    gradients = list(result) if isinstance(result, tuple | list) else [result]
    if len(gradients) < len(shapes) or any(extra is not None for extra in gradients[len(shapes) :]):
        raise InvalidValueError(f"{name}.backward returned {len(gradients)} gradients for {len(shapes)} inputs")
    for i, (gradient, shape) in enumerate(zip(gradients, shapes, strict=False)):
        if gradient is not None and shape is None:
            raise InvalidValueError(f"{name}.backward returned a gradient for input {i}, which is not a tensor")
        if gradient is not None and not isinstance(gradient, Tensor):
            raise InvalidTypeError(f"{name}.backward returned {type(gradient).__name__} for input {i}, not a tensor")
    return gradients[: len(shapes)]


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a `backward` that is not built from differentiable ops, so that differentiating it raises."""

    class OnceDifferentiable(Function):
        forward = staticmethod(lambda _, ctx, count, *tensors: backward(ctx, *tensors[:count]))

        @staticmethod
        def backward(*args: Any) -> None:
            raise InvalidValueError(f"{backward.__qualname__} is marked once_differentiable and has no gradient")

    @functools.wraps(backward)
    def wrapper(ctx: FunctionCtx, *grads: Tensor | None) -> Any:
        return OnceDifferentiable.apply(ctx, len(grads), *grads, *ctx.saved_tensors)

    return wrapper
