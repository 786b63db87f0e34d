"""Learning-rate schedules. Call `scheduler.step()` after `optimizer.step()`."""

from pydl.optim.lr_scheduler.base import LRScheduler
from pydl.optim.lr_scheduler.composite import ChainedScheduler, SequentialLR
from pydl.optim.lr_scheduler.cyclic import CosineAnnealingWarmRestarts, CyclicLR, OneCycleLR
from pydl.optim.lr_scheduler.decay import (
    ConstantLR,
    CosineAnnealingLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    MultiplicativeLR,
    MultiStepLR,
    PolynomialLR,
    StepLR,
)
from pydl.optim.lr_scheduler.plateau import ReduceLROnPlateau

_LRScheduler = LRScheduler  # The name that many PyTorch programs subclass.

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]
