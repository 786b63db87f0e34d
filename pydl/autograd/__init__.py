"""Automatic differentiation."""

from pydl.autograd import functional
from pydl.autograd.anomaly_mode import detect_anomaly, set_detect_anomaly
from pydl.autograd.checks import GradcheckError, gradcheck, gradgradcheck
from pydl.autograd.engine import backward, grad
from pydl.autograd.function import Function
from pydl.autograd.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled
from pydl.autograd.variable import Variable

__all__ = [
    "Function",
    "GradcheckError",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "inference_mode",
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
]
