import hashlib
import io
import pickle
import tarfile

import numpy as np
import pytest

import pydl
from pydl.utils.data import DataLoader
from pydl.vision import datasets, transforms
from tests.images import stripes, write_folder, write_idx_pair


def checksum(path):
    return f"md5:{hashlib.md5(path.read_bytes()).hexdigest()}"


@pytest.mark.parametrize("kind", [datasets.MNIST, datasets.FashionMNIST])
def test_mnist_downloads_once_and_checks_what_came(tmp_path, server, monkeypatch, kind):
    folder, url = server
    images, labels = stripes(6)
    write_idx_pair(folder, "train", images, labels)
    write_idx_pair(folder, "t10k", images[:2], labels[:2])
    monkeypatch.setattr(kind, "url", url)
    root = tmp_path / "data"
    with pytest.raises(FileNotFoundError, match="download=True"):
        kind(root)
    with pytest.raises(ValueError, match="hash"):
        kind(root, download=True)
    assert not list(root.rglob("*.gz"))

    monkeypatch.setattr(kind, "checksums", {name: checksum(folder / name) for name in kind.checksums})
    data = kind(root, download=True, transform=transforms.ToTensor(), target_transform=lambda target: target + 1)
    batch, targets = next(iter(DataLoader(data, batch_size=6)))
    np.testing.assert_array_equal(batch.numpy(), images / np.float32(255))
    assert targets.tolist() == (labels + 1).tolist()
    assert (data.data.dtype, data.targets.dtype) == (pydl.uint8, pydl.int64)

    folder.rename(tmp_path / "gone")
    assert len(kind(root, train=False, download=True)) == len(kind(tmp_path / "gone", train=False)) == 2


def test_cifar10(tmp_path, server, monkeypatch):
    folder, url = server
    images, labels = stripes(12, (32, 32), 3)
    records = np.column_stack([labels.astype(np.uint8), images.reshape(12, -1)])
    with tarfile.open(folder / "cifar.tar.gz", "w:gz") as tar:
        names = [*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin"]
        for name, part in zip(names, np.split(records, 6), strict=True):
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = part.size
            tar.addfile(member, io.BytesIO(part.tobytes()))
    monkeypatch.setattr(datasets.CIFAR10, "url", url + "cifar.tar.gz")
    monkeypatch.setattr(datasets.CIFAR10, "checksum", checksum(folder / "cifar.tar.gz"))

    assert datasets.CIFAR10(tmp_path, download=True).targets == labels[:10].tolist()
    image, target = datasets.CIFAR10(tmp_path, train=False)[1]
    np.testing.assert_array_equal(image, images[11].transpose(1, 2, 0))
    assert target == labels[11]
    (tmp_path / "cifar-10-batches-bin/test_batch.bin").write_bytes(bytes(3000))
    with pytest.raises(ValueError, match=r"test_batch\.bin is damaged"):
        datasets.CIFAR10(tmp_path, train=False)


def test_cifar10_reads_torchvisions_pickles_and_runs_no_code(tmp_path):
    images, labels = stripes(2, (32, 32), 3)
    path = tmp_path / "cifar-10-batches-py/test_batch"
    path.parent.mkdir()
    good = pickle.dumps({b"data": images.reshape(2, -1), b"labels": labels.tolist()}, protocol=3)
    path.write_bytes(good)
    data = datasets.CIFAR10(tmp_path, train=False)
    np.testing.assert_array_equal(data.data, images.transpose(0, 2, 3, 1))
    assert data.targets == [0, 1]
    for damaged, message in ((good[:-50], "damaged"), (pickle.dumps({"data": print}), "builtins.print")):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=message):
            datasets.CIFAR10(tmp_path, train=False)


def test_image_folder(tmp_path):
    images, _ = stripes(3)
    paths = write_folder(tmp_path, images, ["dog", "cat", "dog"])
    data = datasets.ImageFolder(tmp_path)
    assert data.class_to_idx == {"cat": 0, "dog": 1}
    assert data.samples == [(str(paths[1]), 0), (str(paths[0]), 1), (str(paths[2]), 1)]
    np.testing.assert_array_equal(data[0][0], images[1].repeat(3, 0).transpose(1, 2, 0))
    (tmp_path / "emu").mkdir()
    with pytest.raises(FileNotFoundError, match="emu"):
        datasets.ImageFolder(tmp_path)
    assert datasets.ImageFolder(tmp_path, allow_empty=True).classes == ["cat", "dog", "emu"]
