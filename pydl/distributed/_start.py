"""Starting MPI, and taking this rank's part of its machine."""

import os
import sys
from collections import Counter
from typing import Any

from pydl import _C
from pydl._launch import Launch

_ALONE = "To run the processes apart from each other, set PYDL_MPI=0"
_USUAL_THREADS = _C.get_num_threads()


def load_mpi(launch: Launch) -> Any:
    """The module `mpi4py.MPI`. It returns once every rank has got here."""
    started = f"this is one of {launch.size} processes that an MPI launcher started"
    try:
        import mpi4py

        if "mpi4py.MPI" not in sys.modules:
            # mpi4py would also do it in a forked child.
            mpi4py.rc.finalize = False
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise RuntimeError(
            f"{started}, but mpi4py does not load ({str(error).partition(chr(10))[0]}). Install it with "
            f"`pip install mpi4py`, and where there is no MPI library add `mpich`. {_ALONE}"
        ) from error
    if not MPI.Is_initialized():
        MPI.Init_thread()
    if MPI.COMM_WORLD.size != launch.size:
        raise RuntimeError(
            f"{started}, but mpi4py's library, {MPI.get_vendor()[0]}, finds {MPI.COMM_WORLD.size}, so the two are "
            f"from different MPIs. Use that library's own mpiexec, or name the launcher's in MPI4PY_LIBMPI. {_ALONE}"
        )
    return MPI


def fair_threads(own: set[int], everyone: list[set[int]], usual: int) -> int:
    """A rank's part of the `usual` threads, given the CPUs that it and each rank of its machine may run on."""
    users = Counter(cpu for cpus in everyone for cpu in cpus)
    share = sum(1 / users[cpu] for cpu in own)
    # Fewer threads than CPUs mean a container's quota, which all of the ranks draw on.
    if usual < len(own):
        share = min(share, usual / len(everyone))
    return max(1, int(share + 1e-9))


def share_machine(mpi: Any, comm: Any) -> int:
    """Divide the cores and the GPUs, unless the user has chosen. Gives this rank's number on its machine."""
    machine = comm.Split_type(mpi.COMM_TYPE_SHARED)
    own = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
    everyone, local_rank = machine.allgather(own), machine.rank
    machine.Free()
    chosen = os.environ.get("PYDL_NUM_THREADS") or os.environ.get("OMP_NUM_THREADS")
    if not chosen and _C.get_num_threads() == _USUAL_THREADS:
        _C.set_num_threads(fair_threads(own, everyone, _USUAL_THREADS))
    if (gpus := _C.cuda.device_count()) > 1 and _C.cuda.resolve(_C.device("cuda")) == 0:
        _C.cuda.set_device(local_rank % gpus)
    return local_rank


def takes_gpu_memory(mpi: Any) -> bool:
    """Whether the library can be given pointers to a GPU's memory."""
    if (chosen := os.environ.get("PYDL_CUDA_AWARE_MPI")) is not None:
        return chosen == "1"
    import ctypes

    query = getattr(ctypes.CDLL(mpi.__file__), "MPIX_Query_cuda_support", None)
    # Open MPI's answer does not cover its non-blocking reductions.
    return query is not None and mpi.get_vendor()[0] != "Open MPI" and query() == 1
