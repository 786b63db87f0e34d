import io

import numpy as np
import pytest
from PIL import Image

import pydl
from pydl.vision.io import ImageReadMode, decode_image, read_image
from pydl.vision.utils import make_grid, save_image


def test_make_grid_tiles_row_by_row(device):
    images = pydl.arange(1.0, 7, device=device).view(3, 1, 1, 2)
    rows = [[9] * 7, [9, 1, 2, 9, 3, 4, 9], [9] * 7, [9, 5, 6, 9, 9, 9, 9], [9] * 7]
    for given in (images, list(images)):
        assert make_grid(given, nrow=2, padding=1, pad_value=9).tolist() == [rows] * 3
    assert make_grid(images[0, 0]).tolist() == [[[1, 2]]] * 3


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, [0, 0.25, 0.5, 1]), ({"scale_each": True}, [0, 1, 0, 1]), ({"value_range": (2, 4)}, [0, 0, 0.5, 1])],
)
def test_make_grid_normalises_a_copy(options, expected):
    images = pydl.tensor([1.0, 2, 3, 5], requires_grad=True).view(2, 1, 1, 2)
    assert make_grid(images, padding=0, normalize=True, **options)[0, 0].tolist() == expected
    assert images.flatten().tolist() == [1, 2, 3, 5]


def test_saved_images_read_back(tmp_path):
    pixels = pydl.arange(256).to(pydl.uint8).view(1, 16, 16).repeat(3, 1, 1)
    for image in (pixels, pixels / 255, (pixels - 0.4) / 255):
        save_image(image, tmp_path / "a.PNG")
        assert read_image(tmp_path / "a.PNG").tolist() == pixels.tolist()
    save_image([pixels, pixels], file := io.BytesIO(), "png", padding=0)
    assert Image.open(file).size == (32, 16)
    data = pydl.tensor(np.frombuffer(file.getvalue(), np.uint8))
    assert decode_image(data, "gray").shape == decode_image(data, ImageReadMode.GRAY).shape == (1, 16, 32)
    with pytest.raises(ValueError, match="no image format"):
        save_image(pixels, tmp_path / "a.txt")
    assert [path.name for path in tmp_path.iterdir()] == ["a.PNG"]
