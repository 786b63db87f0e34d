"""Importing, threads, fork and Ctrl-C."""

import os
import shutil
import subprocess
import sys
import textwrap
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import pydl

ROOT = Path(__file__).parents[2]


def python(program, *flags, cwd=ROOT, timeout=120, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    command = [sys.executable, *flags, "-c", textwrap.dedent(program)]
    return subprocess.run(
        command, env=environment | variables, cwd=cwd, capture_output=True, text=True, timeout=timeout
    )


def output(program, **variables):
    result = python(program, **variables)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def test_import_loads_no_other_package_than_numpy():
    program = """
        import sys, numpy
        before = set(sys.modules)
        import pydl
        pydl.nn.Linear, pydl.optim.SGD, pydl.utils.data.DataLoader, pydl.save
        print({name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names - {"numpy"})
    """
    assert output(program) == "{'pydl'}"


def test_version_is_that_of_the_distribution():
    assert pydl.__version__ == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


def test_an_unbuilt_checkout_explains_itself(tmp_path):
    (tmp_path / "pydl" / "_C").mkdir(parents=True)
    shutil.copy(pydl.__file__, tmp_path / "pydl")
    assert "without the compiled extension" in python("import pydl", "-S", cwd=tmp_path).stderr


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_thread_count_follows_affinity():
    pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    assert output(f"{pin}; import pydl; print(pydl.get_num_threads())") == "1"


def test_thread_count_follows_the_environment():
    program = "import pydl; print(pydl.get_num_threads())"
    assert output(program, OMP_NUM_THREADS="3") == "3"
    assert output(program, OMP_NUM_THREADS="3", PYDL_NUM_THREADS="5") == "5"


@pytest.mark.parametrize(
    ("groups", "files", "cpus"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, 0),
        ("0::/a/b", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "800000 100000"}, 2),
        (
            "3:cpu,cpuacct:/box",
            {"cpu,cpuacct/cpu.cfs_quota_us": "200000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            2,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 0),
    ],
)
def test_container_quota(tmp_path, groups, files, cpus):
    for name, text in [("proc/self/cgroup", groups), *((f"sys/fs/cgroup/{name}", files[name]) for name in files)]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert pydl._C._cgroup_cpu_quota(str(tmp_path)) == cpus


def test_a_forked_child_computes_the_same():
    program = """
        import os, pydl
        x = pydl.randn(400, 400)
        expected = x @ x
        if os.fork() == 0:
            os._exit(0 if (x @ x).equal(expected) else 1)
        print(os.wait()[1], (x @ x).equal(expected))
    """
    assert output(program, PYDL_NUM_THREADS="3") == "0 True"


def test_ctrl_c_stops_a_long_product():
    """The product is 512 TFLOP, so the program ends only if it is abandoned."""
    program = """
        import os, signal, threading, pydl
        signal.signal(signal.SIGINT, signal.default_int_handler)
        x = pydl.ones(1, 1_000_000).expand(16_000, -1)
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            x @ x.t()
        except KeyboardInterrupt:
            print((pydl.ones(300, 300) @ pydl.ones(300, 300)).mean().item())
    """
    assert output(program, PYDL_NUM_THREADS="2") == "300.0"


def test_exit_while_a_daemon_thread_computes():
    program = """
        import threading, time, pydl
        x = pydl.ones(300, 300)
        threading.Thread(target=lambda: any(x @ x is None for _ in range(10**9)), daemon=True).start()
        time.sleep(0.1)
    """
    assert output(program, PYDL_NUM_THREADS="2") == ""


def test_python_threads_train_at_once():
    x = pydl.randn(200, 200)

    def gradient(_):
        w = x.clone().requires_grad_()
        for _ in range(5):
            (x @ w).tanh().sum().backward()
        return w.grad

    with ThreadPoolExecutor(4) as pool:
        assert all(result.allclose(gradient(0), atol=1e-4) for result in pool.map(gradient, range(8)))


def test_senseless_arguments_never_crash():
    fuzzer = ROOT / "tests" / "ops" / "fuzz.py"
    result = subprocess.run([sys.executable, fuzzer, "0", "100"], capture_output=True, text=True, timeout=1800)
    assert result.returncode == 0, result.stdout.splitlines()[-1] + result.stderr


def test_an_unknown_instruction_set_is_refused():
    assert "mmx" in python("import pydl; pydl.ones(9).exp()", PYDL_CPU_ISA="mmx").stderr


@pytest.mark.parametrize("isa", [isa for isa in pydl._C._cpu_isas() if isa != pydl._C._cpu_isa()])
def test_kernels_under_another_instruction_set(isa):
    program = f"""
        import sys, pydl, pytest
        assert pydl._C._cpu_isa() == {isa!r}
        sys.exit(pytest.main(["-q", "-m", "kernels", "-k", "not cuda", "-p", "no:cacheprovider", "tests"]))
    """
    result = python(program, timeout=1800, PYDL_CPU_ISA=isa)
    assert result.returncode == 0, result.stdout[-5000:] + result.stderr
