"""The table of workloads. Each is written once, against a `lib` that is pydl, torch or, for products, numpy."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from itertools import cycle, pairwise
from typing import Any

import numpy as np

_FLOAT = 4  # bytes
# Larger inputs repeat their values, and larger results are sampled: handling them would take longer than the timing.
_MOST_VALUES = 4_194_319  # a prime, so that no two rows are alike
_WINOGRAD_SAVING = 4  # F(4x4, 3x3) multiplies 36 times where the direct method does 144.


@dataclass(frozen=True)
class Setting:
    """The conditions of one measurement, which are the same for every library."""

    device: str = "cpu"
    scale: int = 1  # of the batch
    tf32: bool = False
    graph: bool = False  # replayed as a CUDA graph

    def __str__(self) -> str:
        options = {f"{self.scale}x batch": self.scale != 1, "TF32": self.tf32, "CUDA graph": self.graph}
        return ", ".join([self.device, *(name for name, chosen in options.items() if chosen)])


@dataclass
class Cost:
    """The work of one call: operations by the textbook method and by the cheapest one, and the bytes it must touch."""

    flops: float = 0
    least_flops: float = 0
    bytes: float = 0
    samples: int = 1


@dataclass
class Job:
    """A workload that is ready to run. `results` runs it and gives what is compared between libraries."""

    run: Callable[[], Any]
    results: Callable[[], list[np.ndarray]]
    cost: Callable[[], Cost]


class Bench:
    """Makes a workload's inputs and weights, from the same random numbers in every library."""

    def __init__(self, lib: Any, setting: Setting, tuned: bool) -> None:
        self.lib, self.setting, self.tuned = lib, setting, tuned
        self.scale = setting.scale
        self._random = np.random.default_rng(0)

    def normal(self, *shape: int) -> Any:
        count = math.prod(shape)
        values = self._random.standard_normal(min(count, _MOST_VALUES), np.float32)
        if self.lib is np:
            return np.resize(values, shape)
        tensor = self.lib.tensor(values, device=self.setting.device)
        tensor = tensor.repeat(math.ceil(count / len(values)))[:count].view(shape).clone()
        return tensor.contiguous(memory_format=self.lib.channels_last) if self.tuned and len(shape) == 4 else tensor

    def labels(self, count: int, classes: int) -> Any:
        return self.lib.tensor(self._random.integers(classes, size=count), device=self.setting.device)

    def network(self, layers: list[Any]) -> Any:
        network = self.lib.nn.Sequential(*layers).to(self.setting.device)
        with self.lib.no_grad():
            for name, parameter in network.named_parameters():
                if parameter.ndim > 1:
                    parameter.copy_(self.normal(*parameter.shape) / math.sqrt(math.prod(parameter.shape[1:])))
                elif "bias" in name:
                    parameter.copy_(self.normal(*parameter.shape) / 10)
        return network.to(memory_format=self.lib.channels_last) if self.tuned else network

    def adam(self, parameters: list[Any]) -> Any:
        return self.lib.optim.Adam(parameters, fused=self.tuned or None, capturable=self.setting.graph)

    def array(self, tensor: Any) -> np.ndarray:
        """What is compared of a result: all of it, or an even sample of a very large one."""
        size = math.prod(tensor.shape)
        if size > _MOST_VALUES:
            tensor = tensor.reshape(-1)[:: size // _MOST_VALUES * 2 + 1]
        return tensor if self.lib is np else tensor.detach().cpu().numpy().copy()

    def differentiate(self, forward: Callable[[], Any], leaves: list[Any], grad: Any, cost: Callable[[], Cost]) -> Job:
        """Forward plus backward, into fresh gradients."""

        def run() -> Any:
            for leaf in leaves:
                leaf.grad = None
            output = forward()
            output.backward(grad)
            return output

        return Job(run, lambda: [self.array(tensor) for tensor in (run(), *(leaf.grad for leaf in leaves))], cost)

    def train(
        self, loss_of: Callable[..., Any], parameters: list[Any], data: list[Any], cost: Callable[[], Cost]
    ) -> Job:
        """A step of Adam on each batch of `data` in turn."""
        optimizer, batches = self.adam(parameters), cycle(data)

        def step(batch: Any) -> Any:
            optimizer.zero_grad()
            loss = loss_of(*batch)
            loss.backward()
            optimizer.step()
            return loss

        def results() -> list[np.ndarray]:
            first = next(batches)
            loss = self.array(step(first))
            grads = np.concatenate([self.array(parameter.grad).ravel() for parameter in parameters])
            return [loss, grads, loss - self.array(step(first))]

        return Job(lambda: step(next(batches)), results, cost)


def _network_cost(network: Any, x: Any, passes_over_weights: int) -> Cost:
    """Counts the products of forward and backward, and each stored activation and its gradient once."""
    cost = Cost(bytes=_FLOAT * x.numel() * (1 + x.requires_grad), samples=len(x))
    for layer in network:
        products = 2 + x.requires_grad
        x = layer(x)
        weight = getattr(layer, "weight", None)
        has_product = weight is not None and weight.ndim > 1
        if weight is not None and has_product:
            flops = products * 2 * x.numel() * math.prod(weight.shape[1:])
            winograd = tuple(weight.shape[2:]) == (3, 3) and tuple(layer.stride) == (1, 1)
            cost.flops += flops
            cost.least_flops += flops / (_WINOGRAD_SAVING if winograd else 1)
        if has_product or len(network) == 1:  # Between products, the other layers could be fused away.
            cost.bytes += 2 * _FLOAT * x.numel()
    cost.bytes += passes_over_weights * _FLOAT * sum(parameter.numel() for parameter in network.parameters())
    return cost


def _layer(bench: Bench, layer: Any, batch: int, *shape: int, input_grad: bool = True) -> Job:
    network = bench.network([layer])
    x = bench.normal(batch * bench.scale, *shape).requires_grad_(input_grad)
    grad = bench.normal(*layer(x).shape)
    leaves = [*layer.parameters(), *([x] if input_grad else [])]
    return bench.differentiate(partial(layer, x), leaves, grad, lambda: _network_cost(network, x, 2))


def _training_step(bench: Bench, layers: list[Any], batch: int, *shape: int) -> Job:
    network = bench.network(layers)
    criterion = bench.lib.nn.CrossEntropyLoss()
    batch *= bench.scale
    # One batch would soon be learnt by heart, and vanishing gradients are slow on some processors.
    batches = [(bench.normal(batch, *shape), bench.labels(batch, 10)) for _ in range(8)]
    # The weights, their gradients and Adam's two averages are each read and written.
    cost = partial(_network_cost, network, batches[0][0], 8)
    return bench.train(lambda x, labels: criterion(network(x), labels), list(network.parameters()), batches, cost)


def gemm(bench: Bench, m: int, n: int, k: int) -> Job:
    m *= bench.scale
    a, b = bench.normal(m, k), bench.normal(k, n)
    cost = Cost(2 * m * n * k, 2 * m * n * k, _FLOAT * (m * k + k * n + m * n))
    return Job(lambda: a @ b, lambda: [bench.array(a @ b)], lambda: cost)


def linear(bench: Bench, rows: int, inputs: int, outputs: int) -> Job:
    return _layer(bench, bench.lib.nn.Linear(inputs, outputs), rows, inputs)


def conv(bench: Bench, batch: int, inputs: int, outputs: int, side: int, kernel: int, stride: int) -> Job:
    layer = bench.lib.nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2)
    return _layer(bench, layer, batch, inputs, side, side, input_grad=inputs != 3)


def max_pool(bench: Bench, batch: int, channels: int, side: int, kernel: int, stride: int) -> Job:
    return _layer(bench, bench.lib.nn.MaxPool2d(kernel, stride), batch, channels, side, side)


def attention(bench: Bench, batch: int, heads: int, length: int, depth: int, causal: bool = False) -> Job:
    shape = (batch * bench.scale, heads, length, depth)
    leaves = [bench.normal(*shape).requires_grad_() for _ in range(3)]
    forward = partial(bench.lib.nn.functional.scaled_dot_product_attention, *leaves, is_causal=causal)
    # Two products forward and four backward. Making the scores again, in order not to store them, is not counted.
    flops = 6 * 2 * math.prod(shape) * ((length + 1) / 2 if causal else length)
    cost = Cost(flops, flops, 8 * _FLOAT * math.prod(shape))
    return bench.differentiate(forward, leaves, bench.normal(*shape), lambda: cost)


def causal_attention(bench: Bench, batch: int, heads: int, length: int, depth: int) -> Job:
    return attention(bench, batch, heads, length, depth, causal=True)


def additive_attention(bench: Bench, batch: int, queries: int, keys: int, width: int) -> Job:
    def composed(query: Any, key: Any, value: Any, score: Any) -> tuple[Any, Any]:
        weights = ((query[:, :, None] + key[:, None]).tanh() @ score).softmax(-1)
        return weights @ value, weights

    batch *= bench.scale
    leaves = [bench.normal(batch, rows, width).requires_grad_() for rows in (queries, keys, keys)]
    leaves.append((bench.normal(width) / math.sqrt(width)).requires_grad_())
    attend = getattr(bench.lib.nn.functional, "additive_attention", composed)
    flops = 6 * 2 * batch * queries * keys * width  # of the products alone, without the tanh
    cost = Cost(flops, flops, 4 * _FLOAT * batch * (queries + keys) * width)
    return bench.differentiate(lambda: attend(*leaves)[0], leaves, bench.normal(batch, queries, width), lambda: cost)


def softmax(bench: Bench, rows: int, classes: int) -> Job:
    x = bench.normal(rows * bench.scale, classes)
    run = partial(bench.lib.softmax, x, 1)
    return Job(run, lambda: [bench.array(run())], lambda: Cost(bytes=2 * _FLOAT * x.numel()))


def cross_entropy(bench: Bench, rows: int, classes: int) -> Job:
    x = bench.normal(rows * bench.scale, classes).requires_grad_()
    forward = partial(bench.lib.nn.functional.cross_entropy, x, bench.labels(len(x), classes))
    return bench.differentiate(forward, [x], None, lambda: Cost(bytes=2 * _FLOAT * x.numel()))


def linear_cross_entropy(bench: Bench, rows: int, inputs: int, classes: int) -> Job:
    weight, bias = bench.network([bench.lib.nn.Linear(inputs, classes)]).parameters()
    x = bench.normal(rows * bench.scale, inputs).requires_grad_()
    labels = bench.labels(len(x), classes)
    forward = partial(bench.lib.nn.functional.linear_cross_entropy, x, weight, labels, linear_bias=bias)
    flops = 3 * 2 * x.numel() * classes
    cost = Cost(flops, flops, 2 * _FLOAT * (x.numel() + weight.numel()), len(x))
    return bench.differentiate(forward, [x, weight, bias], None, lambda: cost)


def negative_sampling(bench: Bench, rows: int, negatives: int, dim: int, words: int) -> Job:
    """A skip-gram step with sparse gradients and SGD, on noise that is already drawn."""
    functional, rows = bench.lib.nn.functional, rows * bench.scale
    inputs, outputs = tables = [(bench.normal(words, dim) / dim**0.25).requires_grad_() for _ in range(2)]
    optimizer = bench.lib.optim.SGD(tables, lr=0.1)
    batches = cycle([bench.labels(rows * (negatives + 2), words).view(-1, rows) for _ in range(8)])
    signs = bench.lib.tensor([1.0] + [-1.0] * negatives, device=bench.setting.device)

    def step() -> Any:
        ids = next(batches)
        optimizer.zero_grad()
        x = functional.embedding(ids[0], inputs, sparse=True)
        if hasattr(functional, "negative_sampling_loss"):
            loss = functional.negative_sampling_loss(x, outputs, ids[1], ids[2:].T, reduction="sum", sparse=True)
        else:
            scores = (functional.embedding(ids[1:].T, outputs, sparse=True) @ x.unsqueeze(2)).squeeze(2)
            counted = (ids[1].unsqueeze(1) != ids[1:].T) | (signs > 0)
            loss = -(functional.logsigmoid(scores * signs) * counted).sum()
        loss.backward()
        optimizer.step()
        return loss

    def results() -> list[np.ndarray]:
        before = [bench.array(table) for table in tables]
        return [bench.array(step()), *(bench.array(table) - old for table, old in zip(tables, before, strict=True))]

    return Job(step, results, lambda: Cost(bytes=2 * _FLOAT * rows * (negatives + 2) * dim, samples=rows))


def crf(bench: Bench, batch: int, steps: int, tags: int) -> Job:
    """The log-likelihood of sequences of half to full length. PyTorch's is that of the package pytorch-crf."""
    batch *= bench.scale
    layer = getattr(bench.lib.nn, "CRF", None) or import_module("torchcrf").CRF
    model = layer(tags).to(bench.setting.device)
    for parameter in model.parameters():
        parameter.data = bench.normal(*parameter.shape)
    x = bench.normal(steps, batch, tags).requires_grad_()
    gold = bench.labels(steps * batch, tags).view(steps, batch)
    mask = bench.lib.arange(steps, device=bench.setting.device).unsqueeze(1) < steps - bench.labels(batch, steps // 2)
    cost = Cost(bytes=2 * _FLOAT * x.numel(), samples=batch)
    return bench.differentiate(partial(model, x, gold, mask), [x, *model.parameters()], None, lambda: cost)


def adam(bench: Bench, tensors: int, size: int) -> Job:
    parameters = [bench.normal(size).requires_grad_() for _ in range(tensors)]
    for parameter in parameters:
        parameter.grad = bench.normal(size)
    optimizer = bench.adam(parameters)

    def results() -> list[np.ndarray]:
        before = bench.array(parameters[-1])
        optimizer.step()
        return [bench.array(parameters[-1]) - before]

    return Job(optimizer.step, results, lambda: Cost(bytes=7 * _FLOAT * tensors * size))


def elementwise(bench: Bench) -> Job:
    x, weight, bias = leaves = [bench.normal(8 * bench.scale, 8).requires_grad_() for _ in range(3)]

    def forward() -> Any:
        y = x
        for _ in range(10):
            y = (y * weight + bias).tanh()
        return y

    cost = Cost(bytes=8 * _FLOAT * x.numel(), samples=len(x))
    return bench.differentiate(forward, leaves, bench.normal(*x.shape), lambda: cost)


def mlp(bench: Bench) -> Job:
    nn = bench.lib.nn
    layers = [layer for sizes in pairwise((784, 200, 100, 60, 30, 10)) for layer in (nn.Linear(*sizes), nn.ReLU())]
    return _training_step(bench, layers[:-1], 100, 784)


def lenet(bench: Bench) -> Job:
    nn = bench.lib.nn
    layers = [nn.Conv2d(1, 6, 5, padding=2), nn.Tanh(), nn.AvgPool2d(2), nn.Conv2d(6, 16, 5), nn.Tanh()]
    layers += [nn.AvgPool2d(2), nn.Flatten(), nn.Linear(400, 120), nn.Tanh(), nn.Linear(120, 84), nn.Tanh()]
    return _training_step(bench, [*layers, nn.Linear(84, 10)], 64, 1, 28, 28)


def six_layers(bench: Bench) -> Job:
    nn = bench.lib.nn
    layers = []
    for inputs, width in pairwise((3, 64, 128, 256)):
        for channels in (inputs, width):
            layers += [nn.Conv2d(channels, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU()]
        layers.append(nn.MaxPool2d(2))
    return _training_step(bench, [*layers, nn.Flatten(), nn.Linear(256 * 4 * 4, 10)], 32, 3, 32, 32)


@dataclass(frozen=True)
class Workload:
    family: str
    build: Callable[..., Job]
    sizes: tuple[int, ...] = ()
    tunable: bool = False  # by channels-last or fused Adam
    gpu_only: bool = False
    # Of the relative error, in the 2-norm. In a network, rounding flips a few ReLUs, which moves the gradient more.
    tolerance: float = 1e-4

    @property
    def name(self) -> str:
        return f"{self.build.__name__} {'x'.join(map(str, self.sizes))}".strip()

    def applies(self, setting: Setting) -> bool:
        if self.gpu_only and (setting.device == "cpu" or setting.scale != 1):
            return False
        if setting.tf32:
            return self.family in ("gemm", "conv", "recurrent", "step")
        return self.family == "step" or not setting.graph


UNITS = {
    "gemm": "GFLOP/s",
    "conv": "GFLOP/s",
    "recurrent": "GFLOP/s",
    "pool": "GB/s",
    "attention": "GFLOP/s",
    "softmax": "GB/s",
    "sampling": "samples/s",
    "crf": "samples/s",
    "optimizer": "GB/s",
    "step": "samples/s",
}

WORKLOADS = [
    # m, n, k
    Workload("gemm", gemm, (64, 64, 64)),
    Workload("gemm", gemm, (256, 256, 256)),
    Workload("gemm", gemm, (2048, 2048, 2048)),
    Workload("gemm", gemm, (4096, 4096, 4096), gpu_only=True),
    Workload("gemm", gemm, (20, 2600, 650)),
    Workload("gemm", gemm, (1, 4096, 1024)),
    # rows, inputs, outputs
    Workload("gemm", linear, (100, 784, 200)),
    # batch, inputs, outputs, side, kernel, stride
    Workload("conv", conv, (32, 64, 64, 32, 3, 1), tunable=True),
    Workload("conv", conv, (32, 256, 256, 8, 3, 1), tunable=True),
    Workload("conv", conv, (64, 6, 16, 14, 5, 1), tunable=True),
    Workload("conv", conv, (16, 3, 64, 224, 11, 4), tunable=True),
    Workload("conv", conv, (32, 256, 64, 14, 1, 1), tunable=True),
    # batch, channels, side, kernel, stride
    Workload("pool", max_pool, (64, 64, 32, 2, 2), tunable=True),
    Workload("pool", max_pool, (16, 96, 55, 3, 2), tunable=True),
    # batch, heads, length, depth
    Workload("attention", attention, (32, 8, 64, 32)),
    Workload("attention", causal_attention, (2, 8, 1024, 64)),
    # batch, queries, keys, width
    Workload("attention", additive_attention, (64, 20, 20, 256)),
    # rows, classes
    Workload("softmax", softmax, (4096, 10)),
    Workload("softmax", softmax, (700, 10000)),
    Workload("softmax", cross_entropy, (700, 10000)),
    # rows, inputs, classes
    Workload("sampling", linear_cross_entropy, (700, 650, 10000)),
    Workload("sampling", linear_cross_entropy, (2048, 128, 30000)),
    # rows, negatives, dim, words
    Workload("sampling", negative_sampling, (4096, 5, 128, 100_000)),
    # batch, steps, tags
    Workload("crf", crf, (32, 40, 9)),
    Workload("crf", crf, (64, 50, 45)),
    # tensors, elements of each
    Workload("optimizer", adam, (16, 4_000_000), tunable=True, gpu_only=True, tolerance=1e-3),
    Workload("step", elementwise),
    Workload("step", mlp, tunable=True, tolerance=1e-2),
    Workload("step", lenet, tunable=True, tolerance=1e-2),
    Workload("step", six_layers, tunable=True, tolerance=1e-2),
]
