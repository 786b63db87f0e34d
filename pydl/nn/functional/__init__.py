"""The layers and losses of `pydl.nn` as functions."""

# ruff: noqa: F403
from pydl._C import sigmoid as sigmoid
from pydl._C import tanh as tanh
from pydl._C.nn import adaptive_avg_pool2d as adaptive_avg_pool2d
from pydl._C.nn import adaptive_max_pool2d as adaptive_max_pool2d
from pydl._C.nn import avg_pool2d as avg_pool2d
from pydl._C.nn import batch_norm as batch_norm
from pydl._C.nn import conv1d as conv1d
from pydl._C.nn import conv2d as conv2d
from pydl._C.nn import conv_transpose1d as conv_transpose1d
from pydl._C.nn import conv_transpose2d as conv_transpose2d
from pydl._C.nn import dropout as dropout
from pydl._C.nn import elu as elu
from pydl._C.nn import gelu as gelu
from pydl._C.nn import layer_norm as layer_norm
from pydl._C.nn import leaky_relu as leaky_relu
from pydl._C.nn import linear as linear
from pydl._C.nn import logsigmoid as logsigmoid
from pydl._C.nn import max_pool2d as max_pool2d
from pydl._C.nn import relu as relu
from pydl._C.nn import silu as silu
from pydl._C.nn import softplus as softplus
from pydl.nn.functional._activation import *
from pydl.nn.functional._attention import *
from pydl.nn.functional._class_losses import *
from pydl.nn.functional._ctc import *
from pydl.nn.functional._dropout import *
from pydl.nn.functional._embedding import *
from pydl.nn.functional._extras import *
from pydl.nn.functional._grids import *
from pydl.nn.functional._interpolate import *
from pydl.nn.functional._losses import *
from pydl.nn.functional._margin_losses import *
from pydl.nn.functional._normalization import *
from pydl.nn.functional._padding import *
from pydl.nn.functional._pooling import *
from pydl.nn.functional._rearrange import *
from pydl.nn.functional._sampling import *
from pydl.nn.functional._vectors import *
from pydl.nn.functional._volumes import *
