"""Groups of ranks, and their operations. Each works in place on one tensor, so a group of one needs no MPI."""

import enum
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

import pydl
from pydl._C import InvalidTypeError, Tensor
from pydl.distributed._job import Job, join, poll
from pydl.distributed._staging import Staged

_BROADCAST_BYTES = 32 << 20


class ReduceOp(enum.Enum):
    """How the ranks' values are combined. On bool tensors, SUM and MAX mean "or", and PRODUCT and MIN "and"."""

    SUM = "SUM"
    AVG = "AVG"
    PRODUCT = "PROD"
    MIN = "MIN"
    MAX = "MAX"
    BAND = "BAND"
    BOR = "BOR"
    BXOR = "BXOR"


_LOGICAL = {"SUM": "LOR", "MAX": "LOR", "BOR": "LOR", "PROD": "LAND", "MIN": "LAND", "BAND": "LAND", "BXOR": "LXOR"}


def _mpi_name(op: ReduceOp, tensor: Tensor) -> str:
    if not isinstance(op, ReduceOp):
        raise InvalidTypeError(f"op must be a ReduceOp, such as ReduceOp.SUM; got {op!r}")
    real = tensor.is_floating_point()
    if op is ReduceOp.AVG and real:
        return "SUM"
    if op is ReduceOp.AVG or (real and op in (ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR)):
        raise InvalidTypeError(f"ReduceOp.{op.name} does not apply to {tensor.dtype}")
    return _LOGICAL[op.value] if tensor.dtype == pydl.bool else op.value


def in_runs(tensors: Iterable[Tensor], most_bytes: float) -> Iterator[list[Tensor]]:
    """The tensors in lists of one device and dtype. A list ends once it has `most_bytes`."""
    open_runs: dict[object, tuple[list[Tensor], int]] = {}
    for tensor in tensors:
        run, size = open_runs.pop(kind := (tensor.device, tensor.dtype), ([], 0))
        run.append(tensor)
        size += tensor.numel() * tensor.element_size()
        if size >= most_bytes:
            yield run
        else:
            open_runs[kind] = run, size
    yield from (run for run, _ in open_runs.values())


class Work:
    """An operation that has begun. Its tensors hold the result after `wait`, or once `is_completed` is true."""

    def __init__(self, test: Callable[[], bool] = lambda: True, timeout: float | None = None) -> None:
        self._test: Callable[[], bool] | None = test
        self._timeout = timeout
        self._steps: list[Callable[[], object]] = []

    def then(self, step: Callable[[], object]) -> Self:
        """Have `step` called when the operation is found to have ended."""
        self._steps.append(step)
        return self

    def is_completed(self) -> bool:
        """Whether the operation has ended."""
        if self._test is not None and self._test():
            self._test = None
            with pydl.no_grad():
                while self._steps:
                    self._steps.pop(0)()
        return self._test is None

    def wait(self, timeout: Any = None) -> bool:
        """Return True when the operation has ended. `timeout` is a `timedelta`."""
        seconds = timeout.total_seconds() if timeout else self._timeout
        if not poll(self.is_completed, seconds):
            raise TimeoutError(f"the other ranks did not answer within {seconds:g} s")
        return True


class ProcessGroup:
    """Ranks that take part in operations together. `ranks` are their numbers in the job.

    The methods take numbers within the group. With `background`, an operation advances while nobody waits for it.
    """

    def __init__(self, job: Job | None, comm: Any, ranks: Sequence[int], key: Hashable) -> None:
        self.job, self.ranks, self.key = job, list(ranks), key
        self.timeout: float | None = None
        self._comm = comm
        self._rank = self.ranks.index(job.rank if job else 0)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def rank(self) -> int:
        """This process's number in the group."""
        return self._rank

    def size(self) -> int:
        """The number of ranks."""
        return len(self.ranks)

    def _begin(
        self,
        call: Callable[[Any, Any], Any],
        tensor: Tensor | None,
        background: bool,
        *,
        reads: bool = True,
        writes: bool = True,
        route: tuple[int, int] | None = None,
    ) -> Work:
        """`call` makes a request from the module `MPI` and the tensor's memory. `route` is a sender and a receiver."""
        if (job := self.job) is None:
            return Work()
        if join() is None:
            raise RuntimeError("the child of a rank cannot use its process group")
        staged = None if tensor is None else Staged(job.mpi, tensor, reads)
        request = call(job.mpi, staged and staged.message)
        job.hold(request, staged, background)
        channel, peers = (self.key, route), self.ranks if route is None else [self.ranks[rank] for rank in route]
        job.started[channel] += 1
        number = job.started[channel]

        def test() -> bool:
            if request.Test():
                job.release(request)
                return True
            job.check(channel, number, peers)
            return False

        work = Work(test, self.timeout)
        return work if staged is None else work.then(lambda: staged.finish(writes))

    def barrier(self, background: bool = False) -> Work:
        return self._begin(lambda mpi, _: self._comm.Ibarrier(), None, background)

    def all_reduce(self, tensor: Tensor, op: ReduceOp = ReduceOp.SUM, background: bool = False) -> Work:
        name = _mpi_name(op, tensor)
        work = self._begin(
            lambda mpi, data: self._comm.Iallreduce(mpi.IN_PLACE, data, getattr(mpi, name)), tensor, background
        )
        return work.then(lambda: tensor.div_(self.size())) if op is ReduceOp.AVG else work

    def reduce(self, tensor: Tensor, root: int, op: ReduceOp, background: bool = False) -> Work:
        name, here = _mpi_name(op, tensor), root == self._rank

        def call(mpi: Any, data: Any) -> Any:
            return self._comm.Ireduce(*((mpi.IN_PLACE, data) if here else (data, None)), getattr(mpi, name), root)

        work = self._begin(call, tensor, background, writes=here)
        return work.then(lambda: tensor.div_(self.size())) if here and op is ReduceOp.AVG else work

    def broadcast(self, tensor: Tensor, root: int = 0, background: bool = False) -> Work:
        here = root == self._rank
        return self._begin(
            lambda mpi, data: self._comm.Ibcast(data, root), tensor, background, reads=here, writes=not here
        )

    def all_gather(self, whole: Tensor, counts: Sequence[int] | None = None, background: bool = False) -> Work:
        """Each rank has filled its own part of `whole`. The parts are equal, or have `counts` elements."""

        def call(mpi: Any, data: Any) -> Any:
            if counts is None:
                return self._comm.Iallgather(mpi.IN_PLACE, data)
            return self._comm.Iallgatherv(mpi.IN_PLACE, [data[0], list(counts), data[1]])

        return self._begin(call, whole, background)

    def gather(self, tensor: Tensor, root: int, background: bool = False) -> Work:
        """`tensor` is a rank's part, and in `root` the whole with its own part filled."""
        here = root == self._rank

        def call(mpi: Any, data: Any) -> Any:
            return self._comm.Igather(*((mpi.IN_PLACE, data) if here else (data, None)), root)

        return self._begin(call, tensor, background, writes=here)

    def scatter(self, tensor: Tensor, root: int, background: bool = False) -> Work:
        """`tensor` is the whole in `root`, and gets their part in the others."""
        here = root == self._rank

        def call(mpi: Any, data: Any) -> Any:
            return self._comm.Iscatter(*((data, mpi.IN_PLACE) if here else (None, data)), root)

        return self._begin(call, tensor, background, reads=here, writes=not here)

    def send(self, tensor: Tensor, to: int, tag: int, background: bool = False) -> Work:
        return self._begin(
            lambda mpi, data: self._comm.Isend(data, to, tag), tensor, background, writes=False, route=(self._rank, to)
        )

    def recv(self, tensor: Tensor, sender: int, tag: int, background: bool = False) -> Work:
        route = sender, self._rank
        return self._begin(lambda mpi, data: self._comm.Irecv(data, sender, tag), tensor, background, route=route)

    def concatenated(self, rows: Tensor, counts: Sequence[int]) -> Tensor:
        """Every rank's `rows`, of which they have `counts`, one after the other."""
        whole = rows.new_empty(sum(counts), *rows.shape[1:])
        start = sum(counts[: self._rank])
        whole[start : start + len(rows)] = rows
        self.all_gather(whole, [count * rows.shape[1:].numel() for count in counts]).wait()
        return whole

    def objects(self, own: Any) -> list[Any]:
        """Every rank's object, by way of pickle."""
        import pickle

        data = np.frombuffer(bytearray(pickle.dumps(own)), np.uint8)
        sizes = np.full(self.size(), len(data), np.int64)
        self.all_gather(pydl.from_numpy(sizes)).wait()
        whole = self.concatenated(pydl.from_numpy(data), sizes.tolist()).numpy()
        return [pickle.loads(part.data) for part in np.split(whole, np.cumsum(sizes[:-1]))]

    def object_from(self, root: int, value: Any) -> Any:
        """The `value` of `root`, by way of pickle."""
        import pickle

        if self.size() == 1:
            return value
        here = root == self._rank
        data = bytearray(pickle.dumps(value) if here else 0)
        size = pydl.tensor(len(data))
        self.broadcast(size, root).wait()
        data = data if here else bytearray(int(size))
        for part in pydl.from_numpy(np.frombuffer(data, np.uint8)).split(_BROADCAST_BYTES):
            self.broadcast(part, root).wait()
        return value if here else pickle.loads(data)

    def copy_from_first(self, tensors: Iterable[Tensor]) -> None:
        """Give the tensors the values that they have in the group's first rank, in few messages."""
        if self.size() == 1:
            return
        for run in in_runs((tensor.data for tensor in tensors), _BROADCAST_BYTES):
            sizes = [tensor.numel() for tensor in run]
            flat = run[0].new_empty(sum(sizes)) if self._rank else pydl.cat([tensor.reshape(-1) for tensor in run])
            self.broadcast(flat).wait()
            if self._rank:
                for tensor, part in zip(run, flat.split(sizes), strict=True):
                    tensor.copy_(part.view(tensor.shape))

    def subgroup(self, ranks: Sequence[int]) -> "ProcessGroup | None":
        """A new group of the job's `ranks`, which rise, or None in a rank outside it. All of this group call it."""
        if (job := self.job) is None:
            return ProcessGroup(None, None, ranks, None)
        # Splitting cannot be polled, so it begins when all have come.
        self.barrier().wait()
        comm = self._comm.Split(0 if job.rank in ranks else job.mpi.UNDEFINED, job.rank)
        key = self.key, job.started[self.key, None]
        return ProcessGroup(job, comm, ranks, key) if job.rank in ranks else None

    def free(self) -> None:
        """Give the group's resources back. None of its operations may be under way."""
        if self.job is not None:
            self._comm.Free()


@functools.cache
def _group_of(job: Job | None) -> ProcessGroup:
    return ProcessGroup(job, job and job.comm, range(job.size if job else 1), "world")


def everyone() -> ProcessGroup:
    """All ranks of the job, which this joins; without a launcher, this process alone."""
    return _group_of(join())
