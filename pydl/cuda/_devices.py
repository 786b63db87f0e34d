"""Finding, choosing and waiting for GPUs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from pydl import _C

Device = _C.device | str | int | None


class DeviceProperties(NamedTuple):
    """What a GPU is. Memory is in bytes."""

    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int


def index_of(device: Device) -> int:
    """The index of a GPU, after checking that it exists."""
    if isinstance(device, int):
        device = _C.device("cuda", device)
    return _C.cuda.resolve(_C.device("cuda" if device is None else device))


def device_count() -> int:
    """The number of GPUs: 0 without a driver, or if pydl was built without CUDA."""
    return _C.cuda.device_count()


def is_available() -> bool:
    """Whether there is a GPU that pydl can use."""
    return device_count() > 0


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """False: pydl has no bfloat16 tensors. See `set_float32_matmul_precision` for bfloat16 products."""
    return False


def current_device() -> int:
    """The index of the GPU that "cuda" means in this thread."""
    return index_of(None)


def set_device(device: Device) -> None:
    """Choose the GPU that "cuda" means in this thread."""
    index = index_of(device)
    _C.cuda.set_device(index)


@contextmanager
def device(device: Device) -> Iterator[None]:
    """`set_device` for a block. A negative index changes nothing."""
    if isinstance(device, int) and device < 0:
        yield
        return
    former = current_device()
    set_device(device)
    try:
        yield
    finally:
        set_device(former)


def get_device_properties(device: Device = None) -> DeviceProperties:
    """The name, compute capability, memory and multiprocessors of a GPU."""
    index = index_of(device)
    name, architecture, memory, multiprocessors = _C.cuda.properties(index)
    return DeviceProperties(name, architecture // 10, architecture % 10, memory, multiprocessors)


def get_device_name(device: Device = None) -> str:
    """The name of a GPU."""
    return get_device_properties(device).name


def get_device_capability(device: Device = None) -> tuple[int, int]:
    """The compute capability, as (major, minor)."""
    properties = get_device_properties(device)
    return properties.major, properties.minor


def synchronize(device: Device = None) -> None:
    """Wait for all of a GPU's queued work, and raise the first bad index or label that it met."""
    index = index_of(device)
    _C.cuda.synchronize(index)
