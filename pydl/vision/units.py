"""Looking inside a convolutional network: its first filters, and what excites a unit.

A network is a Sequential, nested or not, an `AlexNet` or a `ResNet`. A layer is an index into it or a path, such as
"features.3". A unit is a channel of that layer's output, and images are tensors as the network takes them.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

import pydl
from pydl import Tensor, nn
from pydl.vision.fields import PASSIVE, RECTIFIERS, Step, field, layers_up_to, trace

__all__ = ["Box", "Patch", "deconvolve", "first_filters", "receptive_field", "top_patches"]

_BATCH_PIXELS = 1 << 17


class Box(NamedTuple):
    """A part of an image. `image[..., *box]` cuts it out."""

    rows: slice
    columns: slice


class Patch(NamedTuple):
    """The place in one image at which a unit is most active."""

    image: int
    position: tuple[int, int]  # the row and column in the layer's output
    activation: float
    box: Box
    pixels: np.ndarray  # the image within the box: (C, h, w)
    projection: np.ndarray  # `deconvolve` within the box


def first_filters(network: nn.Module) -> np.ndarray:
    """A copy of the weights (filters, C, h, w) of the network's first convolution."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            return layer.weight.numpy(force=True).copy()
    raise ValueError(f"this {type(network).__name__} has no Conv2d")


@contextmanager
def _looking(network: nn.Module) -> Iterator[None]:
    """Evaluation mode without gradients. Afterwards every layer is in the mode that it had."""
    modes = [(module, module.training) for module in network.modules()]
    try:
        network.eval()
        with pydl.no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training


def _as_input(network: nn.Module, images: Tensor, axes: str) -> Tensor:
    if not isinstance(images, Tensor) or not images.is_floating_point():
        raise TypeError("the network's own input is needed, a float tensor; an ImageClassifier's prepare makes it")
    if images.ndim != len(axes) or not images.numel():
        raise ValueError(f"expected a tensor ({', '.join(axes)}), got shape {tuple(images.shape)}")
    return images.detach().to(next(iter(network.parameters()), images).device)


def _as_map(output: Tensor) -> Tensor:
    """A dense layer's output as a map of one place."""
    return output[..., None, None] if output.ndim == 2 else output


def _check_unit(output: Tensor, unit: int, position: tuple[int, int] = (0, 0)) -> None:
    units, rows, columns = _as_map(output).shape[1:]
    if not 0 <= unit < units:
        raise ValueError(f"there is no unit {unit} in a layer of {units}")
    if not (0 <= position[0] < rows and 0 <= position[1] < columns):
        raise ValueError(f"there is no position {position} in a layer of {rows} rows and {columns} columns")


def _box(steps: Sequence[Step], position: tuple[int, int]) -> Box:
    seen = (field(steps, axis, np.array([place])) for axis, place in enumerate(position))
    return Box(*(slice(int(places[0]), int(places[-1]) + 1) if len(places) else slice(0, 0) for places in seen))


def receptive_field(network: nn.Module, layer: int | str, image: Tensor, position: tuple[int, int]) -> Box:
    """The smallest part of `image` (C, H, W) that holds all that the layer's units at (row, column) depend on."""
    with _looking(network):
        steps = trace(layers_up_to(network, layer), _as_input(network, image, "CHW")[None])
    _check_unit(steps[-1].output, 0, position)
    return _box(steps, position)


def _project(steps: Sequence[Step], signal: Tensor) -> Tensor:
    for step in reversed(steps):
        if step.branches:
            main, shortcut = (_project(branch, signal.relu()) for branch in step.branches)
            signal = main + shortcut
        elif isinstance(step.layer, RECTIFIERS):
            signal = signal.relu()
        elif not isinstance(step.layer, PASSIVE):
            # A convolution's gradient is its transposed filters, and max pooling's is unpooling by the switches.
            with pydl.enable_grad():
                x = step.input.clone().requires_grad_()
                (signal,) = pydl.autograd.grad(step.layer(x.clone()), x, signal)
    return signal


def _deconvolve(steps: Sequence[Step], unit: int, position: tuple[int, int]) -> np.ndarray:
    output = steps[-1].output
    signal, place = pydl.zeros_like(_as_map(output)), (0, unit, *position)
    signal[place] = _as_map(output)[place]
    return _project(steps, signal.view(output.shape))[0].numpy(force=True)


def deconvolve(
    network: nn.Module, layer: int | str, image: Tensor, unit: int, position: tuple[int, int] | None = None
) -> np.ndarray:
    """Project one activation back to the pixels (C, H, W), through a deconvolutional network.

    All other activations are set to zero, and each layer is undone in turn: pooling by the switches that `image` set,
    a rectifier by rectifying, and a convolution by its transposed filters. `position` defaults to the unit's largest.
    """
    with _looking(network):
        steps = trace(layers_up_to(network, layer), _as_input(network, image, "CHW")[None])
        _check_unit(steps[-1].output, unit, position or (0, 0))
        activations = _as_map(steps[-1].output)[0, unit]
        return _deconvolve(steps, unit, position or divmod(int(activations.argmax()), activations.shape[1]))


def top_patches(
    network: nn.Module, layer: int | str, images: Tensor, units: Sequence[int], count: int = 9
) -> dict[int, list[Patch]]:
    """For each of `units`, the `count` patches of `images` (N, C, H, W) that excite it most, the strongest first.

    An image gives at most one patch, since its next best would be the same place moved by a step.
    """
    if count < 1:
        raise ValueError(f"count must be at least 1, got {count}")
    layers, units = layers_up_to(network, layer), [int(unit) for unit in units]
    _as_input(network, images[:1], "NCHW")
    front = nn.Sequential(*layers)
    found: dict[int, list[Patch]] = {}
    with _looking(network):
        peaks = []
        for batch in images.split(max(1, _BATCH_PIXELS // (images.shape[2] * images.shape[3]))):
            output = _as_map(front(_as_input(network, batch, "NCHW").clone()))
            peaks.append([part.numpy(force=True) for part in output.flatten(2).max(2)])
        values, places = map(np.concatenate, zip(*peaks, strict=True))
        for unit in units:
            _check_unit(output, unit)
            found[unit] = []
            for index in np.argsort(-values[:, unit], kind="stable")[:count].tolist():
                image = _as_input(network, images[index], "CHW")
                steps, position = trace(layers, image[None]), divmod(int(places[index, unit]), output.shape[3])
                box = _box(steps, position)
                views = (image.numpy(force=True), _deconvolve(steps, unit, position))
                parts = (view[:, *box].copy() for view in views)
                found[unit].append(Patch(index, position, float(values[index, unit]), box, *parts))
    return found
