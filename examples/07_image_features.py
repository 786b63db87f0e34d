"""Hand-made image features against a network that learns its own, and what the network's units see.

Before 2012, the best image classifiers described small patches by histograms of their gradients' directions, replaced
each by the nearest of a fixed set of "visual words", and gave the words' counts to a linear classifier. AlexNet learns
every stage from the pixels, and sees each image cropped and flipped anew in every epoch. The one here is scaled down to
32x32 pixels.

In the pictures, the first filters become detectors of edges. A unit of a later layer sees more of the
image, and answers to a part of a shape wherever that is. Below its nine strongest patches, a deconvolutional network
shows which of their pixels excited it.
"""

from pathlib import Path

import numpy as np
from _lesson import Lesson
from PIL import Image, ImageDraw

import pydl
from pydl import Tensor, nn, plot
from pydl.models import ImageClassifier
from pydl.nn import functional as F
from pydl.vision import datasets, models, units

SIDE, DIRECTIONS, CELL = 32, 8, 4
# The distances of a shape's corners from its centre.
SHAPES = {"triangle": [1.15] * 3, "square": [1.05] * 4, "disc": [0.85] * 24, "star": [1.15, 0.5] * 5}

Pictures = tuple[list[Image.Image], list[str]]


def draw_shapes(count: int, rng: np.random.Generator) -> Pictures:
    """Light shapes of any colour, size, place and angle, on a dark ground among stray lines."""
    pictures, labels, side = [], [list(SHAPES)[index % len(SHAPES)] for index in range(count)], 3 * SIDE
    for label in labels:
        picture = Image.new("RGB", (side, side), tuple(rng.integers(0, 110, 3)))
        pen = ImageDraw.Draw(picture)
        for ends in rng.integers(0, side, (5, 4)).tolist():
            pen.line(ends, tuple(rng.integers(0, 256, 3)), width=3)
        corners = len(SHAPES[label])
        offsets = np.exp(2j * np.pi * (rng.random() + np.arange(corners) / corners)) * SHAPES[label]
        points = side * (complex(*rng.uniform(0.35, 0.65, 2)) + rng.uniform(0.22, 0.33) * offsets)
        pen.polygon(list(zip(points.real, points.imag, strict=True)), tuple(rng.integers(120, 256, 3)))
        pictures.append(picture.reduce(3))
    return pictures, labels


def shrunk(picture: Image.Image) -> Image.Image:
    """Thousands of photos at their full size would not fit in memory."""
    picture.thumbnail((256, 256))
    return picture


def read_photos(data: Path, split: str, count: int, rng: np.random.Generator) -> Pictures:
    photos = datasets.ImageFolder(data / split, shrunk)
    chosen = [photos[index] for index in rng.permutation(len(photos))[:count]]
    return [picture for picture, _ in chosen], [photos.classes[label] for _, label in chosen]


def gradient_histograms(pictures: list[Image.Image]) -> Tensor:
    """(N, rows, columns, 4 * DIRECTIONS): for each block of 2x2 cells, how strongly its edges run in each direction."""
    grey = np.stack([np.asarray(picture.resize((SIDE, SIDE)).convert("F")) for picture in pictures])
    down, across = np.gradient(grey, axis=(1, 2))
    direction = np.rint(np.arctan2(down, across) / (2 * np.pi) * DIRECTIONS) % DIRECTIONS
    votes = np.hypot(down, across)[:, None] * (direction[:, None] == np.arange(DIRECTIONS)[:, None, None])
    cells = F.avg_pool2d(pydl.from_numpy(votes), CELL)
    blocks = F.unfold(cells, 2).unflatten(2, (SIDE // CELL - 1, -1)).permute(0, 2, 3, 1)
    # Dividing by the length takes out the contrast; the constant keeps flat blocks from becoming noise.
    return blocks / (blocks.norm(dim=-1, keepdim=True) + 4)


def quantise(descriptors: Tensor, words: Tensor) -> Tensor:
    """A one-hot row for the nearest of `words` (K, D) to each descriptor."""
    return F.one_hot((2 * descriptors @ words.T - words.square().sum(1)).argmax(-1), len(words)).float()


def hand_made_accuracy(train: Pictures, test: Pictures, vocabulary: int) -> float:
    blocks = [gradient_histograms(pictures) for pictures, _ in (train, test)]
    sample = blocks[0].flatten(0, 2)
    sample = sample[pydl.randperm(len(sample))[:10_000]]
    words = sample[:vocabulary]
    for _ in range(10):  # k-means
        members = quantise(sample, words)
        words = members.T @ sample / members.sum(0).clamp(min=1)[:, None]

    def counts(descriptors: Tensor) -> Tensor:
        """(N, 5, K): of each word in the whole image, and in each quarter of it."""
        maps = quantise(descriptors, words).permute(0, 3, 1, 2)
        return pydl.cat([F.adaptive_avg_pool2d(maps, parts).flatten(2) for parts in (1, 2)], 2).sqrt().transpose(1, 2)

    features = [pydl.cat([counts(batch) for batch in part.split(500)]) for part in blocks]
    return ImageClassifier("softmax", epochs=10, lr=1e-3).fit(features[0], train[1]).score(features[1], test[1])


def small_alexnet(classes: int) -> nn.Sequential:
    """Five convolutions with three poolings, and three dense layers with dropout."""
    features = nn.Sequential(
        *(nn.Conv2d(3, 32, 7, stride=2, padding=3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 48, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(48, 64, 3, padding=1), nn.ReLU()),
        *(nn.Conv2d(64, 48, 3, padding=1), nn.ReLU()),
        *(nn.Conv2d(48, 48, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
    )
    hidden = [nn.Linear(192, 128), nn.ReLU(), nn.Dropout(0.2), nn.Linear(128, 128), nn.ReLU(), nn.Dropout(0.2)]
    network = nn.Sequential(features, nn.Flatten(), *hidden, nn.Linear(128, classes))
    for layer in features:
        if isinstance(layer, nn.Conv2d):
            # Small first filters soon lose their random start, which would hide what they learn.
            nn.init.normal_(layer.weight, std=(0.15 if layer is features[0] else 1) / layer.weight[0].numel() ** 0.5)
    return network


def look_inside(lesson: Lesson, network: nn.Module, layers: dict[str, str], images: Tensor) -> None:
    lesson.save(plot.filters(network), "filters")
    for depth, layer in layers.items():
        found = units.top_patches(network, layer, images, range(lesson.size(10, 3)))
        # Training leaves some units dead: nothing excites them.
        shown = sorted(found, key=lambda unit: found[unit][-1].activation <= 0)[: lesson.size(5, 2)]
        title = f"What excites units of the {depth} convolution"
        lesson.save(plot.patches({unit: found[unit] for unit in shown}, title=title, columns=5), depth)


def main() -> dict[str, float]:
    lesson = Lesson(
        __doc__,
        data="a folder with train/CLASS/*.jpg and test/CLASS/*.jpg (default: drawn shapes)",
        weights="look inside the AlexNet or ResNet-18 of this file, and not inside the network that is trained here",
    )
    if lesson.data:
        train, test = (
            read_photos(lesson.data, split, lesson.size(12_000, 200), lesson.rng) for split in ("train", "test")
        )
    else:
        train, test = (draw_shapes(count, lesson.rng) for count in lesson.size((2000, 600), (400, 100)))
    classes = len(set(train[1]))
    results = {"chance": 1 / classes, "hand-made features": hand_made_accuracy(train, test, lesson.size(128, 32))}
    model = ImageClassifier(
        small_alexnet(classes), augment=True, image_size=SIDE, epochs=lesson.size(20, 8), seed=lesson.seed
    )
    results["AlexNet with crops and flips"] = model.fit(*train).score(*test)
    for name, accuracy in results.items():
        print(f"{name:30}{accuracy:6.1%} of the test images")

    if weights := lesson.paths["weights"]:
        resnet = "fc.weight" in pydl.load(weights, map_location="cpu")
        network = (models.resnet18 if resnet else models.alexnet)(weights=weights)
        layers = {"fifth": "layer1", "ninth": "layer2"} if resnet else {"second": "features.4", "third": "features.7"}
        prepare = models.ResNet18_Weights.DEFAULT.transforms()
        look_inside(
            lesson, network, layers, pydl.stack([prepare(picture) for picture in test[0][: lesson.size(200, 2)]])
        )
    else:
        look_inside(lesson, model.network, {"second": "0.4", "third": "0.7"}, model.prepare(test[0]))
    return results


if __name__ == "__main__":
    results = main()
