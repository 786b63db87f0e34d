"""Check an installed pydl with nothing but its own dependencies. With --cuda, it must hold the GPU half."""

import importlib.resources
import sys
import tempfile
from pathlib import Path

import numpy as np

import pydl
from pydl.models import ImageClassifier


def main() -> None:
    assert bool(pydl._C.cuda.version) == ("--cuda" in sys.argv), f"the CUDA version is {pydl._C.cuda.version!r}"
    assert importlib.resources.files("pydl").joinpath("_C", "__init__.pyi").is_file(), "the type stubs are missing"

    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((2, 130, 130), np.float32)
    np.testing.assert_allclose((pydl.tensor(a) @ pydl.tensor(b)).numpy(), a.astype(float) @ b, atol=1e-3)

    labels = np.arange(64) % 2
    images = rng.integers(0, 96, (64, 1, 8, 8), np.uint8)
    images[labels == 1, :, ::2] += 159
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.safetensors")
        ImageClassifier(epochs=10, augment=False, batch_size=16).fit(images, labels, verbose=False).save(path)
        np.testing.assert_array_equal(ImageClassifier.load(path).predict(images), labels)
    print(f"pydl {pydl.__version__} works, with {pydl._C._cpu_isa()} kernels")


if __name__ == "__main__":
    main()
