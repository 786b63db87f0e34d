"""Deep learning on hand-written C++ and CUDA kernels, with PyTorch's spelling."""

import importlib
import importlib.util
from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi
from typing import TYPE_CHECKING, Any

# In an unbuilt checkout, the folder of type stubs passes for a namespace package, which has no origin.
if getattr(importlib.util.find_spec("pydl._C"), "origin", None) is None:
    raise ImportError(
        f"{__path__[0]} holds pydl's sources without the compiled extension. If pydl is installed, start Python "
        "outside this checkout, whose pydl/ folder hides it. To work on the checkout, run `pip install -e .` in it."
    )

from pydl import _C, _keywords, _launch, _tensor
from pydl import autograd as autograd
from pydl._C import *  # noqa: F403
from pydl._keywords import get_default_device as get_default_device
from pydl._keywords import set_default_device as set_default_device
from pydl._tensor import *  # noqa: F403
from pydl.autograd import enable_grad as enable_grad
from pydl.autograd import inference_mode as inference_mode
from pydl.autograd import no_grad as no_grad
from pydl.autograd import set_grad_enabled as set_grad_enabled

__version__ = "0.1.0"

float = _C.float32
double = _C.float64
int = _C.int32
long = _C.int64
newaxis = None

_LAZY_MODULES = (
    "accelerator",
    "amp",
    "backends",
    "cuda",
    "distributed",
    "distributions",
    "jit",
    "linalg",
    "metrics",
    "models",
    "multiprocessing",
    "nn",
    "optim",
    "plot",
    "random",
    "serialization",
    "text",
    "utils",
    "vision",
)
_LAZY_FUNCTIONS = {
    name: module
    for module, names in {
        "_hints": "are_deterministic_algorithms_enabled compile get_num_interop_threads set_flush_denormal "
        "set_num_interop_threads use_deterministic_algorithms",
        "_summary": "summary",
        "amp": "GradScaler autocast",
        "nn.functional": "adaptive_avg_pool1d avg_pool1d celu channel_shuffle conv1d conv2d conv3d conv_transpose1d "
        "conv_transpose2d cosine_similarity dropout group_norm layer_norm max_pool1d max_pool2d pairwise_distance "
        "pixel_shuffle pixel_unshuffle prelu rms_norm selu threshold",
        "serialization": "load save",
    }.items()
    for name in names.split()
}

if TYPE_CHECKING:
    from pydl import accelerator as accelerator
    from pydl import amp as amp
    from pydl import backends as backends
    from pydl import cuda as cuda
    from pydl import distributed as distributed
    from pydl import distributions as distributions
    from pydl import jit as jit
    from pydl import linalg as linalg
    from pydl import metrics as metrics
    from pydl import models as models
    from pydl import nn as nn
    from pydl import optim as optim
    from pydl import plot as plot
    from pydl import random as random
    from pydl import serialization as serialization
    from pydl import text as text
    from pydl import utils as utils
    from pydl import vision as vision
    from pydl._hints import *  # noqa: F403
    from pydl._summary import summary as summary
    from pydl.amp import *  # noqa: F403
    from pydl.nn.functional import conv1d as conv1d
    from pydl.nn.functional import conv2d as conv2d
    from pydl.nn.functional import cosine_similarity as cosine_similarity
    from pydl.nn.functional import pairwise_distance as pairwise_distance
    from pydl.serialization import load as load
    from pydl.serialization import save as save
else:
    _keywords.add_keywords(globals(), _C.__all__ + _tensor.__all__)

    def __getattr__(name: str) -> Any:
        if name in _LAZY_MODULES:
            return importlib.import_module(f"pydl.{name}")
        if name in ("mps", "xpu"):  # programs ask `is_available()` of each make of GPU
            return importlib.import_module("pydl.backends.mps")
        if name in _LAZY_FUNCTIONS:
            value = getattr(importlib.import_module(f"pydl.{_LAZY_FUNCTIONS[name]}"), name)
        elif name.endswith("_") and name[:-1] in globals() and name[0] != "_" and hasattr(_C.Tensor, name):
            value = getattr(_C.Tensor, name)  # relu_(x) is x.relu_()
        elif name.startswith("complex"):
            raise AttributeError(f"pydl has no {name}; its dtypes are bool, uint8, int32, int64, float32 and float64")
        else:
            raise AttributeError(f"module 'pydl' has no attribute {name!r}")
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY_MODULES, *_LAZY_FUNCTIONS})


# A rank that ends before its first `fit` must not leave the others waiting.
if _launch.current():
    importlib.import_module("pydl.distributed")
