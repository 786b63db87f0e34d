"""PyTorch's search for the first NaN of a backward pass, which pydl accepts and does not do."""

import warnings
from contextlib import AbstractContextManager, nullcontext


def set_detect_anomaly(mode: bool, check_nan: bool = True) -> AbstractContextManager[None]:
    """Changes nothing, and warns of that if `mode` is set."""
    if mode:
        warnings.warn("pydl does not detect anomalies; watch a gradient with Tensor.register_hook", stacklevel=2)
    return nullcontext()


def detect_anomaly(check_nan: bool = True) -> AbstractContextManager[None]:
    """`set_detect_anomaly(True)` for a block."""
    return set_detect_anomaly(True)
