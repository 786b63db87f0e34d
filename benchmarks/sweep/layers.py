"""Products, convolution, pooling, normalisation, softmax, recurrent layers and attention."""

import math
from functools import partial
from typing import Any

from benchmarks.sweep.draw import Draw, each, family


def _width(d: Draw, most: int = 512) -> int:
    longest = max(4, min(most, 2 * math.isqrt(d.count)))
    return d.spread(max(2, longest / 8), longest)


def _product(d: Draw, *batch: int, added: bool = False) -> list[Any]:
    d.count = d.rest(*batch)
    n, k = _width(d, 1024), _width(d, 1024)
    m = d.rest(max(n, k))
    return [*([d.dense(n)] if added else []), d.any(*batch, m, k), d.any(*batch, k, n)]


def _matrix_vector(d: Draw, added: bool = False) -> list[Any]:
    m, k = d.shape(2)
    return [*([d.dense(m)] if added else []), d.any(m, k), d.dense(k)]


def _linear(d: Draw) -> Any:
    n, k = _width(d, 1024), _width(d, 1024)
    return partial(d.layer("Linear", k, n), d.dense(d.rest(max(n, k)), k))


def _bilinear(d: Draw) -> Any:
    a, b, n = (_width(d, 32) for _ in range(3))
    return partial(d.layer("Bilinear", a, b, n), d.dense(d.rest(a, b), a), d.dense(d.rest(a, b), b))


def _conv(d: Draw, name: str, kernels: tuple[int, ...], *, inputs: int = 0, groups: int = 1, **options: int) -> Any:
    """`groups` is 0 for one filter a channel."""
    kernel = d.pick(*kernels)
    inputs, outputs = inputs or _width(d, 160 // (groups or 1)), _width(d, 160 // (groups or 1))
    inputs, outputs = (inputs * groups, outputs * groups) if groups else (inputs, inputs)
    batch, _, *sides = d.images(max(inputs, outputs), rank=int(name[-2]), least=kernel + 2)
    layer = d.layer(name, inputs, outputs, kernel, padding=kernel // 2, groups=groups or inputs, **options)
    return partial(layer, d.dense(batch, inputs, *sides, grad=inputs > 3))


def _pool(d: Draw, rank: int) -> list[Any]:
    return [d.dense(*d.images(rank=rank)), *d.pick((2, 2), (3, 2), (3, 1, 1), (3, 2, 1))]


def _adaptive(d: Draw, rank: int) -> list[Any]:
    return [d.dense(*d.images(rank=rank)), d.pick(1, 1, 3, 6)]


def _unpool(d: Draw, rank: int) -> list[Any]:
    x = d.dense(*d.images(rank=rank), grad=False)
    values, places = d.find(f"F.max_pool{rank}d")(x, 2, return_indices=True)
    return [d.dense(*values.shape), places, 2, {"output_size": tuple(x.shape[2:])}]


def _channel_norm(d: Draw, name: str, rank: int, *groups: int, training: bool = True) -> Any:
    channels = _width(d, 64) * math.prod(groups)
    shape = d.images(channels, rank) if rank else (d.rest(channels) + 3, channels)
    return partial(d.layer(name, *groups, channels).train(training), d.dense(*shape))


def _row_norm(d: Draw, name: str) -> Any:
    width = _width(d, 2048) + 2
    return partial(d.layer(name, width), d.dense(d.rest(width), width))


def _recurrent(d: Draw, name: str, **options: Any) -> Any:
    inputs, hidden, steps = _width(d, 400), _width(d, 400), d.spread(2, 60)
    return partial(d.layer(name, inputs, hidden, **options), d.dense(steps, min(128, d.rest(steps, hidden)), inputs))


def _packed(d: Draw) -> Any:
    layer, rnn = _recurrent(d, "LSTM"), d.find("nn.utils.rnn")
    (x,) = layer.args
    lengths = d.rng.integers(1, len(x) + 1, x.shape[1]).tolist()
    return lambda: rnn.pad_packed_sequence(layer.func(rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))[0])[0]


def _cell(d: Draw, name: str) -> Any:
    inputs, hidden = _width(d), _width(d)
    batch = min(256, d.rest(hidden))
    cell, x, h = d.layer(name, inputs, hidden), d.dense(batch, inputs), d.dense(batch, hidden)
    return partial(cell, x, (h, d.dense(batch, hidden)) if name == "LSTMCell" else h)


def _attention(d: Draw, kind: str = "") -> list[Any]:
    heads, length, depth = d.between(1, 8), _width(d, 400), _width(d, 96)
    batch = d.rest(heads, length, depth)
    operands = [d.dense(batch, heads, 1 if kind == "step" and i == 0 else length, depth) for i in range(3)]
    mask = {"attn_mask": d.dense(length, length, grad=False)} if kind == "masked" else {}
    return [*operands, {"is_causal": kind == "causal"} | mask]


def _transformer(d: Draw, name: str, operands: int) -> Any:
    heads, length = d.pick(2, 4, 8), _width(d, 100)
    width = heads * _width(d, 48)
    # A smooth activation, since a ReLU that rounds to the other side of zero changes a whole row's gradient.
    options = {} if name == "MultiheadAttention" else {"dim_feedforward": 2 * width, "activation": "gelu"}
    layer = d.layer(name, width, heads, dropout=0.0, batch_first=True, **options)
    return partial(layer, *[d.dense(d.rest(length, width), length, width)] * operands)


CASES = [
    *family(
        "matmul",
        each("matmul mm", _product)
        | each("outer kron", lambda d: [d.dense(n) for n in d.shape(2)])
        | each("dot inner", lambda d: d.same(2, 1))
        | each("cov corrcoef", lambda d: [d.dense(rows := _width(d, 64), d.rest(rows) + 3)])
        | {
            "addmm": partial(_product, added=True),
            "bmm": lambda d: _product(d, d.spread(2, 128)),
            "baddbmm": lambda d: _product(d, d.spread(2, 128), added=True),
            "matmul batches": lambda d: _product(d, d.spread(2, 16), d.spread(2, 8)),
            "matmul one row": lambda d: [d.dense(1, (shape := d.shape(2))[0]), d.any(*shape)],
            "mv": _matrix_vector,
            "addmv": partial(_matrix_vector, added=True),
            "addr": lambda d: [x := d.dense(*d.shape(2)), *map(d.dense, x.shape)],
            "einsum": lambda d: ["bij,bjk->bki", *_product(d, d.spread(2, 64))],
            "einsum rows": lambda d: ["ij,ij->i", *d.same(2, 2)],
            "tensordot": lambda d: [*_product(d), 1],
            "cdist": lambda d: [d.dense(n, 20) for n in d.shape(2)],
            "cross": lambda d: [d.dense(d.rest(3), 3), d.dense(d.rest(3), 3), 1],
            "nn.Linear": _linear,
            "nn.Bilinear": _bilinear,
        },
        weight=3,
    ),
    *family(
        "conv",
        {
            "nn.Conv2d 3x3": lambda d: _conv(d, "Conv2d", (3,)),
            "nn.Conv2d 1x1": lambda d: _conv(d, "Conv2d", (1,)),
            "nn.Conv2d wide": lambda d: _conv(d, "Conv2d", (2, 4, 5)),
            "nn.Conv2d first": lambda d: _conv(d, "Conv2d", (3, 5, 7), inputs=d.pick(1, 3), stride=d.pick(1, 2)),
            "nn.Conv2d strided": lambda d: _conv(d, "Conv2d", (1, 3, 4, 5), stride=2),
            "nn.Conv2d dilated": lambda d: _conv(d, "Conv2d", (3,), dilation=2),
            "nn.Conv2d grouped": lambda d: _conv(d, "Conv2d", (1, 3), groups=d.pick(2, 4, 8)),
            "nn.Conv2d depthwise": lambda d: _conv(d, "Conv2d", (3, 5, 7), groups=0, stride=d.pick(1, 2)),
            "nn.Conv1d": lambda d: _conv(d, "Conv1d", (2, 3, 5, 9), stride=d.pick(1, 1, 2)),
            "nn.Conv1d depthwise": lambda d: _conv(d, "Conv1d", (3, 7, 15), groups=0),
            "nn.ConvTranspose2d": lambda d: _conv(d, "ConvTranspose2d", (2, 3, 4), stride=d.pick(1, 2, 2)),
            "nn.ConvTranspose1d": lambda d: _conv(d, "ConvTranspose1d", (2, 3, 4), stride=2),
        },
        weight=4,
    ),
    *family(
        "pool",
        each("F.max_pool1d F.avg_pool1d", partial(_pool, rank=1))
        | each("F.max_pool2d F.avg_pool2d", partial(_pool, rank=2))
        | each("F.adaptive_max_pool1d F.adaptive_avg_pool1d", partial(_adaptive, rank=1))
        | each("F.adaptive_max_pool2d F.adaptive_avg_pool2d", partial(_adaptive, rank=2))
        | {"F.max_unpool1d": partial(_unpool, rank=1), "F.max_unpool2d": partial(_unpool, rank=2)},
        weight=2,
    ),
    *family(
        "norm",
        {
            "nn.BatchNorm1d": lambda d: _channel_norm(d, "BatchNorm1d", 0),
            "nn.BatchNorm1d sequences": lambda d: _channel_norm(d, "BatchNorm1d", 1),
            "nn.BatchNorm2d": lambda d: _channel_norm(d, "BatchNorm2d", 2),
            "nn.BatchNorm2d eval": lambda d: _channel_norm(d, "BatchNorm2d", 2, training=False),
            "nn.InstanceNorm1d": lambda d: _channel_norm(d, "InstanceNorm1d", 1),
            "nn.InstanceNorm2d": lambda d: _channel_norm(d, "InstanceNorm2d", 2),
            "nn.GroupNorm": lambda d: _channel_norm(d, "GroupNorm", 2, d.pick(1, 4, 8)),
            "nn.LayerNorm": lambda d: _row_norm(d, "LayerNorm"),
            "nn.RMSNorm": lambda d: _row_norm(d, "RMSNorm"),
            "F.local_response_norm": lambda d: [d.dense(*d.images()), 5],
        },
    ),
    *family(
        "softmax",
        each("softmax log_softmax F.softmin", lambda d: [d.any(*d.shape(2)), -1])
        | each("softmax log_softmax", lambda d: [d.dense(*d.shape(3)), d.pick(0, 1)], label="inner axis"),
    ),
    *family(
        "recurrent",
        {f"nn.{name}": partial(_recurrent, name=name) for name in ("RNN", "LSTM", "GRU")}
        | {f"nn.{name}": partial(_cell, name=name) for name in ("RNNCell", "LSTMCell", "GRUCell")}
        | {
            "nn.LSTM deep": lambda d: _recurrent(d, "LSTM", num_layers=2, bidirectional=True),
            "nn.GRU both ways": lambda d: _recurrent(d, "GRU", bidirectional=True),
            "nn.LSTM packed": _packed,
        },
        weight=24,
    ),
    *family(
        "attention",
        {
            f"F.scaled_dot_product_attention {kind}": partial(_attention, kind=kind)
            for kind in ("plain", "causal", "masked", "step")
        }
        | {
            "nn.MultiheadAttention": lambda d: _transformer(d, "MultiheadAttention", 3),
            "nn.TransformerEncoderLayer": lambda d: _transformer(d, "TransformerEncoderLayer", 1),
            "nn.TransformerDecoderLayer": lambda d: _transformer(d, "TransformerDecoderLayer", 2),
        },
        weight=12,
    ),
]
