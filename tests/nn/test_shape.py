import math

import pytest
import torch

import pydl
from pydl.nn import functional as F
from tests.nn.parity import seeds


@seeds(12)
@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_pad(draw, mode):
    axes = draw.randint(1, 3)
    x = draw.normal(*draw.batch(), 2, *draw.ints(axes, 5, 7))
    draw.function("pad", x, draw.ints(2 * axes, -1, 3), mode, 2.5 if mode == "constant" else None)


def test_pad_of_integers(draw):
    draw.function("pad", draw.labels(9, 4), (1, 2), value=-100)


@pytest.mark.parametrize("axes", [1, 2])
@pytest.mark.parametrize("name", ["Zero", "Constant", "Reflection", "Replication", "Circular"])
def test_padding_layers(draw, name, axes):
    value = (1.5,) if name == "Constant" else ()
    for padding in (2, (1, 0, 2, 3)[: 2 * axes]):
        draw.module(lambda nn, p=padding: getattr(nn, f"{name}Pad{axes}d")(p, *value), draw.normal(2, 4, 5))


@seeds(10)
@pytest.mark.parametrize(
    ("mode", "axes"),
    [
        ("nearest", 1),
        ("nearest", 2),
        ("nearest-exact", 2),
        ("linear", 1),
        ("bilinear", 2),
        ("bicubic", 2),
        ("trilinear", 3),
        ("area", 2),
        ("area", 3),
    ],
)
def test_interpolate(draw, mode, axes):
    x = draw.normal(2, 3, *draw.ints(axes, 2, 9))
    options = {"size": draw.ints(axes, 1, 14)}
    if draw.flip():
        options = {"scale_factor": draw.choice([2, 3, 0.5, 1.7]), "recompute_scale_factor": draw.maybe(True)}
    if "linear" in mode or "cubic" in mode:
        options["align_corners"] = draw.flip()
    draw.function("interpolate", x, mode=mode, **options)


@seeds(12)
def test_unfold_and_fold(draw):
    kernel, size = draw.ints(2, 1, 3), draw.ints(2, 5, 9)
    geometry = kernel, draw.ints(2, 1, 2), draw.ints(2, 0, 2), draw.ints(2, 1, 3)
    x = draw.normal(*draw.batch(), 3, *size)
    draw.module(lambda nn: nn.Unfold(*geometry), x)
    windows = draw.normal(*torch.nn.functional.unfold(x, *geometry).shape)
    draw.module(lambda nn: nn.Fold(size, *geometry), windows)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Identity", (5,)),
        ("Flatten", ()),
        ("Flatten", (0, 2)),
        ("Unflatten", (1, (2, -1))),
        ("PixelShuffle", (2,)),
        ("PixelUnshuffle", (3,)),
        ("Upsample", (None, 2)),
        ("Upsample", ((4, 5), None, "bilinear")),
        ("UpsamplingNearest2d", (7,)),
        ("UpsamplingBilinear2d", (7,)),
    ],
)
def test_layers(draw, name, arguments):
    draw.module(lambda nn: getattr(nn, name)(*arguments), draw.normal(2, 8, 3, 6))


@pytest.mark.parametrize("p", [1, 2, 3, math.inf])
def test_norms_and_distances(draw, p):
    draw.function("normalize", draw.normal(3, 4, 5), p, draw.randrange(-3, 3))
    draw.module(lambda nn: nn.PairwiseDistance(p, keepdim=p == 2), draw.normal(3, 4), draw.normal(4))


def test_cosine_similarity(draw):
    draw.module(lambda nn: nn.CosineSimilarity(), draw.normal(3, 4, 5), draw.normal(3, 1, 5))
    draw.function("cosine_similarity", draw.normal(3, 1, 5), draw.normal(4, 5), dim=-1)
    draw.function("cosine_similarity", torch.zeros(2, 3, requires_grad=True), draw.normal(2, 3))
    draw.function("normalize", torch.zeros(2, 3, requires_grad=True))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: F.pad(x, (1, 1, 1)), "two amounts"),
        (lambda x: F.pad(x, (1, 1), "mirror"), "mode"),
        (lambda x: F.pad(x, (4, 0), "reflect"), "too short"),
        (lambda x: F.pad(x, (0, 5), "circular"), "too short"),
        (lambda x: F.pad(x, (1, 1), "replicate", 3), "no value"),
        (lambda x: F.pad(x, (-3, -2)), "crops more"),
        (lambda x: F.interpolate(x), "size or scale_factor"),
        (lambda x: F.interpolate(x, scale_factor=0.1), "size"),
        (lambda x: F.interpolate(x, 3, mode="linear"), "3 axes"),
        (lambda x: F.interpolate(x, 3, align_corners=True), "align_corners"),
        (lambda x: F.unfold(x, 5), "does not fit"),
        (lambda x: F.fold(x[0], 4, 2), "must be"),
        (lambda x: F.pixel_shuffle(x, 2), r"C \* 4"),
    ],
)
def test_wrong_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(pydl.ones(1, 2, 4, 4))
