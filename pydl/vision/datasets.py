"""Data sets with torchvision's names and arguments. Items are `(PIL image, class index)` before any transform."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import Image

import pydl
from pydl._files import StrPath, atomic_write
from pydl.utils.data import Dataset
from pydl.vision import cifar, folders, idx
from pydl.vision.decode import open_image
from pydl.vision.downloads import download as _download

__all__ = ["CIFAR10", "MNIST", "FashionMNIST", "ImageFolder"]

Transform = Callable[[Any], Any] | None


class _LabelledImages(Dataset):
    classes: list[str]
    targets: Any

    def __init__(self, root: StrPath, transform: Transform, target_transform: Transform) -> None:
        self.root = os.path.expanduser(root)
        self.transform = transform
        self.target_transform = target_transform

    @property
    def class_to_idx(self) -> dict[str, int]:
        """The index of each class, by name."""
        return {name: index for index, name in enumerate(self.classes)}

    def _item(self, index: int) -> tuple[Any, int]:
        raise NotImplementedError

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        image, target = self._item(index)
        return (
            image if self.transform is None else self.transform(image),
            target if self.target_transform is None else self.target_transform(target),
        )

    def __len__(self) -> int:
        return len(self.targets)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.root!r}): {len(self)} images, {len(self.classes)} classes"


class MNIST(_LabelledImages):
    """Handwritten digits, from IDX files in `root/MNIST/raw` or in `root` itself.

    `data` is a uint8 tensor (N, 28, 28) and `targets` an int64 tensor (N,).
    """

    url = "https://ossci-datasets.s3.amazonaws.com/mnist/"
    checksums: ClassVar[dict[str, str]] = {
        "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
        "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
        "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
    }
    classes = [  # noqa: RUF012
        f"{digit} - {name}"
        for digit, name in enumerate(("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"))
    ]

    def __init__(
        self,
        root: StrPath,
        train: bool = True,
        transform: Transform = None,
        target_transform: Transform = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transform, target_transform)
        self.train = train
        raw = Path(self.root, type(self).__name__, "raw")
        files = self._find(raw) or self._find(Path(self.root))
        if files is None and download:
            for name, checksum in self.checksums.items():
                _download(self.url + name, checksum, raw)
            files = self._find(raw)
        if files is None:
            raise FileNotFoundError(f"{type(self).__name__} is not in {raw} or {self.root}; pass download=True")
        images = idx.read_images(files[0])
        self.data = pydl.from_numpy(images)
        self.targets = pydl.from_numpy(idx.read_labels(files[1], len(images)))

    def _find(self, folder: Path) -> tuple[Path, Path] | None:
        images = idx.find_idx(folder, "images").get("train" if self.train else "t10k") if folder.is_dir() else None
        labels = images and idx.find_labels(images)
        return (images, labels) if images and labels else None

    def _item(self, index: int) -> tuple[Any, int]:
        return Image.fromarray(self.data[index].numpy()), int(self.targets[index])


class FashionMNIST(MNIST):
    """Zalando's pictures of clothes, stored like `MNIST` in `root/FashionMNIST/raw`."""

    url = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/"
    checksums: ClassVar[dict[str, str]] = {
        "train-images-idx3-ubyte.gz": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "train-labels-idx1-ubyte.gz": "md5:25c81989df183df01b3e8a0aad5dffbe",
        "t10k-images-idx3-ubyte.gz": "md5:bef4ecab320f06d8554ea6380940ec79",
        "t10k-labels-idx1-ubyte.gz": "md5:bb300cfdad3c16e7a12a480ee83cd310",
    }
    classes = [  # noqa: RUF012
        *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
        *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    ]


class CIFAR10(_LabelledImages):
    """Small colour photos, from `root/cifar-10-batches-bin`, or `root/cifar-10-batches-py` as torchvision leaves it.

    `data` is a uint8 array (N, 32, 32, 3) and `targets` a list.
    """

    url = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
    checksum = "sha256:c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
    classes = [  # noqa: RUF012
        *("airplane", "automobile", "bird", "cat", "deer"),
        *("dog", "frog", "horse", "ship", "truck"),
    ]
    _BATCHES = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")

    def __init__(
        self,
        root: StrPath,
        train: bool = True,
        transform: Transform = None,
        target_transform: Transform = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transform, target_transform)
        self.train = train
        names = self._BATCHES[:-1] if train else self._BATCHES[-1:]
        folder = Path(self.root, "cifar-10-batches-bin")
        paths, read = [folder / f"{name}.bin" for name in names], cifar.read_binary
        if not all(map(Path.is_file, paths)):
            pickles = [Path(self.root, "cifar-10-batches-py", name) for name in names]
            if all(map(Path.is_file, pickles)):
                paths, read = pickles, cifar.read_pickled
            elif download:
                self._unpack(_download(self.url, self.checksum, Path(self.root)), folder)
            else:
                raise FileNotFoundError(f"CIFAR10 is not in {folder} or {pickles[0].parent}; pass download=True")
        pixels, labels = map(np.concatenate, zip(*map(read, paths), strict=True))
        self.data = np.ascontiguousarray(pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
        self.targets = labels.tolist()

    def _unpack(self, archive: Path, folder: Path) -> None:
        import tarfile

        folder.mkdir(exist_ok=True)
        with tarfile.open(archive) as tar:
            for member in tar:
                name = Path(member.name).name
                if name.removesuffix(".bin") in self._BATCHES and (source := tar.extractfile(member)):
                    with atomic_write(folder / name) as file:
                        file.write(source.read())

    def _item(self, index: int) -> tuple[Any, int]:
        return Image.fromarray(self.data[index]), self.targets[index]


def default_loader(path: str) -> Image.Image:
    """An image file in RGB, turned upright and flattened onto white."""
    return open_image(path).convert("RGB")


class ImageFolder(_LabelledImages):
    """Images at `root/CLASS/**`. `samples` lists `(path, class index)`; hidden files and folders are skipped."""

    def __init__(
        self,
        root: StrPath,
        transform: Transform = None,
        target_transform: Transform = None,
        loader: Callable[[str], Any] = default_loader,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        super().__init__(root, transform, target_transform)
        self.loader = loader
        self.classes = [folder.name for folder in folders.subfolders(Path(self.root))]
        if not self.classes:
            raise FileNotFoundError(f"{self.root} has no subfolders; each class needs one")
        self.samples: list[tuple[str, int]] = []
        for index, name in enumerate(self.classes):
            files = folders.image_files(Path(self.root, name), is_valid_file or folders.is_image)
            if not files and not allow_empty:
                raise FileNotFoundError(f"{Path(self.root, name)} holds no images; allow_empty=True accepts that")
            self.samples += [(str(file), index) for file in files]
        self.imgs = self.samples
        self.targets = [target for _, target in self.samples]

    def _item(self, index: int) -> tuple[Any, int]:
        path, target = self.samples[index]
        return self.loader(path), target

    def __len__(self) -> int:
        return len(self.samples)
