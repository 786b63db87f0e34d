import colorsys
import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as oracle
from PIL import Image, ImageEnhance
from scipy import ndimage

import pydl
from pydl.vision import transforms as T
from tests.oracle import assert_close, to_pydl

PIXELS = np.random.default_rng(0).integers(0, 256, (9, 14, 3), np.uint8)
IMAGE = Image.fromarray(PIXELS)
TENSOR = torch.from_numpy(PIXELS).permute(2, 0, 1) / 255


def test_to_tensor_and_normalize():
    mean, std = [0.1, 0.2, 0.3], [0.5, 1.0, 2.0]
    pipeline = pickle.loads(pickle.dumps(T.Compose([T.ToTensor(), T.Normalize(mean, std)])))
    expected = (TENSOR - torch.tensor(mean).view(3, 1, 1)) / torch.tensor(std).view(3, 1, 1)
    assert_close(pipeline(IMAGE), expected)
    assert_close(pipeline(PIXELS), expected)
    assert T.ToTensor()(IMAGE.convert("1")).max().item() == 1
    assert T.ToPILImage()(T.ToTensor()(IMAGE)) == IMAGE


@pytest.mark.parametrize(("size", "shape"), [(4, (4, 6)), ([18], (18, 28)), ((5, 20), (5, 20))])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "nearest"])
def test_resize(device, size, shape, mode):
    resize = T.Resize(size, T.InterpolationMode[mode.upper()])
    expected = oracle.interpolate(TENSOR[None], shape, mode=mode, antialias=mode != "nearest")[0]
    assert_close(resize(to_pydl(TENSOR, device)), expected, rtol=0, atol=1e-5)
    assert resize(IMAGE).size == shape[::-1]


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (T.Pad((1, 2, 3, 0)), oracle.pad(TENSOR, (1, 3, 2, 0))),
        (T.Pad((1, 2), padding_mode="reflect"), oracle.pad(TENSOR, (1, 1, 2, 2), "reflect")),
        (T.Pad(2, padding_mode="edge"), oracle.pad(TENSOR, (2,) * 4, "replicate")),
        (T.CenterCrop((5, 8)), TENSOR[:, 2:7, 3:11]),
        (T.CenterCrop(12), oracle.pad(TENSOR, (-1, -1, 1, 2))),
        (T.RandomHorizontalFlip(1), TENSOR.flip(2)),
        (T.RandomHorizontalFlip(0), TENSOR),
        (T.RandomVerticalFlip(1), TENSOR.flip(1)),
        (T.RandomRotation((90, 90), expand=True), TENSOR.rot90(1, (1, 2))),
        (T.RandomAffine((180, 180)), TENSOR.flip(1, 2)),
        (T.RandomApply([T.RandomChoice([T.Pad(1), T.RandomVerticalFlip(1)], [0, 1])], 1), TENSOR.flip(1)),
        (T.RandomApply([T.Pad(1)], 0), TENSOR),
        (T.RandomResizedCrop((9, 14), scale=(1, 1), ratio=(14 / 9, 14 / 9)), TENSOR),
    ],
)
def test_geometry_on_images_and_tensors(device, transform, expected):
    assert_close(T.ToTensor()(transform(IMAGE)), expected)
    assert_close(transform(to_pydl(TENSOR, device)), expected)


def test_affine_moves_turns_clockwise_scales_and_shears():
    def moved(angle=0, translate=(0, 0), scale=1, shear=0):
        dot = pydl.zeros(1, 11, 11)
        dot[0, 4, 6] = 1  # one pixel above the centre, and one to its right
        return T.functional.affine(dot, angle, translate, scale, shear)[0].nonzero().float().mean(0).tolist()

    assert moved(translate=(2, -1)) == [3, 8]
    assert moved(angle=90) == [6, 6]
    assert moved(scale=3) == [2, 8]
    assert (moved(shear=45), moved(shear=(0, 45))) == ([4, 7], [3, 6])


@pytest.mark.parametrize(
    ("name", "enhancer"),
    [("brightness", ImageEnhance.Brightness), ("contrast", ImageEnhance.Contrast), ("saturation", ImageEnhance.Color)],
)
def test_colour_jitter_equals_pillows_enhancers(device, name, enhancer):
    jitter, expected = T.ColorJitter(**{name: (1.4, 1.4)}), np.asarray(enhancer(IMAGE).enhance(1.4), float)
    np.testing.assert_allclose(jitter(IMAGE), expected, atol=1)
    np.testing.assert_allclose(255 * jitter(to_pydl(TENSOR, device)).cpu().permute(1, 2, 0), expected, atol=1.5)


def test_hue_and_blur():
    colours = [colorsys.rgb_to_hsv(*pixel) for pixel in TENSOR.flatten(1).T.tolist()]
    expected = torch.tensor([colorsys.hsv_to_rgb((hue - 0.3) % 1, *rest) for hue, *rest in colours])
    assert_close(T.ColorJitter(hue=(-0.3, -0.3))(to_pydl(TENSOR)), expected.T.reshape(TENSOR.shape))
    blurred = ndimage.gaussian_filter(TENSOR - 2, 1.5, mode="mirror", radius=(1, 2), axes=(1, 2))
    assert_close(T.GaussianBlur((5, 3), 1.5)(to_pydl(TENSOR - 2)), torch.from_numpy(blurred))


def test_random_erasing_fills_one_box_of_a_copy():
    image = pydl.zeros(3, 20, 20)
    erased = T.RandomErasing(1, scale=(0.09, 0.09), ratio=(4, 4), value=(1, 2, 3))(image)
    assert erased.sum((1, 2)).tolist() == [36, 72, 108]
    assert (erased[0].any(1).sum().item(), image.any().item()) == (12, False)


def test_the_second_versions_names():
    floats = T.v2.Compose([T.v2.ToImage(), T.v2.ToDtype(pydl.float32, scale=True)])(IMAGE)
    assert_close(floats, TENSOR)
    assert T.ToPILImage("RGB")(T.ConvertImageDtype(pydl.uint8)(floats)) == IMAGE


def test_grayscale():
    assert_close(
        T.Grayscale(3)(to_pydl(TENSOR, "cpu")),
        torch.from_numpy(T.ToTensor()(T.Grayscale(3)(IMAGE)).numpy()),
        rtol=0,
        atol=0.6 / 255,
    )


def test_random_crops_reach_every_place_and_follow_the_seed():
    image = pydl.arange(1, 10).view(1, 3, 3)

    def centres():
        pydl.manual_seed(1)
        return [T.RandomCrop(3, padding=1)(image)[0, 1, 1].item() for _ in range(100)]

    assert set(centres()) == set(range(1, 10))
    assert centres() == centres()


@pytest.mark.parametrize(
    ("transform", "value", "message"),
    [
        (T.Normalize(0, 1), IMAGE, "ToTensor first"),
        (T.Compose([T.ToTensor(), T.Normalize((0, 0), (1, 1))]), IMAGE, "for 3 channels"),
        (T.Compose([T.ToTensor(), T.Normalize(0, 0)]), IMAGE, "cannot divide"),
        (T.Compose([T.ToTensor(), T.Resize(4, antialias=False)]), IMAGE, "antialias"),
        (T.RandomCrop(10), IMAGE, "pad_if_needed"),
        (T.Resize(0), IMAGE, "positive"),
        (T.Resize(4), PIXELS, "ndarray"),
    ],
)
def test_mistakes_are_named(transform, value, message):
    with pytest.raises((TypeError, ValueError), match=message):
        transform(value)
