"""The classes of `pydl.nn`, a file for each family."""

# ruff: noqa: F403
from pydl.nn.modules.activation import *
from pydl.nn.modules.attention import *
from pydl.nn.modules.batchnorm import *
from pydl.nn.modules.container import *
from pydl.nn.modules.conv import *
from pydl.nn.modules.crf import *
from pydl.nn.modules.distance import *
from pydl.nn.modules.dropout import *
from pydl.nn.modules.embedding import *
from pydl.nn.modules.linear import *
from pydl.nn.modules.loss import *
from pydl.nn.modules.module import *
from pydl.nn.modules.normalization import *
from pydl.nn.modules.padding import *
from pydl.nn.modules.pooling import *
from pydl.nn.modules.rbf import *
from pydl.nn.modules.rnn import *
from pydl.nn.modules.sampling import *
from pydl.nn.modules.shape import *
from pydl.nn.modules.transformer import *
