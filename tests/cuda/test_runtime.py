"""Devices, memory, streams, transfers and faults."""

import gc
import os
import random
import threading

import numpy as np
import pytest
import torch

import pydl
from pydl import cuda
from pydl.nn import functional as F

pytestmark = pytest.mark.gpu
MIB = 1 << 20
caching = pytest.mark.skipif("PYDL_CUDA_NO_CACHE" in os.environ, reason="the cache is switched off")


def block(size):
    return pydl.empty(size, dtype=pydl.uint8, device="cuda")


@pytest.fixture
def clean():
    gc.collect()
    cuda.empty_cache()
    cuda.reset_peak_memory_stats()


def test_properties_describe_the_card():
    card = cuda.get_device_properties("cuda:0")
    assert card.name == cuda.get_device_name(0) != ""
    assert cuda.get_device_capability() >= (7, 5)
    free, total = cuda.mem_get_info()
    assert 0 < free <= total == card.total_memory
    assert pydl.accelerator.current_accelerator() == pydl.device("cuda")


def test_wrong_devices_are_named():
    count = cuda.device_count()
    with pytest.raises(RuntimeError, match=f"no device cuda:{count}; the last is cuda:{count - 1}"):
        pydl.ones(1).to(f"cuda:{count}")
    with pytest.raises(ValueError, match="cpu"):
        cuda.synchronize("cpu")
    with pytest.raises(RuntimeError, match="cuda:0 and cpu"):
        pydl.ones(2, device="cuda") + pydl.ones(2)
    with pytest.raises(TypeError, match="float64 is computed only on the CPU"):
        pydl.ones(2, dtype=pydl.float64, device="cuda").exp()


@pytest.mark.skipif(cuda.device_count() < 2, reason="needs two GPUs")
def test_second_gpu():
    first = pydl.arange(6.0, device="cuda", requires_grad=True)
    with cuda.device(1):
        ones = pydl.ones(6, device="cuda")
    assert (ones.device, cuda.current_device()) == (pydl.device("cuda:1"), 0)
    moved = first.to("cuda:1")
    (moved * moved + ones).sum().backward()
    assert first.grad.device == first.device
    assert first.grad.tolist() == [0, 2, 4, 6, 8, 10]
    with pytest.raises(RuntimeError, match="cuda:0 and cuda:1"):
        first + ones


@caching
def test_memory_figures_follow_tensors(clean):
    allocated, reserved = cuda.memory_allocated(), cuda.memory_reserved()
    tensor = block(40 * MIB)
    address = tensor.data_ptr()
    assert cuda.memory_allocated() == allocated + 40 * MIB
    del tensor
    assert (cuda.memory_allocated(), cuda.max_memory_allocated()) == (allocated, allocated + 40 * MIB)
    assert cuda.memory_reserved() == reserved + 40 * MIB
    assert block(40 * MIB).data_ptr() == address
    cuda.empty_cache()
    assert cuda.memory_reserved() == reserved < cuda.max_memory_reserved()


@caching
def test_freed_neighbours_join(clean):
    block(40 * MIB)
    reserved = cuda.memory_reserved()
    parts = [block(10 * MIB) for _ in range(4)]
    for index in (1, 3, 0, 2):
        parts[index] = None
    block(40 * MIB)
    assert cuda.memory_reserved() == reserved


def test_live_blocks_never_overlap(clean):
    rng, live, allocated = random.Random(0), [], cuda.memory_allocated()
    for _ in range(300):
        if rng.random() < 0.45 and live:
            live.pop(rng.randrange(len(live)))
        else:
            live.append(block(int(2 ** rng.uniform(0, 21.5))))
        spans = np.array(sorted((tensor.data_ptr(), tensor.data_ptr() + tensor.numel()) for tensor in live)).ravel()
        assert (np.diff(spans) >= 0).all()
    live.clear()
    assert cuda.memory_allocated() == allocated


def test_running_out_of_memory_leaves_the_gpu_usable():
    with pytest.raises(cuda.OutOfMemoryError, match=r"out of memory on cuda:0: cannot allocate \d+ MiB"):
        block(2 * cuda.get_device_properties().total_memory)
    assert pydl.ones(3, device="cuda").sum().item() == 3


@caching
def test_a_block_is_reused_only_on_its_stream(clean):
    address = block(40 * MIB).data_ptr()
    with cuda.stream(cuda.Stream()):
        assert block(40 * MIB).data_ptr() != address


def test_uploads_wrap_around_the_staging_ring():
    # The source is overwritten at once, and together they are larger than the ring.
    source = np.arange(1_300_001, dtype=np.int32)
    uploads = []
    for _ in range(5):
        uploads.append(pydl.from_numpy(source).to("cuda"))
        source += 1
    for step, upload in enumerate(uploads):
        np.testing.assert_array_equal(upload.cpu().numpy(), source - 5 + step)
    scalars = [pydl.tensor([value], device="cuda") for value in range(600)]
    assert [scalar.item() for scalar in scalars] == list(range(600))


def test_streams_and_events():
    side, start, end = cuda.Stream(), cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
    assert cuda.current_stream() == cuda.default_stream() != side
    x = pydl.arange(1000.0, device="cuda")
    side.wait_stream(cuda.current_stream())
    with cuda.stream(side):
        assert cuda.current_stream() == side
        start.record()
        doubled = x * 2
        end.record()
    x.record_stream(side)
    del x
    pydl.zeros(1000, device="cuda")
    cuda.current_stream().wait_event(end)
    assert doubled.sum().item() == 999_000
    end.synchronize()
    assert end.query()
    assert side.query()
    assert start.elapsed_time(end) >= 0
    with pytest.raises(ValueError, match="enable_timing"):
        side.record_event().elapsed_time(end)
    with pytest.raises(ValueError, match="recorded"):
        start.elapsed_time(cuda.Event(enable_timing=True))


def test_each_thread_has_its_own_stream():
    seen = []
    with cuda.stream(cuda.Stream()):
        thread = threading.Thread(target=lambda: seen.append(cuda.current_stream()))
        thread.start()
        thread.join()
    assert seen == [cuda.default_stream()]


def on_gpu(*values):
    return pydl.tensor(values, device="cuda")


@pytest.mark.parametrize(
    ("action", "kind", "message"),
    [
        (lambda: F.embedding(on_gpu(1, 7), pydl.ones(5, 2, device="cuda")), IndexError, "embedding: index 7 .* 5"),
        (lambda: F.embedding(on_gpu(-1), pydl.ones(5, 2, device="cuda")), IndexError, "embedding: index -1 .* 5"),
        (lambda: F.cross_entropy(pydl.ones(2, 3, device="cuda"), on_gpu(0, 3)), IndexError, "cross_entropy: target 3"),
        (lambda: on_gpu(4, 5) // on_gpu(2, 0), ValueError, "division by zero"),
    ],
)
@pytest.mark.parametrize("wait", [cuda.synchronize, lambda: on_gpu(1).item()], ids=["synchronize", "item"])
def test_a_fault_is_raised_once_at_the_next_wait(action, kind, message, wait):
    action()
    pydl.ones(3, device="cuda").exp()
    with pytest.raises(kind, match=message):
        wait()
    assert (on_gpu(1, 2) + 1).tolist() == [2, 3]


def test_the_seed_gives_the_cpus_numbers():
    def draws(device):
        pydl.manual_seed(5)
        x = pydl.ones(1001, device=device)
        return [t.tolist() for t in (pydl.rand(77, device=device), F.dropout(x), x.long().random_(0, 10**12))]

    assert draws("cuda") == draws("cpu")
    cuda.manual_seed(9)
    state, first = cuda.get_rng_state(), pydl.randn(9, device="cuda")
    cuda.set_rng_state(state)
    assert cuda.initial_seed() == 9
    assert pydl.randn(9, device="cuda").tolist() == first.tolist()


def test_dlpack_shares_gpu_memory():
    class Exporter:
        __dlpack_device__ = staticmethod(lambda: view.__dlpack_device__())
        __dlpack__ = staticmethod(lambda **options: view.__dlpack__(**options))

    x = pydl.zeros(3, 4, device="cuda")
    view = x.t()[1:]
    assert view.__dlpack_device__() == (2, 0)
    with cuda.stream(cuda.Stream()):
        cuda.current_stream().wait_stream(cuda.default_stream())
        shared = pydl.from_dlpack(Exporter())
        assert (shared.device, shared.data_ptr(), shared.stride()) == (x.device, view.data_ptr(), view.stride())
        shared += 1
        cuda.current_stream().synchronize()
    assert x.sum().item() == 9
    with pytest.raises(TypeError, match="cpu"):
        x.numpy()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="this PyTorch has no GPU")
def test_dlpack_with_pytorch():
    ours = pydl.arange(1 << 22, device="cuda") * 2
    with torch.cuda.stream(torch.cuda.Stream()):
        theirs = torch.from_dlpack(ours) + 1
        back = pydl.from_dlpack(theirs)
    assert back.data_ptr() == theirs.data_ptr()
    assert (back - ours == 1).all().item()
