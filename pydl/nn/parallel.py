"""`DistributedDataParallel`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from pydl import _C
from pydl._C import InvalidValueError
from pydl.nn.modules.module import Module
from pydl.nn.modules.wrappers import DataParallel, _moved

if TYPE_CHECKING:
    from pydl.distributed._group import ProcessGroup
    from pydl.distributed._reducer import Reducer

__all__ = ["DataParallel", "DistributedDataParallel"]


class DistributedDataParallel(Module):
    """Wraps a module so that each backward leaves the mean of all ranks' gradients in every rank.

    All ranks start from the weights of the first, and with `broadcast_buffers` take its buffers after each backward.
    Gradients travel in buckets of `bucket_cap_mb` while backward still runs. Unused parameters are always allowed, so
    `find_unused_parameters` has no effect, nor have `gradient_as_bucket_view` and `static_graph`.

    device_ids: a list of the one device to which the inputs are moved.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
        broadcast_buffers: bool = True,
        init_sync: bool = True,
        process_group: "ProcessGroup | None" = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
    ) -> None:
        super().__init__()
        if device_ids is not None and len(device_ids) > 1:
            raise InvalidValueError(f"device_ids must name one device, since each GPU gets a rank; got {device_ids}")
        if not any(parameter.requires_grad for parameter in module.parameters()):
            raise InvalidValueError("DistributedDataParallel needs a module with a parameter that requires a gradient")
        self.module, self.device_ids, self.output_device = module, device_ids, output_device
        self.process_group, self.bucket_cap_mb, self.broadcast_buffers = process_group, bucket_cap_mb, broadcast_buffers
        self.require_backward_grad_sync = True
        self._reducer: Reducer | None = None
        self._layout: list[Any] = []

        group = self._group()
        state = [*module.named_parameters(), *(module.named_buffers() if broadcast_buffers else ())]
        shapes = [
            f"{name} {tuple(each.shape)} {each.dtype}{' frozen' * (not each.requires_grad)}" for name, each in state
        ]
        first, *others = group.objects([*shapes, "nothing more"])
        for rank, theirs in enumerate(others, 1):
            for own, other in zip(first, theirs, strict=False):
                if own != other:
                    raise InvalidValueError(f"the ranks' modules differ: rank 0 has {own}, and rank {rank} {other}")
        if init_sync:
            group.copy_from_first(tensor for _, tensor in state)

    def _group(self) -> "ProcessGroup":
        from pydl.distributed._world import member_of

        if (group := member_of(self.process_group)) is None:
            raise InvalidValueError("this rank is not in the process_group of DistributedDataParallel")
        return group

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_reducer": None, "_layout": []}

    def _prepare(self) -> None:
        """Make the buckets anew if parameters were moved, replaced, frozen or thawed."""
        from pydl.distributed._reducer import BUCKET_BYTES, Reducer

        module, group = self.module, self._group()
        layout = [group, *((id(each), each.requires_grad, each.dtype, each.device) for each in module.parameters())]
        if self._reducer is None or layout != self._layout:
            if self._reducer is not None:
                self._reducer.active = False
            size = BUCKET_BYTES if self.bucket_cap_mb is None else self.bucket_cap_mb * 2**20
            buffers = module.buffers if self.broadcast_buffers else tuple
            self._layout = layout
            self._reducer = Reducer(
                module, group, mean=True, bucket_bytes=size, then=lambda: group.copy_from_first(buffers())
            )
        self._reducer.reset()
        self._reducer.active = self.require_backward_grad_sync and group.size() > 1

    def forward(self, *inputs: Any, **options: Any) -> Any:
        if _C.is_grad_enabled():
            self._prepare()
        if self.device_ids:
            device = self.device_ids[0]
            place = _C.device("cuda", device) if isinstance(device, int) else _C.device(device)
            inputs, options = _moved((inputs, options), place)
        return self.module(*inputs, **options)

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """After a forward in this block, gradients add up in each rank alone. The next one outside it averages all."""
        usual, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = usual
