"""Optimisers and learning-rate schedules."""

from pydl.optim import lr_scheduler
from pydl.optim.fused import SGD, Adadelta, Adagrad, Adam, AdamW, RMSprop
from pydl.optim.lbfgs import LBFGS
from pydl.optim.newton import Newton
from pydl.optim.optimizer import Optimizer

__all__ = ["LBFGS", "SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Newton", "Optimizer", "RMSprop", "lr_scheduler"]
