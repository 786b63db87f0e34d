"""The networks of `ImageClassifier`, each laid out for any size of image and number of channels."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from pydl import nn
from pydl.vision.models import alexnet_features

# Dense layers see at most this many rows and columns, so that they do not grow with the image.
_LARGEST_MAP = 8


class _Stack:
    """Layers so far, and the shape of what comes out of them."""

    def __init__(self, shape: tuple[int, int, int]) -> None:
        self.layers: list[nn.Module] = []
        self.channels = shape[0]
        self.size = shape[1:]

    def add(self, *layers: nn.Module) -> None:
        self.layers += layers

    def convolve(self, width: int, kernel: int = 3, stride: int = 1, *, padded: bool = True, bias: bool = True) -> None:
        padding = kernel // 2 if padded else 0
        self.add(nn.Conv2d(self.channels, width, kernel, stride, padding, bias=bias))
        rows, columns = ((side + 2 * padding - kernel) // stride + 1 for side in self.size)
        self.channels, self.size = width, (rows, columns)

    def halve(self, pool: Callable[[tuple[int, int]], nn.Module] = nn.MaxPool2d) -> None:
        """Pool each axis that is long enough to lose half of its pixels."""
        rows, columns = (2 if side >= 4 else 1 for side in self.size)
        if rows * columns > 1:
            self.add(pool((rows, columns)))
            self.size = self.size[0] // rows, self.size[1] // columns

    def shrink(self, side: int) -> None:
        if max(self.size) > side:
            self.size = min(self.size[0], side), min(self.size[1], side)
            self.add(nn.AdaptiveAvgPool2d(self.size))

    def block(self, width: int, kernel: int = 3, stride: int = 1, *, pooled: bool = False) -> None:
        """Convolution, batch norm and ReLU. Pooling comes first, which leaves the others a quarter of the pixels."""
        self.convolve(width, kernel, stride, bias=False)
        if pooled:
            self.halve()
        self.add(nn.BatchNorm2d(width), nn.ReLU())

    def stem(self) -> tuple[int, int]:
        """The kernel and stride of a first convolution that brings a large image down to 32 to 63 pixels a side."""
        stride = max(1, min(self.size) // 32)
        return max(3, 2 * stride - 1), stride


def _flat(stack: _Stack) -> None:
    pass


def _cnn(stack: _Stack) -> None:
    stack.block(32, *stack.stem(), pooled=min(stack.size) >= 16)
    stack.block(32)
    stack.block(64, pooled=True)
    stack.block(64)
    while min(stack.size) > _LARGEST_MAP:
        stack.block(128, pooled=True)
    stack.shrink(_LARGEST_MAP)


def _lenet(stack: _Stack) -> None:
    # LeNet-5 takes 32x32 pixels to 5x5; padding gives smaller images the margin that it expects.
    for width, unpadded_from in ((6, 32), (16, 14)):
        stack.convolve(width, 5, padded=min(stack.size) < unpadded_from)
        stack.add(nn.Tanh())
        stack.halve(nn.AvgPool2d)
    stack.shrink(5)


def _alexnet(stack: _Stack) -> None:
    if _fits_full_alexnet(stack.size):
        stack.add(*alexnet_features(stack.channels), nn.AdaptiveAvgPool2d((6, 6)))
        stack.channels, stack.size = 256, (6, 6)
        return
    for index, width in enumerate((32, 64, 96, 64, 64)):
        stack.convolve(width, *(stack.stem() if index == 0 else (3, 1)))
        stack.add(nn.ReLU())
        if index in (0, 1, 4):
            stack.halve()
    stack.shrink(6)


def _fits_full_alexnet(size: Sequence[int]) -> bool:
    return min(size) >= 192


def _vgg(stack: _Stack) -> None:
    for width, depth in ((32, 2), (64, 2), (128, 2), (256, 3), (256, 3)):
        for _ in range(depth):
            stack.block(width)
        stack.halve()
        if min(stack.size) <= 4:
            break
    stack.shrink(_LARGEST_MAP)


class Architecture(NamedTuple):
    """The layers before the dense ones, the defaults of those, and how the whole trains best."""

    features: Callable[[_Stack], None]
    hidden: tuple[int, ...]
    activation: Callable[[], nn.Module] = nn.ReLU
    batch_norm: bool = False
    dropout: float = 0
    lr: float = 3e-3
    smoothing: float = 0.1
    # By default a run shows the network about this many images, within these numbers of epochs.
    images: int = 480_000
    epochs: tuple[int, int] = (4, 30)
    largest_batch: int = 128

    @property
    def convolutional(self) -> bool:
        """Whether a shift of the image leaves the features much the same."""
        return self.features is not _flat


ARCHITECTURES = {
    "cnn": Architecture(_cnn, (128,), batch_norm=True, lr=5e-3),
    # A linear model cannot overfit much, and smoothed labels cost it accuracy.
    "softmax": Architecture(_flat, (), lr=1e-2, smoothing=0),
    "mlp": Architecture(_flat, (200, 100, 60, 30)),
    "lenet": Architecture(_lenet, (120, 84), activation=nn.Tanh, lr=5e-3),
    "alexnet": Architecture(_alexnet, (512, 512), dropout=0.5, lr=1e-3),
    "vgg": Architecture(_vgg, (256,), batch_norm=True, dropout=0.2),
}

# How a module of the user's trains. Nothing is known about its layers.
OWN_MODULE = Architecture(_flat, (), lr=2e-3)
# A trained one needs few steps, and only small ones keep what it knows.
FINE_TUNED = Architecture(_flat, (), lr=1e-4, images=30_000, epochs=(2, 12), largest_batch=32)


def build_encoder(shape: tuple[int, int, int]) -> nn.Sequential:
    """A network from (N, *shape) to a map of features with a few rows and columns."""
    stack = _Stack(shape)
    stack.block(32, *stack.stem(), pooled=min(stack.size) >= 16)
    for width in (64, 128, 128):
        stack.block(width, pooled=min(stack.size) > _LARGEST_MAP)
    stack.shrink(2 * _LARGEST_MAP)
    return nn.Sequential(*stack.layers)


def build(
    arch: str,
    shape: tuple[int, int, int],
    classes: int,
    hidden: int | Sequence[int] | None = None,
    layers: int | None = None,
    dropout: float | None = None,
) -> nn.Sequential:
    """A network from (N, *shape) to scores (N, classes). `hidden`, `layers` and `dropout` shape its dense layers."""
    design = ARCHITECTURES[arch]
    usual = (4096, 4096) if arch == "alexnet" and _fits_full_alexnet(shape[1:]) else design.hidden
    if isinstance(hidden, Sequence):
        widths = list(hidden)
    else:
        depth = len(usual) if layers is None else layers
        widths = [hidden or usual[min(index, len(usual) - 1)] for index in range(depth)]
    dropout = design.dropout if dropout is None else dropout

    stack = _Stack(shape)
    design.features(stack)
    stack.add(nn.Flatten())
    widths.insert(0, stack.channels * stack.size[0] * stack.size[1])
    for inputs, outputs in pairwise(widths):
        stack.add(nn.Linear(inputs, outputs, bias=not design.batch_norm))
        if design.batch_norm:
            stack.add(nn.BatchNorm1d(outputs))
        stack.add(design.activation())
        if dropout:
            stack.add(nn.Dropout(dropout))
    if design.activation is nn.ReLU and not design.batch_norm:
        # Without normalisation, the default initialisation lets the signal fade through a deep stack of ReLUs.
        for layer in stack.layers:
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return nn.Sequential(*stack.layers, nn.Linear(widths[-1], classes))
