"""What pydl.cuda does where there is no GPU to use."""

import os
import subprocess
import sys

SCRIPT = """
import pydl, pytest
assert not pydl.cuda.is_available() and pydl.accelerator.current_accelerator() is None
pydl.cuda.manual_seed(1), pydl.cuda.manual_seed_all(1), pydl.cuda.empty_cache()
assert pydl.cuda.max_memory_allocated() == 0
for action in (pydl.ones(1).cuda, pydl.cuda.synchronize, pydl.cuda.Stream, pydl.cuda.Event, pydl.cuda.CUDAGraph):
    with pytest.raises(RuntimeError, match='(no NVIDIA GPU is available|built without CUDA).*device="cpu"'):
        action()
assert pydl.ones(2).sum().item() == 2
"""


def test_asking_for_a_gpu_says_why_there_is_none():
    subprocess.run([sys.executable, "-c", SCRIPT], env={**os.environ, "CUDA_VISIBLE_DEVICES": ""}, check=True)
