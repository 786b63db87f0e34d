"""Starting from a ready-made network, perhaps a trained one: a copy of it, a new head, and the input it expects."""

import copy
import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np

import pydl
from pydl import nn, optim
from pydl.models.checks import check_choice
from pydl.models.image.inputs import LONGEST_ZOOMED_SIDE, Images, PixelFormat
from pydl.models.image.task import ImageTask
from pydl.nn import functional as F
from pydl.vision import models

STOCK: dict[str, Any] = {"resnet18": models.resnet18, "alexnet": models.alexnet}

_IMAGENET_SIDE = 224
_FEWEST_BATCHES = 32
_HEAD_IMAGES, _HEAD_STEPS, _HEAD_RATE = 1024, 30, 2


class Origin(NamedTuple):
    """What a model file says about a ready-made network."""

    name: str | None = None  # the key in STOCK, if that gives the same layers
    pretrained: bool = False
    frozen: Sequence[str] = ()

    @classmethod
    def of(cls, network: nn.Module, pretrained: bool) -> Self:
        return cls(_stock_name(network), pretrained, frozen_names(network))


def _stock_name(network: nn.Module) -> str | None:
    name = {models.ResNet: "resnet18", models.AlexNet: "alexnet"}.get(type(network))
    head = _head(network)
    if name is None or head is None:
        return None
    return name if repr(STOCK[name](num_classes=head[1].out_features)) == repr(network) else None


def check_source(option: str, source: Any, weights: Any, names: Collection[str]) -> None:
    """Passes a module, one of `names` or a stock network, and `weights` only with the last."""
    if not isinstance(source, nn.Module):
        check_choice(option, source, dict.fromkeys([*names, *STOCK]))
    if weights is not None:
        if not isinstance(weights, str | os.PathLike | models.AlexNet_Weights | models.ResNet18_Weights):
            raise TypeError(f"weights must be the path of a file or 'DEFAULT', got {type(weights).__name__}")
        if source not in list(STOCK):
            remedy = "; load them into your module yourself" if isinstance(source, nn.Module) else ""
            raise ValueError(f"weights need {option} {' or '.join(map(repr, STOCK))}{remedy}")


def source_network(source: str | nn.Module, weights: Any) -> nn.Module:
    """A stock network with its weights, or a copy of the user's module, which training must not change."""
    return copy.deepcopy(source) if isinstance(source, nn.Module) else STOCK[source](weights=weights)


def saved_network(option: str, source: str | nn.Module, name: str | None) -> nn.Module:
    """The layers for the weights of a model file, which holds the `name` of a stock network or none."""
    if name is None and not isinstance(source, nn.Module):
        raise ValueError(f"it was trained with a module of your own, and files hold no code; pass {option}=that_module")
    return source_network(name or source, None)


def saved_options(options: dict[str, Any], option: str, origin: Origin) -> dict[str, Any]:
    """The options without the module and the path of its weights, which the saved weights replace."""
    kept = {name: value for name, value in options.items() if name != "weights" and not isinstance(value, nn.Module)}
    return {option: origin.name} | kept if origin.name else kept


def frozen_names(network: nn.Module) -> list[str]:
    """Of the parameters that do not train."""
    return [name for name, parameter in network.named_parameters() if not parameter.requires_grad]


def freeze(network: nn.Module, names: Sequence[str]) -> None:
    """Keep the parameters of these names from training."""
    for name in names:
        network.get_parameter(name).requires_grad_(False)


def is_imagenet_network(network: nn.Module) -> bool:
    """Whether the network is, or has parts of, one of `pydl.vision.models`."""
    return any(isinstance(part, models.AlexNet | models.BasicBlock) for part in network.modules())


def is_pretrained(network: nn.Module) -> bool:
    """Whether batch norm has seen much data. AlexNet has none, and has learnt if its filters have left their range."""
    for part in network.modules():
        if isinstance(part, nn.BatchNorm2d) and part.running_mean is not None and part.num_batches_tracked is not None:
            # Published weights may lack the count, and a call to try a new network out is no training.
            tried_out = 0 < int(part.num_batches_tracked) < _FEWEST_BATCHES
            if bool(part.running_mean.any()) and not tried_out:
                return True
        if isinstance(part, models.AlexNet):
            filters = next(iter(part.parameters())).detach()
            if float(filters.abs().max()) > 1.01 * filters[0].numel() ** -0.5:
                return True
    return False


def _head(network: nn.Module) -> tuple[str, nn.Linear] | None:
    dense = [(name, layer) for name, layer in network.named_modules() if name and isinstance(layer, nn.Linear)]
    return dense[-1] if dense else None


def replace_head(network: nn.Module, classes: int) -> None:
    """Replace the last dense layer, unless it has an output for each class already."""
    if (head := _head(network)) is None or head[1].out_features == classes:
        return
    network.set_submodule(head[0], nn.Linear(head[1].in_features, classes))


def train_head(task: ImageTask, rng: np.random.Generator) -> None:
    """Fit the last dense layer alone, on standardised features of a sample of the images.

    Under the small rate of the other layers it would take hundreds of steps, and its errors would disturb them.
    """
    classes, head = len(task.scorer.classes.labels), (_head(task.network) or (None, None))[1]
    if head is None or head.out_features != classes or head.bias is None or not head.weight.requires_grad:
        return
    inputs, labels = [], []
    with head.register_forward_pre_hook(lambda layer, given: inputs.append(given[0])), pydl.no_grad():
        for batch in islice(task.batches(rng), -(-max(_HEAD_IMAGES, 4 * classes) // task.batch_size)):
            task.loss(*batch.tensors)
            labels.append(batch.tensors[1])
    features, targets = pydl.cat(inputs), pydl.cat(labels)
    if features.shape[:-1] != targets.shape:
        return
    mean, std = features.mean(0), features.std(0, correction=0)
    std = std + std.mean() + 1e-12  # A feature that hardly varies here may do so elsewhere.
    with pydl.no_grad():
        scores, standard = head(features), (features - mean) / std
    weight, bias = (pydl.zeros_like(parameter).requires_grad_() for parameter in (head.weight, head.bias))
    optimizer = optim.Adam([weight, bias], lr=_HEAD_RATE / head.in_features)
    with pydl.enable_grad():
        for _ in range(_HEAD_STEPS):
            optimizer.zero_grad()
            F.cross_entropy(
                scores + F.linear(standard, weight, bias), targets, label_smoothing=task.smoothing
            ).backward()
            optimizer.step()
    with pydl.no_grad():
        head.weight.add_(weight / std)
        head.bias.add_(bias - weight @ (mean / std))


def learn_format(
    network: nn.Module, pretrained: bool, images: Images, size: tuple[int, int] | None, least_side: int
) -> tuple[PixelFormat, np.ndarray]:
    """`PixelFormat.learn`, for the input that a ready-made network expects.

    One from ImageNet gets small images enlarged to `least_side`, unless they are to have a `size`.
    """
    first = next((layer for layer in network.modules() if isinstance(layer, nn.Conv2d)), None)
    colour = first is not None and first.in_channels == 3
    imagenet = is_imagenet_network(network)
    learnt, pixels = PixelFormat.learn(images, size, *([_IMAGENET_SIDE] if imagenet else []))
    channels, *sides = learnt.shape
    if colour and channels not in (1, 3):
        raise ValueError(f"the network takes grey or RGB images, but these have {channels} channels")
    if colour and imagenet and pretrained and learnt.white:
        mean, std = (
            np.multiply(values, learnt.white).tolist() for values in (models.IMAGENET_MEAN, models.IMAGENET_STD)
        )
        learnt = replace(learnt, mean=mean, std=std)
    elif colour and channels == 1:
        learnt = replace(learnt, mean=learnt.mean * 3, std=learnt.std * 3)
    # A dense layer straight on the feature map fixes the image's size.
    kinds = {type(layer) for layer in network.modules()}
    if imagenet and size is None and (nn.AdaptiveAvgPool2d in kinds or nn.Linear not in kinds):
        learnt = replace(learnt, zoom=max(1, min(-(-least_side // min(sides)), LONGEST_ZOOMED_SIDE // max(sides))))
    return learnt, pixels
