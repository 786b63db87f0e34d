"""Automatic differentiation."""

from pydl.autograd import functional
from pydl.autograd.checks import GradcheckError, gradcheck, gradgradcheck
from pydl.autograd.engine import Variable, backward, grad
from pydl.autograd.function import Function
from pydl.autograd.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled

__all__ = [
    "Function",
    "GradcheckError",
    "Variable",
    "backward",
    "enable_grad",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "inference_mode",
    "no_grad",
    "set_grad_enabled",
]
