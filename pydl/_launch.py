"""Whether this process is a rank of an MPI job. The launcher's variables tell, since starting MPI to ask could hang."""

import os
from contextlib import suppress
from typing import NamedTuple

# The first process with pydl in it takes the rank, and leaves its id here for its children to find.
_OWNER = "_PYDL_RANK_PID"
# Open MPI; MPICH, Intel MPI and `srun --mpi=pmi2`; `srun --mpi=pmix`. Slurm's own variables are also set in a batch
# script, where no other rank is waiting.
_RANK_AND_SIZE = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("PMIX_RANK", "SLURM_STEP_NUM_TASKS"),
)
_LOCAL_RANK = ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID")


class Launch(NamedTuple):
    """A process's place in its job. Only `mpiexec` gives `local_rank`, the place on its machine."""

    rank: int
    size: int
    local_rank: int | None


def _number(*names: str) -> int | None:
    return next((int(value) for name in names if (value := os.environ.get(name, "")).isdecimal()), None)


def launcher_socket() -> int | None:
    """The open descriptor through which MPICH's launcher talks to this rank."""
    descriptor = _number("PMI_FD")
    with suppress(OSError):
        if descriptor is not None and os.readlink(f"/proc/self/fd/{descriptor}").startswith("socket:"):
            return descriptor
    return None


def _descends_from_mpi_program() -> bool:
    """Launchers make each rank a process group. Above this process in it may be a mere script, or the real rank."""
    pid = os.getppid()
    with suppress(OSError):
        while pid > 1 and os.getpgid(pid) == os.getpgid(0):
            with open(f"/proc/{pid}/maps", "rb") as maps, open(f"/proc/{pid}/stat", "rb") as stat:
                if b"/libmpi" in maps.read():
                    return True
                pid = int(stat.read().rpartition(b")")[2].split()[1])
    return False


def _detect() -> Launch | None:
    places = ((_number(rank), _number(size)) for rank, size in _RANK_AND_SIZE)
    rank, size = next((place for place in places if None not in place), (None, None))
    if rank is None or size is None or size < 2 or os.environ.get("PYDL_MPI") == "0":
        return None
    local_rank = _number(*_LOCAL_RANK)
    in_interactive_shell = "SLURM_PTY_PORT" in os.environ and local_rank is None
    cut_off = "PMI_FD" in os.environ and os.path.isdir("/proc/self/fd") and launcher_socket() is None
    if in_interactive_shell or cut_off or _descends_from_mpi_program():
        return None
    os.environ.setdefault(_OWNER, str(os.getpid()))
    return Launch(rank, size, local_rank)


_detected = _detect()


def current() -> Launch | None:
    """This process's place, or None if it works alone, as the children of a rank do."""
    return _detected if _detected and os.environ.get(_OWNER) == str(os.getpid()) else None


def is_first() -> bool:
    """Whether this is the process that shows progress and writes files."""
    launch = current()
    return launch is None or launch.rank == 0


def is_child_of_launcher() -> bool:
    """Whether this rank was started directly, and not by a script, which could redirect its input or run more."""
    return os.getpgid(0) == os.getpid()


def under_rank() -> bool:
    """Whether this process or one of its ancestors has taken a rank."""
    return _OWNER in os.environ


def work_alone() -> None:
    """From now on, this process takes no part in its job."""
    global _detected
    _detected = None
