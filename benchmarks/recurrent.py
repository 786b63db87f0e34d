"""Workloads of the recurrent layers, whose inputs are as wide as their states."""

from typing import Any

import numpy as np

from benchmarks.workloads import Bench, Cost, Job, Workload


def _cost(tokens: int, matrices: list[Any], passes: int) -> Cost:
    """Every token meets every matrix once in each of the `passes`."""
    weights = sum(matrix.numel() for matrix in matrices if matrix.ndim == 2)
    flops = 2 * passes * tokens * weights
    return Cost(flops, flops, 4 * passes * weights, tokens)


def _trained(bench: Bench, layer: Any, steps: int, batch: int) -> Job:
    leaves = list(bench.network([layer]).parameters())
    shape = steps, batch * bench.scale, layer.hidden_size
    x, cost = bench.normal(*shape).requires_grad_(), _cost(steps * shape[1], leaves, 3)
    return bench.differentiate(lambda: layer(x)[0], [*leaves, x], bench.normal(*shape), lambda: cost)


def lstm(bench: Bench, steps: int, batch: int, width: int) -> Job:
    return _trained(bench, bench.lib.nn.LSTM(width, width), steps, batch)


def gru(bench: Bench, steps: int, batch: int, width: int) -> Job:
    return _trained(bench, bench.lib.nn.GRU(width, width), steps, batch)


def lstm_inference(bench: Bench, steps: int, batch: int, width: int) -> Job:
    (layer,) = bench.network([bench.lib.nn.LSTM(width, width)]).eval()
    x = bench.normal(steps, batch * bench.scale, width)

    def run() -> Any:
        with bench.lib.no_grad():
            return layer(x)[0]

    return Job(run, lambda: [bench.array(run())], lambda: _cost(steps * x.shape[1], list(layer.parameters()), 1))


def packed_bilstm(bench: Bench, steps: int, batch: int, width: int) -> Job:
    """Lengths from 1 to `steps` in no order. Packing and padding again are part of the work."""
    rnn = bench.lib.nn.utils.rnn
    (layer,) = bench.network([bench.lib.nn.LSTM(width, width, bidirectional=True)])
    batch *= bench.scale
    lengths = np.random.default_rng(0).permutation(np.linspace(1, steps, batch).astype(int)).tolist()
    x, leaves = bench.normal(steps, batch, width).requires_grad_(), list(layer.parameters())

    def forward() -> Any:
        return rnn.pad_packed_sequence(layer(rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))[0])[0]

    grad = bench.normal(steps, batch, 2 * width)
    return bench.differentiate(forward, [*leaves, x], grad, lambda: _cost(sum(lengths), leaves, 3))


def language_model(bench: Bench, steps: int, batch: int, width: int, words: int) -> Job:
    """An embedding, two LSTM layers and a softmax over all words, with Adam."""
    nn = bench.lib.nn
    network = bench.network([nn.Embedding(words, width), nn.LSTM(width, width, 2), nn.Linear(width, words)])
    embedding, layers, output = network
    parameters, tokens = list(network.parameters()), steps * batch * bench.scale

    def loss_of(ids: Any, targets: Any) -> Any:
        return nn.functional.cross_entropy(output(layers(embedding(ids))[0]).flatten(0, 1), targets)

    batches = [(bench.labels(tokens, words).view(steps, -1), bench.labels(tokens, words)) for _ in range(8)]
    cost = _cost(tokens, parameters[1:], 3)
    return bench.train(loss_of, parameters, batches, lambda: cost)


WORKLOADS = [
    # steps, batch, width
    Workload("recurrent", lstm, (50, 16, 128)),
    Workload("recurrent", lstm, (35, 20, 650)),
    Workload("recurrent", gru, (50, 32, 256)),
    Workload("recurrent", lstm_inference, (100, 1, 256)),
    Workload("recurrent", packed_bilstm, (50, 32, 128)),
    # steps, batch, width, words
    Workload("step", language_model, (35, 20, 200, 10000), tunable=True, tolerance=1e-2),
]
