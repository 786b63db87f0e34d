"""NVIDIA GPUs: devices, streams, events, memory, random numbers and graphs.

A `device` argument is a device, its name, its index, or None for the current one.
"""

from pydl._C import OutOfMemoryError
from pydl.cuda import amp
from pydl.cuda._devices import (
    current_device,
    device,
    device_count,
    get_device_capability,
    get_device_name,
    get_device_properties,
    is_available,
    is_bf16_supported,
    set_device,
    synchronize,
)
from pydl.cuda._graphs import CUDAGraph, graph, graph_pool_handle, is_current_stream_capturing
from pydl.cuda._memory import (
    empty_cache,
    max_memory_allocated,
    max_memory_reserved,
    mem_get_info,
    memory_allocated,
    memory_reserved,
    reset_peak_memory_stats,
)
from pydl.cuda._random import (
    get_rng_state,
    get_rng_state_all,
    initial_seed,
    manual_seed,
    manual_seed_all,
    set_rng_state,
    set_rng_state_all,
)
from pydl.cuda._streams import Event, Stream, current_stream, default_stream, set_stream, stream
from pydl.cuda._types import BoolTensor, ByteTensor, FloatTensor, IntTensor, LongTensor

__all__ = [
    "BoolTensor", "ByteTensor", "CUDAGraph", "Event", "FloatTensor", "IntTensor", "LongTensor", "OutOfMemoryError",
    "Stream", "amp", "current_device", "current_stream", "default_stream", "device", "device_count", "empty_cache",
    "get_device_capability", "get_device_name", "get_device_properties", "get_rng_state", "get_rng_state_all", "graph",
    "graph_pool_handle", "initial_seed", "is_available", "is_bf16_supported", "is_current_stream_capturing",
    "manual_seed", "manual_seed_all", "max_memory_allocated", "max_memory_reserved", "mem_get_info", "memory_allocated",
    "memory_reserved", "reset_peak_memory_stats", "set_device", "set_rng_state", "set_rng_state_all", "set_stream",
    "stream", "synchronize",
]  # fmt: skip
