"""Ops, layers and optimisers that few programs use."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.sweep.draw import Draw, each, family, positive, probability
from benchmarks.sweep.movement import along, slices
from benchmarks.sweep.training import step


def _volumes(d: Draw) -> Any:
    channels, side = d.spread(2, 16), d.spread(4, max(4, min(24, d.count ** (1 / 4))))
    return d.dense(d.rest(channels, side**3), channels, side, side + 1, side)


def _volume_layer(d: Draw, name: str) -> Any:
    x = _volumes(d)
    return partial(d.layer(name, x.shape[1], *((d.spread(2, 32), 3) if name == "Conv3d" else ())), x)


def _ctc(d: Draw) -> Any:
    steps, classes = d.spread(12, 100), d.spread(4, 60)
    batch = d.rest(steps, classes)
    scores, labels = d.dense(steps, batch, classes), d.integers(classes - 1, batch, steps // 3) + 1
    loss = d.find("F.ctc_loss")
    return lambda: loss(scores.log_softmax(2), labels, [steps] * batch, [steps // 3] * batch)


def _grid_sample(d: Draw) -> list[Any]:
    batch, _, height, width = shape = d.images()
    grid = d.tensor(d.values((batch, height, width, 2)) / 3, grad=False)
    return [d.dense(*shape), grid, {"align_corners": False}]


def _sparse_adam(d: Draw) -> Any:
    rows = d.rest(32) + 10
    table = d.lib.tensor(d.widened(d.values((rows, 32))), requires_grad=True)
    d.find("F.embedding")(d.integers(rows, rows // 10), table, sparse=True).sum().backward()
    optimizer = d.lib.optim.SparseAdam([table], lr=0.05)
    return lambda: (optimizer.step(), table)


CASES = [
    *family(
        "rare",
        each("Tensor.sinc Tensor.erfc", lambda d: [d.any()])
        | each("Tensor.lgamma Tensor.digamma", lambda d: [d.any(of=positive)])
        | each("F.avg_pool3d F.max_pool3d F.adaptive_avg_pool3d", lambda d: [_volumes(d), 2])
        | {f"nn.{name}": partial(_volume_layer, name=name) for name in ("Conv3d", "BatchNorm3d", "InstanceNorm3d")}
        | {f"optim.{name}": partial(step, name=name) for name in ("ASGD", "Adamax", "NAdam", "RAdam", "Rprop")}
        | {
            "Tensor.erfinv": lambda d: [d.any(of=probability)],
            "Tensor.logaddexp2": Draw.broadcast,
            "Tensor.ldexp": lambda d: [x := d.any(), d.any(*x.shape, of=np.round, grad=False)],
            "Tensor.addbmm": lambda d: [d.dense(9, 7), d.dense(batch := d.rest(200), 9, 11), d.dense(batch, 11, 7)],
            "Tensor.select_scatter": lambda d: [x := d.dense(*d.shape(2)), d.dense(x.shape[1]), 0, 1],
            "Tensor.slice_scatter": lambda d: [x := d.dense(*d.shape(2)), d.dense(x.shape[0] - 1, x.shape[1]), 0, 1],
            "Tensor.scatter_reduce": lambda d: [*along(d, source=True), d.pick("mean", "amax")],
            "Tensor.index_reduce": lambda d: [*slices(d, source=True), d.pick("mean", "amax")],
            "F.ctc_loss": _ctc,
            "F.gaussian_nll_loss": lambda d: d.same(3, 2, of=positive),
            "F.channel_shuffle": lambda d: [d.dense(*d.images(12)), 3],
            "F.lp_pool1d": lambda d: [d.dense(*d.images(rank=1)), 2, 2],
            "F.lp_pool2d": lambda d: [d.dense(*d.images()), 2, 2],
            "F.pdist": lambda d: [d.dense(d.rest(20) // 100 + 3, 20)],
            "F.affine_grid": lambda d: [d.dense((size := d.images(2))[0], 2, 3), size, False],
            "F.grid_sample": _grid_sample,
            "optim.SparseAdam": _sparse_adam,
        },
        weight=6,
    ),
    *family(
        "rare",
        {
            "Tensor.cauchy_": lambda d: [d.dense(grad=False)],
            "Tensor.geometric_": lambda d: [d.dense(grad=False), 0.3],
            "F.dropout3d": lambda d: [_volumes(d), 0.3],
            "F.rrelu": lambda d: [d.dense(), {"training": True}],
        },
        weight=6,
        random=True,
    ),
]
