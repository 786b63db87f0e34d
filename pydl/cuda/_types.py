"""The older way to ask for a tensor on the GPU: `cuda.FloatTensor(2, 3)`, or `x.type(cuda.FloatTensor)`."""

from pydl import _C
from pydl._tensor.dtypes import _tensor_type

BoolTensor = _tensor_type("BoolTensor", _C.bool, is_cuda=True)
ByteTensor = _tensor_type("ByteTensor", _C.uint8, is_cuda=True)
IntTensor = _tensor_type("IntTensor", _C.int32, is_cuda=True)
LongTensor = _tensor_type("LongTensor", _C.int64, is_cuda=True)
FloatTensor = _tensor_type("FloatTensor", _C.float32, is_cuda=True)
