"""Small image data sets, in memory and on disk."""

import numpy as np
from PIL import Image

from pydl.vision import write_idx


def stripes(count=48, size=(8, 8), channels=1, seed=0):
    """uint8 images (N, C, H, W) of noise with stripes across (0), stripes down (1) or none (2), and their labels."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    images = rng.integers(0, 96, (count, channels, *size), np.uint8)
    images[labels == 0, :, ::2, :] += 159
    images[labels == 1, :, :, ::2] += 159
    return images, labels


def picture(image):
    return Image.fromarray(image[0] if len(image) == 1 else image.transpose(1, 2, 0))


def write_folder(folder, images, labels):
    """Returns the files, in the order of the images."""
    paths = [folder / str(label) / f"{row:03}.png" for row, label in enumerate(labels)]
    for path, image in zip(paths, images, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        picture(image).save(path)
    return paths


def write_idx_pair(folder, split, images, labels, pattern="{}-{}-idx{}-ubyte.gz"):
    folder.mkdir(parents=True, exist_ok=True)
    write_idx(folder / pattern.format(split, "images", 3), images[:, 0])
    write_idx(folder / pattern.format(split, "labels", 1), labels.astype(np.uint8))
