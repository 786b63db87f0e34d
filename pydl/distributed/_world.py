"""The default process group, and the groups made from it."""

import os
from collections.abc import Iterable
from typing import Any, ClassVar

from pydl import _launch
from pydl._C import InvalidValueError
from pydl.distributed._group import ProcessGroup, everyone


class Backend:
    """PyTorch's names. All of them mean MPI."""

    GLOO, NCCL, MPI = "gloo", "nccl", "mpi"


class GroupMember:
    """`WORLD` is the default group. `new_group` gives `NON_GROUP_MEMBER` to the ranks that it leaves out."""

    WORLD: ClassVar[ProcessGroup | None] = None
    NON_GROUP_MEMBER = -100


Group = ProcessGroup | int | None
group = GroupMember
_backend = Backend.MPI


def export_place(rank: int, size: int, local_rank: int | None) -> None:
    """Set the variables that programs written for `torchrun` read."""
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(size))
    if local_rank is not None:
        os.environ["LOCAL_RANK"] = str(local_rank)


def is_available() -> bool:
    """True: without a launcher, the world is this one process and needs no MPI."""
    return True


def is_initialized() -> bool:
    """Whether `init_process_group` has been called."""
    return GroupMember.WORLD is not None


def _check_backend(backend: str | None) -> None:
    names = {part.rpartition(":")[2] for part in (backend or Backend.MPI).lower().split(",")}
    if not names <= {Backend.GLOO, Backend.NCCL, Backend.MPI}:
        raise InvalidValueError(f"backend must be 'mpi', 'gloo' or 'nccl', all of which mean MPI; got {backend!r}")


def _made(group: ProcessGroup | None, timeout: Any) -> ProcessGroup | None:
    if group is not None and timeout:
        group.timeout = timeout.total_seconds()
    return group


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: Any = None,
    world_size: int = -1,
    rank: int = -1,
    *,
    device_id: Any = None,
) -> None:
    """Join the job that `mpiexec` started. MPI finds the other ranks, so `init_method` and `device_id` have no effect.

    timeout: a `timedelta` after which a wait raises `TimeoutError`. By default it has no limit.
    world_size, rank: if given, they must be the launcher's.
    """
    global _backend
    _check_backend(backend)
    if is_initialized():
        raise InvalidValueError("init_process_group has already been called")
    launch = _launch.current() or _launch.Launch(0, 1, 0)
    if world_size == -1 and not _launch.under_rank():
        world_size = int(os.environ.get("WORLD_SIZE", -1))
    if world_size not in (-1, launch.size) or rank not in (-1, launch.rank):
        wanted = f"rank {rank}" if world_size in (-1, launch.size) else f"a world of {world_size}"
        raise InvalidValueError(
            f"init_process_group was asked for {wanted}, but this process is rank {launch.rank} of {launch.size}. "
            "pydl's ranks are started by MPI, and not by torchrun or spawn: mpiexec -n N python script.py"
        )
    ranks = everyone()
    GroupMember.WORLD, _backend = _made(ranks.subgroup(ranks.ranks), timeout), (backend or Backend.MPI).lower()
    export_place(launch.rank, launch.size, ranks.job.local_rank if ranks.job else 0)


def member_of(group: Group) -> ProcessGroup | None:
    """The group that an argument stands for, or None if this rank is not in it."""
    if group is None and GroupMember.WORLD is None:
        raise InvalidValueError("there is no default process group; call pydl.distributed.init_process_group() first")
    return None if isinstance(group, int) else group or GroupMember.WORLD


def destroy_process_group(group: Group = None) -> None:
    """Forget the default group, so that `init_process_group` can be called again. MPI ends with the process."""
    if member_of(group) is GroupMember.WORLD:
        GroupMember.WORLD = None


def new_group(ranks: Iterable[int] | None = None, timeout: Any = None, backend: str | None = None) -> Group:
    """A group of `ranks`, by default all. Every rank of the job must call it."""
    _check_backend(backend)
    world = member_of(None)
    assert world is not None
    chosen = sorted(world.ranks if ranks is None else ranks)
    if not chosen or len(set(chosen) & set(world.ranks)) != len(chosen):
        raise InvalidValueError(f"new_group needs different ranks from 0 to {world.size() - 1}, got {chosen}")
    return _made(world.subgroup(chosen), timeout) or GroupMember.NON_GROUP_MEMBER


def get_rank(group: Group = None) -> int:
    """This process's number in the group, or -1 if it is not in it."""
    members = member_of(group)
    return members.rank() if members else -1


def get_world_size(group: Group = None) -> int:
    """The number of ranks in the group, or -1 if this process is not one of them."""
    members = member_of(group)
    return members.size() if members else -1


def get_backend(group: Group = None) -> str:
    """The name that `init_process_group` was given."""
    member_of(group)
    return _backend
