"""PyTorch's operations among ranks. `src` and `dst` are numbers in the job, whatever the group.

With `async_op`, an operation returns a `Work` at once. In a rank outside `group` it does nothing.
"""

from collections.abc import Sequence
from typing import Any

import pydl
from pydl._C import InvalidValueError, Tensor
from pydl.distributed._group import ProcessGroup, ReduceOp, Work
from pydl.distributed._world import Group, member_of


def _result(work: Work, async_op: bool) -> Work | None:
    if async_op:
        return work
    work.wait()
    return None


def _within(members: ProcessGroup, name: str, rank: int) -> int:
    if rank not in members.ranks:
        raise InvalidValueError(f"{name}={rank!r} is not among the group's ranks, {members.ranks}")
    return members.ranks.index(rank)


def _one_each(members: ProcessGroup, name: str, items: Sequence[Any] | None) -> Sequence[Any]:
    if items is None or len(items) != members.size():
        got = None if items is None else len(items)
        raise InvalidValueError(f"{name} needs an entry for each of the {members.size()} ranks, got {got}")
    return items


def _parts(members: ProcessGroup, name: str, parts: Sequence[Tensor] | None, like: Tensor) -> Sequence[Tensor]:
    parts = _one_each(members, name, parts)
    for part in parts:
        if (part.shape, part.dtype) != (like.shape, like.dtype):
            raise InvalidValueError(
                f"the tensors of {name} must be {like.dtype} of shape {tuple(like.shape)}, "
                f"but one is {part.dtype} of shape {tuple(part.shape)}"
            )
    return parts


def _check_whole(members: ProcessGroup, op: str, whole: Tensor, part: Tensor) -> None:
    if (whole.numel(), whole.dtype) != (members.size() * part.numel(), part.dtype):
        raise InvalidValueError(
            f"{op}: {whole.dtype} of shape {tuple(whole.shape)} is not {members.size()} tensors of {part.dtype} and "
            f"shape {tuple(part.shape)}"
        )


def _room_for_all(members: ProcessGroup, own: Tensor) -> Tensor:
    whole = own.new_empty(members.size(), *own.shape)
    whole[members.rank()] = own.detach()
    return whole


def _unpack(whole: Tensor, parts: Sequence[Tensor]) -> None:
    for part, values in zip(parts, whole, strict=True):
        part.copy_(values)


def barrier(group: Group = None, async_op: bool = False, device_ids: Any = None) -> Work | None:
    """Wait until every rank has come here."""
    members = member_of(group)
    return _result(members.barrier(async_op), async_op) if members else None


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False) -> Work | None:
    """Replace `tensor` in every rank by the combination of all of them."""
    members = member_of(group)
    return _result(members.all_reduce(tensor, op, async_op), async_op) if members else None


def reduce(
    tensor: Tensor, dst: int, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False
) -> Work | None:
    """`all_reduce` for the rank `dst` alone."""
    members = member_of(group)
    return _result(members.reduce(tensor, _within(members, "dst", dst), op, async_op), async_op) if members else None


def broadcast(tensor: Tensor, src: int, group: Group = None, async_op: bool = False) -> Work | None:
    """Give `tensor` the values that it has in the rank `src`."""
    members = member_of(group)
    return _result(members.broadcast(tensor, _within(members, "src", src), async_op), async_op) if members else None


def all_gather(tensor_list: list[Tensor], tensor: Tensor, group: Group = None, async_op: bool = False) -> Work | None:
    """Fill `tensor_list` with every rank's `tensor`, all of one shape."""
    if not (members := member_of(group)):
        return None
    parts, whole = _parts(members, "tensor_list", tensor_list, tensor), _room_for_all(members, tensor)
    return _result(members.all_gather(whole, None, async_op).then(lambda: _unpack(whole, parts)), async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Group = None, async_op: bool = False
) -> Work | None:
    """Fill `output_tensor` with every rank's `input_tensor`, joined or stacked on the first axis."""
    if not (members := member_of(group)):
        return None
    _check_whole(members, "all_gather_into_tensor", output_tensor, input_tensor)
    whole = _room_for_all(members, input_tensor)
    work = members.all_gather(whole, None, async_op)
    return _result(work.then(lambda: output_tensor.copy_(whole.view(output_tensor.shape))), async_op)


def gather(
    tensor: Tensor, gather_list: list[Tensor] | None = None, dst: int = 0, group: Group = None, async_op: bool = False
) -> Work | None:
    """`all_gather` for the rank `dst`, which alone gives `gather_list`."""
    if not (members := member_of(group)):
        return None
    if (root := _within(members, "dst", dst)) != members.rank():
        return _result(members.gather(tensor, root, async_op), async_op)
    parts, whole = _parts(members, "gather_list", gather_list, tensor), _room_for_all(members, tensor)
    return _result(members.gather(whole, root, async_op).then(lambda: _unpack(whole, parts)), async_op)


def scatter(
    tensor: Tensor, scatter_list: list[Tensor] | None = None, src: int = 0, group: Group = None, async_op: bool = False
) -> Work | None:
    """Fill each rank's `tensor` with its entry in the `scatter_list` of the rank `src`."""
    if not (members := member_of(group)):
        return None
    if (root := _within(members, "src", src)) != members.rank():
        return _result(members.scatter(tensor, root, async_op), async_op)
    whole = pydl.stack([part.detach() for part in _parts(members, "scatter_list", scatter_list, tensor)])
    return _result(members.scatter(whole, root, async_op).then(lambda: tensor.copy_(whole[root])), async_op)


def _other(members: ProcessGroup, name: str, rank: int) -> int:
    if (other := _within(members, name, rank)) == members.rank():
        raise InvalidValueError(f"{name}={rank} is this rank itself")
    return other


def isend(tensor: Tensor, dst: int, group: Group = None, tag: int = 0) -> Work | None:
    """Begin to send `tensor` to the rank `dst`."""
    members = member_of(group)
    return members.send(tensor, _other(members, "dst", dst), tag, background=True) if members else None


def irecv(tensor: Tensor, src: int, group: Group = None, tag: int = 0) -> Work | None:
    """Begin to fill `tensor` with what the rank `src` sends."""
    members = member_of(group)
    return members.recv(tensor, _other(members, "src", src), tag, background=True) if members else None


def send(tensor: Tensor, dst: int, group: Group = None, tag: int = 0) -> None:
    """Send `tensor` to the rank `dst`."""
    if work := isend(tensor, dst, group, tag):
        work.wait()


def recv(tensor: Tensor, src: int, group: Group = None, tag: int = 0) -> int:
    """Fill `tensor` with what the rank `src` sends, and return `src`."""
    work = irecv(tensor, src, group, tag)
    return src if work and work.wait() else -1


def all_gather_object(object_list: list[Any], obj: Any, group: Group = None) -> None:
    """Fill `object_list` with every rank's `obj`. Objects travel as pickles."""
    if members := member_of(group):
        _one_each(members, "object_list", object_list)
        object_list[:] = members.objects(obj)


def gather_object(obj: Any, object_gather_list: list[Any] | None = None, dst: int = 0, group: Group = None) -> None:
    """`all_gather_object` for the rank `dst`, which alone gives the list."""
    if members := member_of(group):
        here = _within(members, "dst", dst) == members.rank()
        if here:
            _one_each(members, "object_gather_list", object_gather_list)
        objects = members.objects(obj)
        if here and object_gather_list is not None:
            object_gather_list[:] = objects


def broadcast_object_list(object_list: list[Any], src: int = 0, group: Group = None, device: Any = None) -> None:
    """Give `object_list` the entries that it has in the rank `src`."""
    if members := member_of(group):
        object_list[:] = members.object_from(_within(members, "src", src), object_list)


def scatter_object_list(
    scatter_object_output_list: list[Any],
    scatter_object_input_list: list[Any] | None = None,
    src: int = 0,
    group: Group = None,
) -> None:
    """Set the first entry of each rank's output list to its entry in the input list of the rank `src`."""
    if members := member_of(group):
        if (root := _within(members, "src", src)) == members.rank():
            _one_each(members, "scatter_object_input_list", scatter_object_input_list)
        scatter_object_output_list[0] = members.object_from(root, scatter_object_input_list)[members.rank()]
