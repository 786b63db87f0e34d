"""AlexNet and ResNet-18, with the `state_dict` keys of torchvision so that its weights load."""

from typing import Any

import pydl
from pydl import Tensor, nn
from pydl._files import StrPath

__all__ = ["AlexNet", "BasicBlock", "ResNet", "alexnet", "resnet18"]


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


def _load(network: nn.Module, weights: StrPath | None, pretrained: bool) -> None:
    if pretrained or weights in ("DEFAULT", "IMAGENET1K_V1"):
        raise ValueError("pydl downloads no pretrained weights; pass weights= the path of a safetensors file")
    if weights is not None:
        network.load_state_dict(pydl.load(weights))


def alexnet(
    *, weights: StrPath | None = None, pretrained: bool = False, progress: bool = True, **options: Any
) -> AlexNet:
    """`AlexNet(**options)`, with the state in the safetensors file `weights` if one is given."""
    network = AlexNet(**options)
    _load(network, weights, pretrained)
    return network


def resnet18(
    *, weights: StrPath | None = None, pretrained: bool = False, progress: bool = True, **options: Any
) -> ResNet:
    """The `ResNet` of 18 layers, with the state in the safetensors file `weights` if one is given."""
    network = ResNet((2, 2, 2, 2), **options)
    _load(network, weights, pretrained)
    return network
