"""`pydl info`."""

import pydl
from pydl._C import _cpu_isa


def info() -> None:
    """Print the version, the instruction set, the threads and the GPUs."""
    gpus = [pydl.cuda.get_device_name(index) for index in range(pydl.cuda.device_count())]
    print(f"version: {pydl.__version__}")
    print(f"instruction set: {_cpu_isa()}")
    print(f"threads: {pydl.get_num_threads()}")
    print(f"GPUs: {', '.join(gpus) or 'none'}")
