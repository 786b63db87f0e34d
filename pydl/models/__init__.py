"""Ready models: `fit`, `predict`, `evaluate`, `save` and `load`."""

from pydl.models.base import Model, NotFittedError
from pydl.models.image.classifier import ImageClassifier
from pydl.models.neural import NeuralModel
from pydl.models.training import DivergenceError

__all__ = ["DivergenceError", "ImageClassifier", "Model", "NeuralModel", "NotFittedError"]
