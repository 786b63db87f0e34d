import numpy as np
import pytest
from PIL import ExifTags, Image

from pydl.vision.decode import decode_images, sample_sizes

GREY = np.random.default_rng(0).integers(0, 256, (6, 9), np.uint8)
COLOUR = np.random.default_rng(1).integers(0, 256, (6, 9, 3), np.uint8)


def decoded(path, image, **options):
    image.save(path, **options)
    return decode_images([path], GREY.shape)[0]


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "png"), ("LA", "png"), ("RGB", "bmp"), ("RGBA", "png"), ("P", "gif"), ("CMYK", "tif"), ("L", "pgm")],
)
def test_grey_is_the_same_in_every_mode(tmp_path, mode, suffix):
    np.testing.assert_array_equal(decoded(tmp_path / f"a.{suffix}", Image.fromarray(GREY).convert(mode)), GREY[None])


@pytest.mark.parametrize(
    ("pixels", "suffix"),
    [(GREY * np.uint16(257), suffix) for suffix in ("png", "tif", "pgm")] + [(GREY / np.float32(255), "tif")],
)
def test_deep_pixels_are_scaled_and_not_clipped(tmp_path, pixels, suffix):
    np.testing.assert_array_equal(decoded(tmp_path / f"a.{suffix}", Image.fromarray(pixels)), GREY[None])


def test_transparency_shows_white(tmp_path):
    ink = np.zeros((*GREY.shape, 4), np.uint8)
    ink[..., 3] = 255 - GREY
    np.testing.assert_array_equal(decoded(tmp_path / "a.png", Image.fromarray(ink)), GREY[None])


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
def test_a_photo_taken_sideways_is_upright(tmp_path, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    path = tmp_path / f"a.{suffix}"
    pixels = decoded(path, Image.fromarray(np.rot90(COLOUR)), exif=exif, lossless=True)
    np.testing.assert_array_equal(pixels, COLOUR.transpose(2, 0, 1))
    assert sample_sizes([path]).tolist() == [[6, 9]]


def test_one_late_colour_image_makes_all_colour():
    pixels = decode_images([Image.fromarray(GREY)] * 300 + [Image.fromarray(COLOUR)], GREY.shape)
    np.testing.assert_array_equal(pixels[:-1], np.broadcast_to(GREY, (300, 3, 6, 9)))
    np.testing.assert_array_equal(pixels[-1], COLOUR.transpose(2, 0, 1))


def test_a_large_jpeg_shrinks_to_what_a_full_decoding_gives(tmp_path):
    Image.fromarray(COLOUR).resize((900, 600), Image.Resampling.BICUBIC).save(tmp_path / "a.jpg", quality=95)
    with Image.open(tmp_path / "a.jpg") as image:
        expected = np.asarray(image.resize((30, 20), Image.Resampling.BILINEAR)).transpose(2, 0, 1)
    assert np.abs(decode_images([tmp_path / "a.jpg"], (20, 30))[0].astype(int) - expected).max() <= 4


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "gif", "webp"])
def test_a_damaged_image_is_named(tmp_path, suffix):
    path = tmp_path / f"broken.{suffix}"
    Image.fromarray(COLOUR).resize((64, 64)).save(path)
    whole = path.read_bytes()
    for length in (0, 3, 20, len(whole) // 2):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=f"broken.{suffix}"):
            decode_images([path], (8, 8))
