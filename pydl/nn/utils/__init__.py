"""Operations on all the parameters of a model at once."""

from pydl.nn.utils import rnn as rnn
from pydl.nn.utils.clip_grad import clip_grad_norm_, clip_grad_value_, get_total_norm
from pydl.nn.utils.convert_parameters import parameters_to_vector, vector_to_parameters

__all__ = ["clip_grad_norm_", "clip_grad_value_", "get_total_norm", "parameters_to_vector", "vector_to_parameters"]
