import bz2
import gzip
import io
import lzma
import os
import stat
import subprocess
import sys

import pytest

from pydl._files import atomic_write, check_writable, open_binary


def write(path, data):
    with atomic_write(path) as file:
        file.write(data)


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError(28, "No space left on device")])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, error):
    path = tmp_path / "model"
    write(path, b"old")
    with pytest.raises((KeyboardInterrupt, OSError)) as caught, atomic_write(path) as file:
        file.write(b"half")
        file.flush()
        assert path.read_bytes() == b"old"
        raise error
    assert path.read_bytes() == b"old"
    assert os.listdir(tmp_path) == ["model"]
    assert caught.type is KeyboardInterrupt or caught.value.filename == str(path)


def test_permissions_are_kept_or_those_of_any_new_file(tmp_path):
    (tmp_path / "usual").touch()
    write(tmp_path / "new", b"")
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "usual").stat().st_mode
    (tmp_path / "new").chmod(0o640)
    write(tmp_path / "new", b"again")
    assert stat.S_IMODE((tmp_path / "new").stat().st_mode) == 0o640


def test_a_link_is_followed_even_to_a_missing_file(tmp_path):
    (tmp_path / "store").mkdir()
    (tmp_path / "latest").symlink_to("store/model")
    for data in (b"first", b"second"):
        write(tmp_path / "latest", data)
        assert (tmp_path / "latest").is_symlink()
        assert (tmp_path / "store/model").read_bytes() == data


def test_the_longest_name_and_a_text_wrapper_work(tmp_path):
    path = tmp_path / ("x" * 255)
    with atomic_write(path) as file, io.TextIOWrapper(file, encoding="utf-8") as text:
        text.write("é")
    assert path.read_bytes() == "é".encode()


def test_a_named_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    write(tmp_path / "pipe", b"through")
    assert os.read(reader, 100) == b"through"
    os.close(reader)
    assert (tmp_path / "pipe").is_fifo()


def test_standard_output_is_appended_to_where_the_shell_sent_it(tmp_path):
    script = "from pydl._files import atomic_write\nwith atomic_write('/dev/stdout') as f: f.write(b'new')"
    (tmp_path / "log").write_bytes(b"old ")
    with open(tmp_path / "log", "ab") as log:
        subprocess.run([sys.executable, "-c", script], stdout=log, check=True)
    assert (tmp_path / "log").read_bytes() == b"old new"


def test_unwritable_targets_are_named(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    for path, cause in [
        (tmp_path, "Is a folder"),
        (f"{tmp_path}/new/", "Is a folder"),
        (tmp_path / "missing/model", "missing does not exist"),
        (tmp_path / "file/model", "Not a directory"),
        (tmp_path / "loop", "symbolic links"),
        (tmp_path / ("x" * 300), "too long"),
        ("", "empty"),
    ]:
        with pytest.raises(OSError, match=cause):
            check_writable(path)
    check_writable(tmp_path / "fine")
    assert sorted(os.listdir(tmp_path)) == ["file", "loop"]


@pytest.mark.parametrize(("suffix", "codec"), [(".gz", gzip), (".GZ", gzip), (".bz2", bz2), (".xz", lzma)])
def test_compression_follows_the_suffix(tmp_path, suffix, codec):
    path, data = tmp_path / f"data{suffix}", bytes(range(256)) * 9
    write(path, data)
    assert codec.decompress(path.read_bytes()) == data
    with open_binary(path) as file:
        assert file.read() == data
    for damaged in (path.read_bytes()[:-12], b"not compressed at all"):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=f"{path.name} is damaged"), open_binary(path) as file:
            file.read()
    with pytest.raises(FileNotFoundError), open_binary(tmp_path / f"missing{suffix}"):
        pass
