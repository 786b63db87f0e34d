"""ResNet-18 on a batch of images, as each library's process runs it."""

from typing import Any

from benchmarks.workloads import Bench, Cost, Job


def torch_resnet18(classes: int = 1000) -> Any:
    """The network in plain PyTorch, with torchvision's keys and in-place operations."""
    from torch import nn

    class Block(nn.Module):
        def __init__(self, channels: int, width: int) -> None:
            super().__init__()
            stride = width // channels
            self.conv1, self.bn1 = nn.Conv2d(channels, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)
            self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
            projection = [nn.Conv2d(channels, width, 1, 2, bias=False), nn.BatchNorm2d(width)] if stride == 2 else []
            self.downsample = nn.Sequential(*projection)

        def forward(self, x: Any) -> Any:
            return self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())).add_(self.downsample(x)).relu_()

    layers = {
        "conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        "bn1": nn.BatchNorm2d(64),
        "relu": nn.ReLU(inplace=True),
        "maxpool": nn.MaxPool2d(3, 2, 1),
    }
    for stage, (channels, width) in enumerate(((64, 64), (64, 128), (128, 256), (256, 512)), 1):
        layers[f"layer{stage}"] = nn.Sequential(Block(channels, width), Block(width, width))
    layers |= {"avgpool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten(), "fc": nn.Linear(512, classes)}
    network = nn.Sequential()
    for name, layer in layers.items():
        network.add_module(name, layer)
    return network


def inference(weights: str, bench: Bench, batch: int, side: int) -> Job:
    if bench.lib.__name__ == "torch":
        from safetensors.torch import load_file

        network = torch_resnet18()
        network.load_state_dict(load_file(weights))
    else:
        from pydl.vision.models import resnet18

        network = resnet18()
        network.load_state_dict(bench.lib.load(weights))
    network = network.eval().to(bench.setting.device)
    if bench.tuned:
        network = network.to(memory_format=bench.lib.channels_last)
    images = bench.normal(batch, 3, side, side)

    def run() -> Any:
        with bench.lib.inference_mode():
            return network(images)

    return Job(run, lambda: [bench.array(run())], Cost)
