"""A tiny data set of captions that can be told from the images."""

import numpy as np

from tests.images import picture

COLOURS = ("red", "green", "blue")


def squares(count=12, side=8, seed=0):
    """uint8 images (N, 3, side, side) that are bright in one colour, and for each a list of one to three captions."""
    images = np.random.default_rng(seed).integers(0, 64, (count, 3, side, side), np.uint8)
    images[np.arange(count), np.arange(count) % 3] += 190
    return images, [[f"a {COLOURS[row % 3]} square is here"] * (1 + row // 3 % 3) for row in range(count)]


def write_flickr(folder, images, captions, splits=None):
    """Flickr8k's layout. `splits` has the rows of "train", "dev" and "test". Returns the images' files."""
    (folder / "images").mkdir(parents=True)
    files = [folder / "images" / f"{row:02}.png" for row in range(len(images))]
    for file, image in zip(files, images, strict=True):
        picture(image).save(file)
    lines = (
        f"{f.name}#{n}\t{text}\n" for f, texts in zip(files, captions, strict=True) for n, text in enumerate(texts)
    )
    (folder / "Flickr8k.token.txt").write_text("".join(lines))
    for split, rows in (splits or {}).items():
        (folder / f"Flickr_8k.{split}Images.txt").write_text("".join(f"{files[row].name}\n" for row in rows))
    return files
