"""Saving memory by computing part of the forward pass again during backward."""

from collections.abc import Callable
from typing import Any

import pydl
from pydl._C import Tensor
from pydl.autograd import Function
from pydl.random import _generators, fork_rng

__all__ = ["checkpoint"]


class _Checkpoint(Function):
    @staticmethod
    def forward(ctx: Any, function: Callable[..., Any], replay: bool, anchor: Tensor, *args: Any) -> Any:
        ctx.function, ctx.states = function, [(each, each.get_state()) for each in _generators() if replay]
        ctx.others = [None if isinstance(arg, Tensor) else arg for arg in args]
        ctx.save_for_backward(*(arg if isinstance(arg, Tensor) else None for arg in args))
        return function(*args)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        if pydl.is_grad_enabled():
            raise NotImplementedError("checkpoint: create_graph=True is not supported")
        saved = zip(ctx.saved_tensors, ctx.needs_input_grad[3:], strict=True)
        leaves = [None if x is None else x.detach().requires_grad_(needed) for x, needed in saved]
        args = [other if leaf is None else leaf for leaf, other in zip(leaves, ctx.others, strict=True)]
        with fork_rng(enabled=bool(ctx.states)), pydl.enable_grad():
            for generator, state in ctx.states:
                generator.set_state(state)
            result = ctx.function(*args)
        outputs = zip(result if isinstance(result, tuple) else (result,), gradients, strict=True)
        if pairs := [(y, gradient) for y, gradient in outputs if isinstance(y, Tensor) and y.requires_grad]:
            pydl.autograd.backward([y for y, _ in pairs], [gradient for _, gradient in pairs])
        return None, None, None, *(None if leaf is None else leaf.grad for leaf in leaves)


def checkpoint(
    function: Callable[..., Any], *args: Any, use_reentrant: bool | None = None, preserve_rng_state: bool = True
) -> Any:
    """`function(*args)`, a tensor or a tuple, without keeping the values in between.

    Parameters inside get their gradients from `backward()`, and not from `autograd.grad`. Tensors that have a history
    must be among `args`. `use_reentrant` has no effect.
    """
    # The anchor has the call recorded even if only the parameters inside require a gradient.
    return _Checkpoint.apply(function, preserve_rng_state, pydl.empty(0, requires_grad=True), *args)
