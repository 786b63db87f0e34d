"""Optimisers and learning-rate schedules."""

from pydl.optim import lr_scheduler
from pydl.optim.composed import ASGD, Adamax, NAdam, RAdam, Rprop, SparseAdam
from pydl.optim.fused import SGD, Adadelta, Adagrad, Adam, AdamW, RMSprop
from pydl.optim.lbfgs import LBFGS
from pydl.optim.newton import Newton
from pydl.optim.optimizer import Optimizer

__all__ = [
    "ASGD", "LBFGS", "SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "NAdam", "Newton", "Optimizer", "RAdam",
    "RMSprop", "Rprop", "SparseAdam", "lr_scheduler",
]  # fmt: skip
