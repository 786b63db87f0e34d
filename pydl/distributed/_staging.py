"""Tensors as memory that MPI can use."""

import functools
from collections import defaultdict
from typing import Any

import pydl
from pydl import _C
from pydl._C import Tensor
from pydl.distributed._start import takes_gpu_memory

_SMALLEST_BLOCK = 1 << 12
_TYPE_NAMES = {
    _C.bool: ("?", "C_BOOL"),
    _C.uint8: ("u1", "UINT8_T"),
    _C.int32: ("i4", "INT32_T"),
    _C.int64: ("i8", "INT64_T"),
    _C.float32: ("f4", "FLOAT"),
    _C.float64: ("f8", "DOUBLE"),
}
# Pinning memory is slow, and unpinning it stalls the GPU.
_spare_blocks: defaultdict[int, list[Tensor]] = defaultdict(list)
_cuda_aware = functools.cache(takes_gpu_memory)


class Staged:
    """`message` is the tensor's own memory where MPI can use that, and else a copy: for a GPU, in pinned memory."""

    def __init__(self, mpi: Any, tensor: Tensor, read: bool) -> None:
        self._tensor = self._memory = tensor = tensor.detach()
        self._block = None
        numpy_type, mpi_type = _TYPE_NAMES[tensor.dtype]
        size = tensor.numel() * tensor.element_size()
        if tensor.is_cuda and not _cuda_aware(mpi):
            rounded = max(_SMALLEST_BLOCK, 1 << (size - 1).bit_length())
            spare = _spare_blocks[rounded]
            self._block = spare.pop() if spare else _C.cuda.pinned_bytes(rounded)
            values = self._block.numpy()[:size].view(numpy_type)
            if tensor.dtype == _C.bool:
                values.fill(False)  # no other bytes than 0 and 1 may be in a bool tensor
            self._memory = pydl.from_numpy(values).view(tensor.shape)
        elif not tensor.is_contiguous():
            self._memory = tensor.new_empty(tensor.shape)
        if read and self._memory is not tensor:
            self._memory.copy_(tensor)
        if self._memory.is_cuda:
            address = self._memory.data_ptr()
            # MPI knows nothing of streams.
            pydl.cuda.current_stream(tensor.device).synchronize()
            self.message = [mpi.buffer.fromaddress(address, size), getattr(mpi, mpi_type)]
        else:
            self.message = [self._memory.numpy(), getattr(mpi, mpi_type)]

    def finish(self, written: bool) -> None:
        """Call this when MPI is done with the memory."""
        if written and self._memory is not self._tensor:
            self._tensor.copy_(self._memory)
        if self._block is not None:
            _spare_blocks[len(self._block)].append(self._block)
