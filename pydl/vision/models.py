"""AlexNet and ResNet-18, with the `state_dict` keys of torchvision so that its weights load."""

from collections.abc import Callable
from enum import Enum
from functools import partial
from typing import Any, TypeVar

import pydl
from pydl import Tensor, nn
from pydl._files import StrPath
from pydl.vision.downloads import download

__all__ = ["AlexNet", "AlexNet_Weights", "BasicBlock", "ResNet", "ResNet18_Weights", "alexnet", "resnet18"]

# Of each channel, with white at 1. Networks trained on ImageNet expect their input to be normalised by these.
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

Network = TypeVar("Network", bound=nn.Module)


def alexnet_features(channels: int = 3) -> list[nn.Module]:
    """AlexNet's five convolutions: (N, channels, 224, 224) to (N, 256, 6, 6)."""
    layers: list[nn.Module] = []
    # width, kernel, stride, padding, and whether pooling follows
    for width, kernel, stride, padding, pooled in (
        (64, 11, 4, 2, True),
        (192, 5, 1, 2, True),
        (384, 3, 1, 1, False),
        (256, 3, 1, 1, False),
        (256, 3, 1, 1, True),
    ):
        layers += [nn.Conv2d(channels, width, kernel, stride, padding), nn.ReLU()]
        if pooled:
            layers.append(nn.MaxPool2d(3, 2))
        channels = width
    return layers


class AlexNet(nn.Module):
    """(N, 3, H, W), at least 63 pixels a side, to scores (N, num_classes)."""

    def __init__(self, num_classes: int = 1000, dropout: float = 0.5) -> None:
        super().__init__()
        self.features = nn.Sequential(*alexnet_features())
        self.avgpool = nn.AdaptiveAvgPool2d((6, 6))
        hidden: list[nn.Module] = []
        for inputs in (256 * 6 * 6, 4096):
            hidden += [nn.Dropout(dropout), nn.Linear(inputs, 4096), nn.ReLU()]
        self.classifier = nn.Sequential(*hidden, nn.Linear(4096, num_classes))

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


def _convolution(channels: int, width: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    layer = nn.Conv2d(channels, width, kernel, stride, kernel // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer


class BasicBlock(nn.Module):
    """Two 3x3 convolutions added to their input, which is projected where the shape changes."""

    def __init__(self, channels: int, width: int, stride: int = 1) -> None:
        super().__init__()
        self.conv1 = _convolution(channels, width, 3, stride)
        self.bn1 = nn.BatchNorm2d(width)
        self.relu = nn.ReLU()
        self.conv2 = _convolution(width, width, 3)
        self.bn2 = nn.BatchNorm2d(width)
        self.downsample = (
            None
            if (channels, stride) == (width, 1)
            else nn.Sequential(_convolution(channels, width, 1, stride), nn.BatchNorm2d(width))
        )

    def forward(self, x: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        return self.relu(residual + (x if self.downsample is None else self.downsample(x)))


class ResNet(nn.Module):
    """(N, 3, H, W) to scores (N, num_classes), through four stages with the given numbers of blocks."""

    def __init__(
        self, depths: tuple[int, int, int, int], num_classes: int = 1000, zero_init_residual: bool = False
    ) -> None:
        super().__init__()

        def stage(channels: int, width: int, depth: int) -> nn.Sequential:
            blocks = [BasicBlock(channels, width, stride=width // channels)]
            blocks += [BasicBlock(width, width) for _ in range(depth - 1)]
            if zero_init_residual:
                for block in blocks:
                    nn.init.zeros_(block.get_parameter("bn2.weight"))
            return nn.Sequential(*blocks)

        self.conv1 = _convolution(3, 64, 7, 2)
        self.bn1 = nn.BatchNorm2d(64)
        self.relu = nn.ReLU()
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        self.layer1 = stage(64, 64, depths[0])
        self.layer2 = stage(64, 128, depths[1])
        self.layer3 = stage(128, 256, depths[2])
        self.layer4 = stage(256, 512, depths[3])
        self.avgpool = nn.AdaptiveAvgPool2d((1, 1))
        self.fc = nn.Linear(512, num_classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(self.avgpool(x).flatten(1))


def named_layers(network: nn.Module, prefix: str = "") -> list[tuple[str, nn.Module]]:
    """The layers that a Sequential, nested or not, an `AlexNet` or a `ResNet` applies in turn, with their paths.

    Any other module counts as one layer.
    """
    forward = type(network).forward
    if forward not in (nn.Sequential.forward, AlexNet.forward, ResNet.forward):
        return [(prefix, network)]
    children = [(name, child) for name, child in network._modules.items() if child is not None]
    if forward is not nn.Sequential.forward:
        children.insert([name for name, _ in children].index("avgpool") + 1, ("flatten", nn.Flatten()))
    return [layer for name, child in children for layer in named_layers(child, f"{prefix}.{name}".lstrip("."))]


class _Weights(Enum):
    """A file that torchvision publishes: its address and its checksum."""

    def __init__(self, url: str, checksum: str) -> None:
        self.url, self.checksum = url, checksum

    def transforms(self) -> Any:
        """The preparation of a photo that these weights were tested with."""
        from pydl.vision.transforms import v2

        steps: list[Any] = [v2.Resize(256), v2.CenterCrop(224), v2.ToImage(), v2.ToDtype(pydl.float32, scale=True)]
        return v2.Compose([*steps, v2.Normalize(IMAGENET_MEAN, IMAGENET_STD)])


class AlexNet_Weights(_Weights):
    """torchvision's weights from ImageNet."""

    IMAGENET1K_V1 = DEFAULT = (
        "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth",
        "sha256:7be5be791159472b1fbf3c69796f7cb30dca7ad8466c2df70058c37116cdee02",
    )


class ResNet18_Weights(_Weights):
    """torchvision's weights from ImageNet."""

    IMAGENET1K_V1 = DEFAULT = (
        "https://download.pytorch.org/models/resnet18-f37072fd.pth",
        "sha256:f37072fd47e89c5e827621c5baffa7500819f7896bbacec160b1a16c560e07ec",
    )


def _network(
    build: Callable[..., Network], published: type[_Weights], weights: Any, pretrained: bool, options: dict[str, Any]
) -> Network:
    if pretrained and weights is None:
        weights = "DEFAULT"
    if weights is None:
        return build(**options)
    weights = published.__members__.get(weights, weights)
    if isinstance(weights, _Weights):
        if not isinstance(weights, published):
            raise ValueError(f"{weights} are the weights of another network; pass {published.__name__}.DEFAULT")
        weights = download(weights.url, weights.checksum)
    state = pydl.load(weights, map_location="cpu")
    head = "fc.bias" if published is ResNet18_Weights else "classifier.6.bias"
    if not isinstance(state, dict) or not isinstance(state.get(head), Tensor):
        name = published.__name__.removesuffix("_Weights")
        raise ValueError(f"{weights} is no state_dict of {name}: it has no tensor {head!r}")
    network = build(**{"num_classes": state[head].numel(), **options})
    network.load_state_dict(state)
    return network


def alexnet(
    pretrained: bool = False, progress: bool = True, *, weights: StrPath | AlexNet_Weights | None = None, **options: Any
) -> AlexNet:
    """`AlexNet(**options)`. `weights` is a file of its state, or "DEFAULT" to download torchvision's."""
    return _network(AlexNet, AlexNet_Weights, weights, pretrained, options)


def resnet18(
    pretrained: bool = False,
    progress: bool = True,
    *,
    weights: StrPath | ResNet18_Weights | None = None,
    **options: Any,
) -> ResNet:
    """The `ResNet` of 18 layers. `weights` is a file of its state, or "DEFAULT" to download torchvision's."""
    return _network(partial(ResNet, (2, 2, 2, 2)), ResNet18_Weights, weights, pretrained, options)
