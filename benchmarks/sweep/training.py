"""What surrounds a network: optimisers, loading data, saving, and inference on one sample."""

import io
from functools import partial
from typing import Any

from benchmarks.sweep.draw import Draw, family


def _parameters(d: Draw) -> list[Any]:
    """Matrices and their biases, with gradients."""
    layers = d.spread(1, 12)
    d.count = d.rest(layers)
    shapes = [shape[:rank] for shape in [d.shape(2) for _ in range(layers)] for rank in (2, 1)]
    parameters = [d.lib.tensor(d.widened(d.values(shape)), requires_grad=True) for shape in shapes]
    for parameter in parameters:
        parameter.grad = d.lib.tensor(d.widened(d.values(parameter.shape)))
    d.notes.append(f"{layers} layers of {d.count}")
    return parameters


def step(d: Draw, name: str, **options: Any) -> Any:
    parameters = _parameters(d)
    optimizer = d.find(f"optim.{name}")(parameters, lr=0.05, **options)
    return lambda: (optimizer.step(), parameters[0])


def _lbfgs(d: Draw) -> Any:
    scale = d.dense(d.rest(10), grad=False).abs() + 1
    x = d.lib.zeros_like(scale, requires_grad=True)

    def loss() -> Any:
        x.grad = None
        value = (scale * (x - 1) ** 2).sum()
        value.backward()
        return value

    def run() -> Any:
        x.data.zero_()
        d.lib.optim.LBFGS([x], max_iter=4).step(loss)
        return x

    return run


def _clip(d: Draw, name: str) -> Any:
    parameters, clip = _parameters(d), d.find(f"nn.utils.{name}")
    return lambda: (clip(parameters, 1.0), parameters[0].grad)


def _epoch(d: Draw, kind: str) -> Any:
    data, width = d.lib.utils.data, d.spread(4, 3072)
    rows = min(2000, d.rest(width) + 8)
    x, y = d.dense(rows, width, grad=False), d.integers(10, rows)
    if kind == "tensors":
        dataset = data.TensorDataset(x, y)
    else:
        dataset = list(zip(x.numpy() if kind == "arrays" else x, y.tolist(), strict=True))
    loader = data.DataLoader(dataset, batch_size=d.pick(16, 64, 100), shuffle=True)
    return lambda: list(loader)[-1]


def _checkpoint(d: Draw, load: bool) -> Any:
    state = {f"layer{i}": parameter.detach() for i, parameter in enumerate(_parameters(d))}
    file = io.BytesIO()
    d.lib.save(state, file)
    if load:
        return lambda: list(d.lib.load(io.BytesIO(file.getvalue())).values())
    return lambda: d.lib.save(state, io.BytesIO())


def _infer(d: Draw, layers: list[Any], x: Any) -> Any:
    network = d.weights(d.lib.nn.Sequential(*layers)).eval()
    d.leaves.clear()
    return partial(network, x)


def _mlp(d: Draw) -> Any:
    nn, inputs, hidden = d.lib.nn, d.spread(10, 1000), d.spread(16, 600)
    layers = [nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, 10)]
    return _infer(d, layers, d.dense(1, inputs))


def _cnn(d: Draw) -> Any:
    nn, width, side, layers = d.lib.nn, d.spread(6, 64), d.spread(24, 96), []
    for inputs, outputs in ((3, width), (width, 2 * width), (2 * width, 4 * width)):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]
    d.notes.append(f"width {width}")
    return _infer(d, [*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten()], d.dense(1, 3, side, side))


def _sentence(d: Draw, kind: str) -> Any:
    nn, width = d.lib.nn, 4 * d.spread(8, 80)
    if kind == "Transformer":
        encoder = nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True)
    else:
        encoder = getattr(nn, kind)(width, width, batch_first=True)
    d.notes.append(f"width {width}")
    return _infer(d, [nn.Embedding(1000, width), encoder], d.integers(1000, 1, d.spread(5, 100)))


CASES = [
    *family(
        "optimiser",
        {
            f"optim.{name}": partial(step, name=name)
            for name in ("SGD", "Adam", "AdamW", "Adagrad", "Adadelta", "RMSprop")
        }
        | {f"nn.utils.{name}": partial(_clip, name=name) for name in ("clip_grad_norm_", "clip_grad_value_")}
        | {"optim.SGD momentum": partial(step, name="SGD", momentum=0.9, weight_decay=0.1), "optim.LBFGS": _lbfgs},
    ),
    *family(
        "data",
        {f"utils.data.DataLoader {kind}": partial(_epoch, kind=kind) for kind in ("tensors", "samples", "arrays")},
        random=True,
    ),
    *family("data", {"save": partial(_checkpoint, load=False), "load": partial(_checkpoint, load=True)}),
    *family(
        "inference",
        {"nn.Sequential MLP": _mlp, "nn.Sequential CNN": _cnn}
        | {f"nn.Sequential {kind}": partial(_sentence, kind=kind) for kind in ("LSTM", "GRU", "Transformer")},
    ),
]
