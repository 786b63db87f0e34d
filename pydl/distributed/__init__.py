"""Training in several processes, which `mpiexec` starts, with PyTorch's spelling."""

from pydl import _launch
from pydl.distributed import _ending, _world
from pydl.distributed._collectives import (
    all_gather,
    all_gather_into_tensor,
    all_gather_object,
    all_reduce,
    barrier,
    broadcast,
    broadcast_object_list,
    gather,
    gather_object,
    irecv,
    isend,
    recv,
    reduce,
    scatter,
    scatter_object_list,
    send,
)
from pydl.distributed._group import ProcessGroup, ReduceOp, Work
from pydl.distributed._world import (
    Backend,
    GroupMember,
    destroy_process_group,
    get_backend,
    get_rank,
    get_world_size,
    group,
    init_process_group,
    is_available,
    is_initialized,
    new_group,
)

__all__ = [
    "Backend",
    "GroupMember",
    "ProcessGroup",
    "ReduceOp",
    "Work",
    "all_gather",
    "all_gather_into_tensor",
    "all_gather_object",
    "all_reduce",
    "barrier",
    "broadcast",
    "broadcast_object_list",
    "destroy_process_group",
    "gather",
    "gather_object",
    "get_backend",
    "get_rank",
    "get_world_size",
    "group",
    "init_process_group",
    "irecv",
    "is_available",
    "is_initialized",
    "isend",
    "new_group",
    "recv",
    "reduce",
    "scatter",
    "scatter_object_list",
    "send",
]

if _place := _launch.current():
    _ending.watch()
    _world.export_place(*_place)
