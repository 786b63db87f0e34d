"""Files that declare sizes which they do not hold are refused, in little more memory than the process had."""

import json
import re
import resource
import struct
from contextlib import contextmanager
from pathlib import Path

import pytest

import pydl
from pydl import models
from pydl.models import Embeddings, NGramLM
from pydl.vision import read_idx
from tests.fuzz import documents

pytestmark = [pytest.mark.memory, pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs Linux")]


@contextmanager
def capped():
    """The arena's reserve counts as used already, so tensors are bounded through their peak."""
    used = int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    before, (live, _, peak) = resource.getrlimit(resource.RLIMIT_DATA), pydl._C._host_memory()
    resource.setrlimit(resource.RLIMIT_DATA, (used + 200 * 2**20, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
    assert pydl._C._host_memory()[2] <= max(peak, live + 100 * 2**20)


def safetensors(header):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + bytes(8)


def floats(count):
    return {"vectors": {"dtype": "F32", "shape": [count], "data_offsets": [0, 4 * count]}}


ARPA = b"\\data\\\nngram 1=2000000000\n\\1-grams:\n-1 </s>\n\\end\\\n"


@pytest.mark.parametrize(
    ("read", "name", "content"),
    [
        (pydl.load, "header.safetensors", struct.pack("<Q", 99_999_999) + b"{}"),
        (pydl.load, "data.safetensors", safetensors(floats(10**9))),
        (
            pydl.load,
            "shape.safetensors",
            safetensors({"a": {"dtype": "F32", "shape": [10**9], "data_offsets": [0, 8]}}),
        ),
        (Embeddings.load, "words.safetensors", safetensors(floats(10**9))),
        (Embeddings.load, "rows.txt", b"1000000000 2\na 1.0 2.0\n"),
        (Embeddings.load, "columns.txt", b"1 1000000000\na 1.0 2.0\n"),
        (Embeddings.load, "rows.bin", b"1000000000 2\na " + bytes(8)),
        (Embeddings.load, "columns.bin", b"1 1000000000\na " + bytes(8)),
        (NGramLM.load, "model.arpa", ARPA),
        (read_idx, "images.idx", struct.pack(">HBB3I", 0, 8, 3, 10**7, 28, 28) + bytes(784)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_formats(tmp_path, read, name, content):
    (tmp_path / name).write_bytes(content)
    with capped(), pytest.raises(ValueError, match=name):
        read(tmp_path / name)


def test_every_kind_of_model_has_a_sample():
    saved = {name for name in models.__all__ if "kind" in vars(getattr(models, name))}
    assert saved == {sample.kind for sample in documents.SAMPLES.values()}


@pytest.mark.parametrize("name", documents.SAMPLES)
def test_each_number_in_a_saved_model(tmp_path, name):
    document = documents.document(name)
    numbers = [keys for keys, value in documents.places(document) if type(value) is int and keys[0] != "history"]
    # An option may be recorded twice, and a consistent lie must be caught too.
    twins = [[other for other in numbers if other[-1] == keys[-1]] for keys in numbers if isinstance(keys[-1], str)]
    for group in dict.fromkeys(map(tuple, [*([keys] for keys in numbers), *twins])):
        for size in (20_001, 10**9 + 1):
            falsified = document
            for keys in group:
                falsified = documents.replaced(falsified, keys, lambda _, size=size: size)
            print(group, size)  # shown if the test fails
            with capped():
                documents.load_and_use(name, falsified, tmp_path / "model.safetensors")


@pytest.mark.parametrize("option", ["hidden", "layers"])
def test_the_message_names_the_cause(tmp_path, option):
    document = documents.replaced(documents.document("recurrent lm"), ("state", "design", option), lambda _: 10**9)
    pydl.save(document, tmp_path / "model.safetensors")
    with capped(), pytest.raises(ValueError, match="a larger network than it holds weights for"):
        models.RecurrentLM.load(tmp_path / "model.safetensors")
