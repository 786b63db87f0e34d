"""Running programs under a real `mpiexec`. One launch runs all functions of a test file that are named `ranks_...`."""

import importlib
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).parent.parent


def environment(**variables):
    return {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONPATH": str(ROOT), **variables}


def run(*command, **variables):
    """Only a hang can take this long."""
    words = list(map(str, command))
    return subprocess.run(words, cwd=ROOT, env=environment(**variables), capture_output=True, text=True, timeout=400)


def mpiexec(ranks, *arguments, program=sys.executable, **variables):
    launcher = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    assert launcher, "these tests need mpiexec, which `pip install mpich` provides"
    for library in Path(launcher).parent.parent.glob("lib/libmpi.so.12"):
        variables.setdefault("MPI4PY_LIBMPI", str(library))
    return run(launcher, "-n", ranks, program, *arguments, **variables)


def checks_in(namespace):
    return [name for name in namespace if name.startswith("ranks_")]


def run_checks(namespace, ranks, folder, **variables):
    """Gives a function that asserts that a check passed in every rank."""
    module = ".".join(Path(namespace["__file__"]).relative_to(ROOT).with_suffix("").parts)
    result = mpiexec(ranks, "-m", "tests.mpi", module, folder, **variables)

    def passed(name):
        done = result.stdout.split()
        assert name in done, result.stderr
        assert result.returncode == 0 or name != checks_in(namespace)[-1], result.stderr

    return passed


@contextmanager
def alone():
    """In a rank, a block that runs as a process without a launcher would."""
    with mock.patch("pydl._launch._detected", None):
        yield


def in_all_ranks(value):
    from pydl import distributed as dist

    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def main(module, folder):
    import pydl
    from pydl import distributed as dist

    dist.init_process_group("gloo")
    namespace = vars(importlib.import_module(module))
    for name in checks_in(namespace):
        (Path(folder) / name).mkdir(exist_ok=True)
        pydl.manual_seed(dist.get_rank())
        namespace[name](dist.get_rank(), Path(folder) / name)
        dist.barrier()
        if dist.get_rank() == 0:
            print(name, flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
