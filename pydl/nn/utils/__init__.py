"""Operations on the parameters of a model."""

from pydl.nn.utils import rnn as rnn
from pydl.nn.utils.clip_grad import clip_grad_norm_, clip_grad_value_, get_total_norm
from pydl.nn.utils.convert_parameters import parameters_to_vector, vector_to_parameters
from pydl.nn.utils.reparametrize import remove_spectral_norm, remove_weight_norm, spectral_norm, weight_norm

clip_grad_norm = clip_grad_norm_  # its old name

__all__ = [
    "clip_grad_norm", "clip_grad_norm_", "clip_grad_value_", "get_total_norm", "parameters_to_vector",
    "remove_spectral_norm", "remove_weight_norm", "spectral_norm", "vector_to_parameters", "weight_norm",
]  # fmt: skip
