"""What every model does when its process is killed or interrupted, its disk is full or its training diverges."""

import multiprocessing
import os
import resource
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import pytest
import typer

import pydl
from pydl import cli
from pydl.models import DivergenceError, NotFittedError
from pydl.models.training import Trainer
from tests.zoo import NEURAL, ZOO, bits

pytestmark = pytest.mark.filterwarnings("ignore:the counts of", "ignore:.*use of fork")
FORK = multiprocessing.get_context("fork")
OTHER_OUTPUTS = {("embed", "train", "--model"), ("align", "train", "--alignments")}


@pytest.fixture(autouse=True)
def _one_thread(set_threads):
    """On several, the models that train without locks give other bits each time."""
    set_threads(1)


@cache
def trained(name):
    return ZOO[name].make().fit(*ZOO[name].data)


def status_of_child(work):
    child = FORK.Process(target=work)
    child.start()
    child.join(300)
    status = child.exitcode
    child.kill()
    assert status is not None, "the child hangs"
    return status


def limit_files(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def die_at(owner, name, call):
    """Have this process killed when it makes that call of a function."""
    usual, calls = getattr(owner, name), iter(range(1, call + 1))

    def fatal(*arguments):
        if next(calls) == call:
            os.kill(os.getpid(), signal.SIGKILL)
        return usual(*arguments)

    setattr(owner, name, fatal)


def die_in_the_middle_of_a_file():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    limit_files(500)


@pytest.mark.parametrize("name", NEURAL)
def test_a_run_that_is_killed_again_and_again_ends_with_the_same_bits(name, tmp_path):
    kind, path = NEURAL[name], tmp_path / "run"

    def run():
        return kind.make().fit(*kind.data, valid=0.2, checkpoint=path)

    whole = kind.make().fit(*kind.data, valid=0.2)
    for trap, epochs in [
        (die_in_the_middle_of_a_file, 0),
        (partial(die_at, os, "fsync", 2), 1),
        (partial(die_at, Trainer, "_check_loss", 1), 1),
        (die_in_the_middle_of_a_file, 1),
        (partial(die_at, os, "replace", 2), 2),
        (partial(die_at, Trainer, "keep_best", 1), 3),
    ]:
        assert status_of_child(lambda trap=trap: (trap(), run())) < 0
        assert (len(type(whole).load(path).history) if path.exists() else 0) == epochs
        assert len(set(tmp_path.iterdir()) - {path}) <= 1
    resumed = run()
    assert bits(resumed) == bits(whole)
    assert [record["loss"] for record in resumed.history] == [record["loss"] for record in whole.history]
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ZOO)
def test_a_save_that_is_killed_or_finds_the_disk_full_leaves_the_old_file(name, tmp_path):
    kind, model, path = ZOO[name], trained(name), tmp_path / "model"
    path.write_bytes(b"old")

    def fill_disk():
        limit_files(500)
        with pytest.raises(OSError) as saving:
            model.save(path)
        assert saving.value.filename == str(path)
        if name in NEURAL:
            with pytest.raises(OSError, match="run"):
                kind.make().fit(*kind.data, checkpoint=tmp_path / "run")

    for _ in range(2):
        assert status_of_child(lambda: (die_in_the_middle_of_a_file(), model.save(path))) < 0
    assert status_of_child(fill_disk) == 0
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


@pytest.mark.parametrize("name", NEURAL)
def test_an_unwritable_checkpoint_is_reported_before_the_data_is_read(name, tmp_path):
    absent = [tmp_path / "absent"] * len(NEURAL[name].data)
    for path, message in [(tmp_path / "nowhere/run", "nowhere does not exist"), (tmp_path, "Is a folder")]:
        with pytest.raises(OSError, match=message):
            NEURAL[name].make().fit(*absent, checkpoint=path)


def outputs_of_commands():
    """For each flag that names a file to write: the command, its required parameters and that flag."""
    for task, group in typer.main.get_command(cli._app(None)).commands.items():
        for name, command in getattr(group, "commands", {"": group}).items():
            required = [each for each in command.params if each.required]
            for flag in (each.opts[0] for each in command.params):
                if flag in ("--output", "--checkpoint", "--plot") or (task, name, flag) in OTHER_OUTPUTS:
                    yield pytest.param(f"{task} {name}".split(), required, flag, id=f"{task}-{name}{flag}")


@pytest.mark.parametrize(("command", "required", "flag"), list(outputs_of_commands()))
def test_every_command_reports_an_unwritable_output_before_it_reads(command, required, flag, tmp_path, capsys):
    suffix = ".png" if flag == "--plot" or command[-1] in ("plot", "demo") else ".safetensors"
    arguments = [*command, flag, str(tmp_path / f"nowhere/output{suffix}")]
    for number, parameter in enumerate(each for each in required if flag not in each.opts):
        value = "2" if "-k" in parameter.opts else str(tmp_path / f"absent{number}{suffix}")
        arguments += [parameter.opts[0], value] if parameter.opts[0].startswith("-") else [value]
    assert cli.main(arguments) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert "nowhere does not exist" in message


def watch_phases(work, interrupt_at=None):
    """The functions of the models that `work` enters, in order. Ctrl-C comes on entering `interrupt_at`."""
    phases = {}

    def watch(frame, event, argument):
        code = frame.f_code
        if code not in phases and frame.f_globals.get("__name__", "").startswith("pydl.models."):
            phases[code] = None
            if code is interrupt_at:
                signal.raise_signal(signal.SIGINT)

    usual = sys.gettrace()
    sys.settrace(watch)
    try:
        work()
    finally:
        sys.settrace(usual)
    return [code for code in phases if code.co_name.replace("_", "").isalpha() and not code.co_name.startswith("__")]


@pytest.mark.parametrize("name", ZOO)
def test_ctrl_c_in_any_phase_leaves_the_model_as_it_was_and_a_new_fit_works(name):
    kind, expected = ZOO[name], ZOO[name].answers(trained(name))
    model = kind.make()
    for method in (model.fit, model.partial_fit):
        rehearsal = kind.make() if method == model.fit else kind.make().fit(*kind.data)
        phases = watch_phases(partial(getattr(rehearsal, method.__name__), *kind.data))
        for phase in phases[::-1][:: len(phases) // 4 + 1]:
            with pytest.raises(KeyboardInterrupt):
                watch_phases(partial(method, *kind.data), phase)
            assert pydl.is_grad_enabled()
            if method == model.fit:
                assert not model.__sklearn_is_fitted__(), phase
            else:
                assert kind.answers(model) == expected, phase
        assert kind.answers(model.fit(*kind.data)) == expected


@pytest.mark.parametrize("lr", [1e6, 1e30])
@pytest.mark.parametrize("name", NEURAL)
def test_divergence_names_the_learning_rate_and_saves_nothing(name, lr, tmp_path):
    model = NEURAL[name].make(lr=lr)
    with pytest.raises(DivergenceError, match=r"learning rate below lr=1e\+"):
        model.fit(*NEURAL[name].data, checkpoint=tmp_path / "run")
    with pytest.raises(NotFittedError):
        model.save(tmp_path / "model")
    for path in tmp_path.iterdir():
        assert all(weight.isfinite().all() for weight in type(model).load(path).network.parameters())


@pytest.mark.parametrize("name", ZOO)
def test_threads_and_forked_children_share_a_model(name, tmp_path):
    kind, start = ZOO[name], threading.Barrier(3)
    trained(name).save(tmp_path / "model")
    pydl.set_num_threads(2)
    # It is fresh, so the threads also race to fill whatever it caches.
    shared, expected = type(trained(name)).load(tmp_path / "model"), kind.answers(trained(name))

    def use(_):
        start.wait()
        return [kind.answers(shared) for _ in range(2)]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(3) as threads:
            results = threads.map(use, range(3))
            assert status_of_child(lambda: sys.exit(kind.answers(shared) != expected)) == 0
            assert list(results) == [[expected] * 2] * 3
    finally:
        sys.setswitchinterval(interval)
