import gzip
import struct
import tracemalloc

import numpy as np
import pytest

from pydl.vision import read_idx, write_idx

SHORTS = b"\0\0\x0b\x02" + struct.pack(">II", 2, 2) + struct.pack(">4h", 1, -2, 300, 4)


def test_reads_and_writes_the_published_layout(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(SHORTS))
    array = read_idx(tmp_path / "a.gz")
    assert array.dtype == np.int16
    assert array.tolist() == [[1, -2], [300, 4]]
    write_idx(tmp_path / "b", array)
    assert (tmp_path / "b").read_bytes() == SHORTS


@pytest.mark.parametrize("dtype", ["u1", "i1", "i4", "f4", "f8"])
@pytest.mark.parametrize("suffix", ["", ".xz"])
def test_round_trip(tmp_path, dtype, suffix):
    array = np.arange(24).reshape(2, 3, 4).astype(dtype).T
    write_idx(tmp_path / f"a{suffix}", array)
    np.testing.assert_array_equal(read_idx(tmp_path / f"a{suffix}"), array, strict=True)


@pytest.mark.parametrize(("name", "data"), [("cut", SHORTS), ("cut.gz", gzip.compress(SHORTS))], ids=["plain", "gzip"])
def test_a_file_cut_at_any_byte_is_named(tmp_path, name, data):
    for length in range(len(data)):
        (tmp_path / name).write_bytes(data[:length])
        with pytest.raises(ValueError, match=name):
            read_idx(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a", SHORTS + b"\0", "holds more"),
        ("a", gzip.compress(SHORTS, mtime=0), r"add \.gz"),
        ("a.gz", SHORTS, "not gzip"),
        ("a", b"<html>", "starts with b'<htm'"),
    ],
    ids=["long", "unnamed gzip", "false gzip", "web page"],
)
def test_the_cause_is_named(tmp_path, name, data, cause):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ValueError, match=cause):
        read_idx(tmp_path / name)


def test_declared_sizes_are_not_allocated(tmp_path):
    (tmp_path / "a").write_bytes(b"\0\0\x08\x03" + struct.pack(">III", 2**31, 28, 28) + bytes(100))
    tracemalloc.start()
    with pytest.raises(ValueError, match="only 100"):
        read_idx(tmp_path / "a")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**24
