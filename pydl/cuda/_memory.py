"""The caching allocator's figures, in bytes. Without a GPU they are 0."""

from pydl import _C
from pydl.cuda._devices import Device, get_device_properties, index_of, is_available


def _figure(name: str, device: Device) -> int:
    return getattr(_C.cuda.memory_figures(index_of(device)), name) if is_available() else 0


def memory_allocated(device: Device = None) -> int:
    """What tensors take now."""
    return _figure("allocated", device)


def memory_reserved(device: Device = None) -> int:
    """What pydl has taken from the driver: tensors, the cache and the pools of graphs."""
    return _figure("reserved", device)


def max_memory_allocated(device: Device = None) -> int:
    """The peak of `memory_allocated` since `reset_peak_memory_stats`."""
    return _figure("peak_allocated", device)


def max_memory_reserved(device: Device = None) -> int:
    """The peak of `memory_reserved` since `reset_peak_memory_stats`."""
    return _figure("peak_reserved", device)


def reset_peak_memory_stats(device: Device = None) -> None:
    """Start both peaks again from the present figures."""
    if is_available():
        _C.cuda.reset_peak_memory(index_of(device))


def mem_get_info(device: Device = None) -> tuple[int, int]:
    """The free and the total memory of a GPU, as the driver sees them."""
    index = index_of(device)
    return _C.cuda.free_memory(index), get_device_properties(index).total_memory


def empty_cache() -> None:
    """Give the cached memory of every GPU back to the driver, for other programs to use."""
    if is_available():
        _C.cuda.empty_cache()
