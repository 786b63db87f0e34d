"""Random crops and flips of a whole batch."""

from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

CHOICES = ("auto", "crop", "flip", True, False)
_LONG_RUN_EPOCHS = 20


class Augmentation(NamedTuple):
    """Crops move an image by up to `shift` (rows, columns); `flip` mirrors half of the images left to right."""

    shift: tuple[int, int] = (0, 0)
    flip: bool = False

    @classmethod
    def choose(cls, augment: bool | str, size: tuple[int, int], epochs: int, convolutional: bool) -> Self:
        """What the option `augment` means for a run.

        "auto" never flips, since a mirrored digit or arrow is another thing, and only convolutions gain from crops.
        """
        crops = convolutional if augment == "auto" else augment in ("crop", True)
        # A short run has no time to overfit, and large shifts would only slow its learning.
        parts = 8 if epochs >= _LONG_RUN_EPOCHS else 16
        least = int(augment != "auto")
        rows, columns = (max(least, side // parts) if crops else 0 for side in size)
        return cls((rows, columns), augment in ("flip", True))

    def __call__(self, pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A changed copy of a batch (N, C, H, W). Crops repeat the edge where they leave the image."""
        count, _, height, width = pixels.shape
        if self.flip:
            pixels = np.where(rng.random((count, 1, 1, 1)) < 0.5, pixels[..., ::-1], pixels)
        if any(self.shift):
            rows, columns = self.shift
            padded = np.pad(pixels, ((0, 0), (0, 0), (rows, rows), (columns, columns)), mode="edge")
            crops = sliding_window_view(padded, (height, width), axis=(2, 3))
            top, left = (rng.integers(2 * shift + 1, size=count) for shift in self.shift)
            pixels = crops[np.arange(count), :, top, left]
        return pixels
