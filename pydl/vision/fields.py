"""Receptive fields: the rows and columns of a layer's input that given ones of its output depend on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pydl import Tensor, nn
from pydl.vision.models import BasicBlock, named_layers

RECTIFIERS = (nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.PReLU, nn.ELU, nn.CELU, nn.SELU, nn.GELU, nn.SiLU, nn.Mish)
# These only scale a unit, or leave it alone once training is over.
PASSIVE = (nn.LocalResponseNorm, nn.Dropout, nn.Dropout2d, nn.AlphaDropout, nn.Identity)
_POINTWISE = (*RECTIFIERS, *PASSIVE, nn.Tanh, nn.Sigmoid, nn.Hardtanh, nn.Softplus, nn.BatchNorm1d, nn.BatchNorm2d)
_WINDOWS = (nn.Conv2d, nn.MaxPool2d, nn.AvgPool2d)
_ADAPTIVE = (nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d)
_BORDERS: dict[Any, str] = {
    nn.ZeroPad2d: "zeros",
    nn.ConstantPad2d: "zeros",
    nn.ReflectionPad2d: "reflect",
    nn.ReplicationPad2d: "replicate",
    nn.CircularPad2d: "circular",
}
_KNOWN: tuple[Any, ...] = (*_POINTWISE, *_WINDOWS, *_ADAPTIVE, *_BORDERS, nn.Flatten, nn.Linear, BasicBlock)


class Step(NamedTuple):
    """A layer as it ran. A residual block also has the steps of its two branches."""

    layer: Any
    input: Tensor
    output: Tensor
    branches: Sequence[Sequence["Step"]] = ()


def layers_up_to(network: nn.Module, layer: int | str) -> list[nn.Module]:
    """The layers that lead to the output of `layer`, an index into a Sequential or a path such as "features.3"."""
    if not isinstance(layer, str):
        names = list(network._modules)
        if not -len(names) <= layer < len(names):
            raise ValueError(f"there is no layer {layer} in a network of {len(names)} layers")
        layer = names[layer]
    layers = named_layers(network)
    if [name for name, _ in layers] == [""]:
        raise TypeError(
            f"the order of the layers of a {type(network).__name__} is hidden in its forward method; "
            "list them in an nn.Sequential, which shares their weights"
        )
    inside = [index for index, (name, _) in enumerate(layers) if f"{name}.".startswith(f"{layer}.")]
    if not inside:
        raise ValueError(f"there is no layer {layer!r}; the layers are {', '.join(name for name, _ in layers)}")
    for name, module in layers[: inside[-1] + 1]:
        # A subclass with a forward of its own could do anything.
        if not any(isinstance(module, kind) and type(module).forward is kind.forward for kind in _KNOWN):
            raise TypeError(f"cannot follow a unit back through layer {name}, a {type(module).__name__}")
    return [module for _, module in layers[: inside[-1] + 1]]


def trace(layers: Sequence[nn.Module], x: Tensor) -> list[Step]:
    """Run the layers, and keep what went into each and came out."""
    steps = []
    for layer in layers:
        branches = []
        if isinstance(layer, BasicBlock):
            shortcut = [] if layer.downsample is None else list(layer.downsample)
            branches = [trace([layer.conv1, layer.bn1, layer.relu, layer.conv2, layer.bn2], x), trace(shortcut, x)]
        steps.append(Step(layer, x, layer(x.clone()), branches))  # A layer may work in place.
        x = steps[-1].output
    return steps


def _unpadded(places: np.ndarray, size: int, mode: str) -> np.ndarray:
    """The pixels that stand at these places, some of which may be in a border."""
    if mode == "reflect":
        return size - 1 - abs(size - 1 - abs(places))
    if mode == "replicate":
        return places.clip(0, size - 1)
    return places % size if mode == "circular" else places[(places >= 0) & (places < size)]


def _sources(step: Step, axis: int, places: np.ndarray) -> np.ndarray:
    layer = step.layer
    if step.branches:
        return np.concatenate([field(branch, axis, places) for branch in step.branches])
    if isinstance(layer, _POINTWISE) or step.input.ndim != 4:
        return places
    size = step.input.shape[2 + axis]
    if isinstance(layer, _ADAPTIVE):
        count = step.output.shape[2 + axis]
        pixels = np.arange(size)[:, None]
        return np.flatnonzero(((places * size // count <= pixels) & (pixels * count < (places + 1) * size)).any(1))
    if isinstance(layer, _WINDOWS):
        kernel, stride, gap = (
            np.resize(getattr(layer, name, 1), 2)[axis] for name in ("kernel_size", "stride", "dilation")
        )
        if isinstance(layer.padding, str):
            border = (kernel - 1) * gap // 2 if layer.padding == "same" else 0
        else:
            border = np.resize(layer.padding, 2)[axis]
        taps = places[:, None] * stride - border + gap * np.arange(kernel)
        return _unpadded(taps.ravel(), size, getattr(layer, "padding_mode", "zeros"))
    for kind, mode in _BORDERS.items():
        if isinstance(layer, kind):
            before, after = np.reshape(layer.padding, (2, 2))[1 - axis]
            # Negative widths crop the image before the border is made.
            start, end = max(0, -before), size - max(0, -after)
            return start + _unpadded(places - before - start, end - start, mode)
    return np.arange(size)


def field(steps: Sequence[Step], axis: int, places: np.ndarray) -> np.ndarray:
    """The rows (`axis` 0) or columns (1) of the first input that these of the last output depend on, in order."""
    for step in reversed(steps):
        places = np.unique(_sources(step, axis, places))
    return places
