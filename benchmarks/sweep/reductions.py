"""Reductions along each axis, scans, sorting and counting."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.sweep.draw import Build, Draw, each, family, truth, whole


def _along(names: str, operand: Callable[..., Any], everything: bool = True) -> dict[str, Build]:
    def build(d: Draw, dim: int) -> list[Any]:
        return [operand(d, *d.shape(3 if dim == 1 else 2)), {"dim": dim}]

    builds = each(names, lambda d: [operand(d)], label="all") if everything else {}
    for label, dim in (("first", 0), ("middle", 1), ("last", -1)):
        builds |= each(names, partial(build, dim=dim), label=label)
    return builds


def _one_axis(d: Draw, operand: Callable[..., Any] = Draw.any) -> list[Any]:
    return [operand(d, *d.shape(2)), {"dim": d.pick(0, 1, 1)}]


def _near_one(d: Draw, *shape: int) -> Any:
    return d.any(*shape, of=lambda values: 1 + (values - np.float32(0.125)) / 1000)


def _boundaries(d: Draw) -> Any:
    return d.tensor(np.sort(d.values([d.spread(2, 1000)])), grad=False)


CASES = [
    *family(
        "reduction",
        _along("sum mean var norm", Draw.any)
        | _along("max argmax", Draw.distinct)
        | each("std var_mean std_mean logsumexp nansum nanmean amax amin linalg.vector_norm", _one_axis)
        | each("min argmin", partial(_one_axis, operand=Draw.distinct))
        | each("any all count_nonzero", lambda d: _one_axis(d, partial(Draw.any, of=truth)))
        | each("any all sum", lambda d: [d.mask()], label="bool")
        | each("sum max", lambda d: [d.any(of=whole)], label="int64")
        | each("trace diff F.normalize", lambda d: [d.any(*d.shape(2))])
        | each("dist F.cosine_similarity F.pairwise_distance", lambda d: d.same(2, 2))
        | {
            "aminmax": lambda d: [d.any(grad=False)],
            "prod": partial(_one_axis, operand=_near_one),
            "sum channels": lambda d: [d.dense(*d.images()), {"dim": (0, 2, 3)}],
            "mean pixels": lambda d: [d.dense(*d.images()), {"dim": (2, 3)}],
            "norm 1": lambda d: [d.any(), 1],
            "renorm": lambda d: [d.dense(*d.shape(2)), 2, 0, 1.0],
        },
    ),
    *family(
        "scan",
        _along("cumsum", Draw.any, everything=False)
        | each("cummax cummin", partial(_one_axis, operand=Draw.distinct))
        | {"cumprod": partial(_one_axis, operand=_near_one), "logcumsumexp": _one_axis},
        weight=2,
    ),
    *family(
        "sort",
        _along("sort", Draw.distinct, everything=False)
        | each("argsort median", partial(_one_axis, operand=Draw.distinct))
        | each("unique unique_consecutive bincount", lambda d: [d.integers(d.spread(2, d.count), d.count)])
        | {
            "sort long": lambda d: [d.dense(d.count), {"stable": True}],
            "sort int64": lambda d: [d.integers(1000, d.count), {"stable": True, "descending": True}],
            "topk few": lambda d: [d.distinct(d.rest(width := d.spread(12, 30_000)), width), d.between(1, 12)],
            "topk": lambda d: [x := d.distinct(*d.shape(2)), d.between(1, x.shape[dim := d.pick(0, 1)]), dim],
            "kthvalue": lambda d: [x := d.distinct(*d.shape(2)), d.between(1, x.shape[1])],
            "median all": lambda d: [d.distinct()],
            "quantile": lambda d: [d.distinct(*d.shape(2)), 0.25, 1],
            "mode": lambda d: (lambda x: lambda: d.lib.mode(x).values)(d.integers(10, *d.shape(2))),
            "histc": lambda d: [d.any(of=np.round, grad=False), 9, -4.5, 4.5],
            "searchsorted": lambda d: [_boundaries(d), d.dense()],
            "bucketize": lambda d: [d.dense(), _boundaries(d)],
            "isin": lambda d: [d.integers(1000), d.integers(1000, d.spread(1, 300))],
        },
        weight=6,
    ),
]
