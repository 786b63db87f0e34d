"""A convolutional encoder, joined to the translator's decoder."""

import pydl
from pydl import Tensor, nn
from pydl.models.translation.decoder import Decoder, Memory
from pydl.nn.modules.module import new_parameter
from pydl.vision.models import named_layers


def feature_layers(network: nn.Module) -> nn.Module:
    """A classifier without its dense layers and the pooling before them, if its layers can be listed."""
    layers = [layer for _, layer in named_layers(network)]
    dense = [index for index, layer in enumerate(layers) if isinstance(layer, nn.Flatten | nn.Linear)]
    layers = layers[: min(dense, default=None)]
    while layers and isinstance(layers[-1], nn.AdaptiveAvgPool2d | nn.AdaptiveMaxPool2d | nn.Dropout):
        layers.pop()
    if not layers:
        raise ValueError("the encoder has no layers before its dense ones, and so no feature map")
    return nn.Sequential(*layers)


def feature_map(encoder: nn.Module, images: Tensor) -> Tensor:
    """(N, h, w, C). One vector for an image is a map of one place."""
    features = encoder(images)
    if not isinstance(features, Tensor) or features.ndim not in (2, 4) or len(features) != len(images):
        got = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
        raise ValueError(f"the encoder must give (N, C, h, w) or (N, C) for {tuple(images.shape)}, but gave {got}")
    return features[:, None, None] if features.ndim == 2 else features.permute(0, 2, 3, 1)


class CaptionNetwork(nn.Module):
    """`network(images)` is the decoder's `Memory` of normalised images (N, C, H, W).

    grid: the (h, w, C) of the encoder's feature map.
    """

    def __init__(
        self,
        encoder: nn.Module,
        grid: tuple[int, ...],
        words: int,
        *,
        hidden: int,
        layers: int,
        cell: str,
        attention: str,
    ) -> None:
        super().__init__()
        rows, columns, channels = self.grid = grid
        self.encoder = encoder
        self.projection = nn.Sequential(nn.LayerNorm(channels), nn.Linear(channels, hidden))
        # Convolutions tell what is at a place, but not where that is.
        self.places = new_parameter((rows * columns, hidden), None, None)
        self.places.detach().normal_().mul_(0.1)
        self.decoder = Decoder(words, hidden, hidden, layers=layers, cell=cell, attention=attention)

    @property
    def device(self) -> pydl.device:
        """Where the weights are, also after the user has moved them."""
        return self.places.device

    def inherit(self, earlier: "CaptionNetwork") -> None:
        """Take the weights of a network with fewer words. The new words start as the rarest."""
        weights = self.state_dict()
        weights["decoder.bias"].fill_(float(earlier.decoder.bias.detach().min()))
        for name, tensor in earlier.state_dict().items():
            weights[name][tuple(map(slice, tensor.shape))] = tensor

    def memory(self, features: Tensor) -> Memory:
        """From a `feature_map`."""
        return Memory(self.projection(features.flatten(1, 2)) + self.places)

    def forward(self, images: Tensor) -> Memory:
        return self.memory(feature_map(self.encoder, images))
