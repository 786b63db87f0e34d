"""Who counts as a rank, the command under `mpiexec`, and how a job ends when something goes wrong."""

import sys

import pytest

from pydl import _launch
from pydl.models import NGramLM, TextClassifier
from tests import mpi
from tests.reviews import reviews, write_lines
from tests.sentences import zipf

FIT = "pydl.models.TextClassifier(epochs=2).fit(['a', 'b'] * 20, [0, 1] * 20, callbacks=during)"
HYDRA = {"PMI_RANK": "1", "PMI_SIZE": "4"}
SLURM = {"SLURM_JOB_ID": "7", "SLURM_PROCID": "0", "SLURM_NTASKS": "4", "SLURM_STEP_NUM_TASKS": "4"}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (HYDRA | {"MPI_LOCALRANKID": "0"}, (1, 4, 0)),
        ({"OMPI_COMM_WORLD_RANK": "2", "OMPI_COMM_WORLD_SIZE": "3", "OMPI_COMM_WORLD_LOCAL_RANK": "2"}, (2, 3, 2)),
        (SLURM | {"PMIX_RANK": "3"}, (3, 4, None)),
        (SLURM | HYDRA | {"SLURM_PTY_PORT": "1", "MPI_LOCALRANKID": "1"}, (1, 4, 1)),
        (SLURM | HYDRA | {"SLURM_PTY_PORT": "1"}, None),
        (SLURM, None),
        (HYDRA | {"PMI_FD": "9999"}, None),
        (HYDRA | {"PYDL_MPI": "0"}, None),
        ({"PMI_RANK": "0", "PMI_SIZE": "1"}, None),
        ({}, None),
    ],
)
def test_only_a_launchers_variables_make_a_rank(monkeypatch, variables, expected):
    monkeypatch.setattr("os.environ", dict(variables))
    assert _launch._detect() == expected


def test_a_program_in_a_slurm_job_trains_alone_without_mpi4py():
    result = mpi.run(sys.executable, "-c", f"import pydl, sys; during = None; {FIT}; print(*sys.modules)", **SLURM)
    assert result.returncode == 0 and "mpi4py" not in result.stdout


def test_the_child_of_another_mpi_program_trains_alone():
    child = f"import pydl; during = None; print(len({FIT}.history))"
    parent = "import subprocess, sys; from mpi4py import MPI; subprocess.run(sys.argv[1:], close_fds=False)"
    result = mpi.mpiexec(2, "-c", parent, sys.executable, "-c", child)
    assert (result.returncode, result.stdout.count("2")) == (0, 2), result.stderr


def test_the_command_trains_one_model_and_shows_it_once(tmp_path):
    data, model = write_lines(tmp_path / "train.txt", *reviews()), tmp_path / "model"
    result = mpi.mpiexec(2, "-m", "pydl", "classify", "train", data, "--epochs", "3", "--valid", "0.2", "-o", model)
    assert (result.returncode, result.stderr.count("epoch "), len(result.stderr.splitlines())) == (0, 3, 3)
    assert TextClassifier.load(model).score(*reviews(seed=1)) == 1
    assert {path.name for path in tmp_path.iterdir()} == {"train.txt", "model"}
    assert mpi.mpiexec(2, "-m", "pydl", "classify", "evaluate", model, data).stdout.count("accuracy") == 1


def test_a_counting_command_writes_one_right_file(tmp_path):
    (text := tmp_path / "text.txt").write_text("\n".join(zipf(400)) + "\n")
    result = mpi.mpiexec(2, "-m", "pydl", "ngram", "train", text, "--order", "2", "-o", tmp_path / "two.arpa")
    assert (result.returncode, result.stderr.count("epoch 1")) == (0, 1)
    NGramLM(2).fit(text).save(tmp_path / "one.arpa")
    assert (tmp_path / "two.arpa").read_text() == (tmp_path / "one.arpa").read_text()


@pytest.mark.parametrize(("data", "message"), [("absent.txt", "absent.txt: No such file"), ("-", "needs files")])
def test_a_mistake_in_the_command_is_one_line(tmp_path, data, message):
    result = mpi.mpiexec(2, "-m", "pydl", "classify", "train", data, "-o", tmp_path / "model")
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (1, "", 1)
    assert message in result.stderr


def test_a_launcher_without_its_mpi_is_an_error_and_trains_nothing(tmp_path):
    data, model = write_lines(tmp_path / "train.txt", *reviews()), tmp_path / "model"
    command = "classify", "train", data, "-o", model
    missing = mpi.mpiexec(2, "-c", "import sys, pydl.cli; sys.modules['mpi4py'] = None; pydl.cli.main()", *command)
    assert (missing.returncode, missing.stderr.count("pip install mpi4py")) == (1, 1)
    # A library that does not know its launcher finds itself alone.
    foreign = mpi.mpiexec(1, "-m", "pydl", *command, OMPI_COMM_WORLD_RANK="0", OMPI_COMM_WORLD_SIZE="2")
    assert (foreign.returncode, foreign.stderr.count("different MPIs")) == (1, 1)
    assert not model.exists()


@pytest.mark.parametrize(
    ("before", "during", "after", "message"),
    [
        ("rank and 1 / 0", "", "", "ZeroDivisionError"),
        ("rank and sys.exit(0)", "", "", "rank 1 has ended"),
        ("", "rank and 1 / 0", "", "ZeroDivisionError"),
        ("", "1 / 0", "", "ZeroDivisionError"),
        ("", "rank and os.kill(os.getpid(), 9)", "", "Killed"),
        ("", "", "pydl.distributed.init_process_group(); rank or pydl.distributed.barrier()", "rank 1 has ended"),
    ],
)
def test_a_failure_ends_the_job_with_its_message_once(before, during, after, message):
    start = "import os, sys, pydl; rank = int(os.environ['RANK'])"
    result = mpi.mpiexec(2, "-c", "\n".join([start, before, f"during = lambda *_: {during or None}", FIT, after]))
    assert result.returncode != 0
    assert (result.stdout + result.stderr).count(message) == 1, result.stderr
    assert result.stderr.count("Traceback") <= 1
