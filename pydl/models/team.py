"""The ranks of an MPI job as the models see them. Without a launcher, the team is this process alone."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

import pydl
from pydl._files import StrPath
from pydl.distributed._ending import is_relayed, relayable
from pydl.distributed._group import ProcessGroup, everyone
from pydl.distributed._job import Job, joined, poll

T = TypeVar("T")

# In seconds: how long a rank waits for the first one to begin the same save.
_PATIENCE_TO_SAVE = 5


class Team:
    """The ranks that train one model."""

    def __init__(self, group: ProcessGroup) -> None:
        self.group, self.rank, self.size = group, group.rank(), group.size()

    def first(self, compute: Callable[[], T]) -> T:
        """In every rank, what `compute` gives in the first, which alone calls it."""
        return self.group.object_from(0, None if self.rank else compute())

    def total(self, *numbers: float) -> list[float]:
        """The sum of each number over the ranks."""
        sums = np.array(numbers, np.float64)
        self.group.all_reduce(pydl.from_numpy(sums)).wait()
        return sums.tolist()


ALONE = Team(ProcessGroup(None, None, [0], None))
_teams = [ALONE]


def current_team() -> Team:
    """That of the innermost `together` block."""
    return _teams[-1] if joined() else ALONE


@contextmanager
def together() -> Iterator[Team]:
    """A block that every rank runs. It ends in all of them at once, and what it raises in one it raises in all."""
    world = everyone()
    if (job := world.job) is None:
        yield ALONE
        return
    # A failure leaves operations half done, which must not meet those of a later block.
    group = world.subgroup(world.ranks)
    assert group is not None
    job.watched.append(group.key)
    job.stage += 1
    _teams.append(Team(group))
    try:
        yield _teams[-1]
        group.barrier().wait()
    except BaseException as error:
        job.rest()
        if not is_relayed(error):
            job.tell("failed", (group.key, relayable(error, job.rank)))
        raise
    finally:
        job.watched.pop()
        job.stage += 1
        _teams.pop()
    group.free()


def _saved_by_first(job: Job, stage: int, path: str) -> bool:
    """Wait for the first rank to write `path`. False if it is not doing so, or has failed."""

    def pending(topic: str) -> list[tuple[int, str, bool]]:
        notices = job.heard(topic)
        notices[:] = [notice for notice in notices if notice[1][0] >= stage]
        return [content for _, content in notices]

    def take(topic: str) -> tuple[int, str, bool] | None:
        found = next((content for content in pending(topic) if content[:2] == (stage, path)), None)
        if found:
            job.heard(topic).remove((0, found))
        return found

    poll(lambda: bool(pending("saving")) or 0 in dict(job.heard("left")), _PATIENCE_TO_SAVE)
    if not take("saving"):
        return False
    poll(lambda: any(content[:2] == (stage, path) for content in pending("saved")))
    outcome = take("saved")
    return outcome is not None and outcome[2]


def write_once(path: StrPath, write: Callable[[], object]) -> None:
    """Call `write`, unless the first rank writes the same path at this point of the program: then wait for that.

    It is no collective operation, so scripts may also save in one rank only, or under a name for each rank.
    """
    if (job := joined()) is None or not isinstance(path, str | os.PathLike):
        write()
        return
    stage, name = job.stage, os.path.abspath(path)
    if job.rank:
        if not _saved_by_first(job, stage, name):
            write()
        return
    job.tell("saving", (stage, name, False))
    written = False
    try:
        write()
        written = True
    finally:
        job.tell("saved", (stage, name, written))
