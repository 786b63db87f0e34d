"""Ops that make, view, copy and index tensors."""

import math
from functools import partial
from typing import Any

import numpy as np

from benchmarks.sweep.draw import Draw, each, family


def _matrix(d: Draw) -> Any:
    return d.any(*d.shape(2))


def _cube(d: Draw) -> Any:
    return d.any(*d.shape(3))


def _parts(d: Draw) -> list[Any]:
    number = d.spread(2, 24)
    d.count = d.rest(number)
    parts = d.same(number, 3)
    d.notes[1:] = [f"{number} times"]
    return parts


def _grown(d: Draw) -> Any:
    """An operand that the op makes several times larger."""
    d.count = d.rest(6)
    return _matrix(d)


def _permuted(d: Draw) -> Any:
    x, order = d.dense(*d.shape(4)), d.pick((0, 2, 1, 3), (0, 2, 3, 1), (0, 3, 1, 2), (1, 0, 2, 3), (3, 2, 1, 0))
    d.notes.append(str(order))
    return lambda: x.permute(order).contiguous()


def along(d: Draw, *, unique: bool = False, source: bool = False) -> list[Any]:
    """The arguments of `gather` or of `scatter`."""
    x, dim = d.dense(*d.shape(d.between(2, 3))), d.pick(0, 1, -1)
    shape = list(x.shape)
    shape[dim] = d.spread(1, shape[dim])
    if unique:
        index = d.tensor(d.values(x.shape).argsort(dim, kind="stable").take(range(shape[dim]), dim))
    else:
        index = d.integers(x.shape[dim], *shape)
    return [x, dim, index, *([d.dense(*shape)] if source else [])]


def slices(d: Draw, *, unique: bool = False, source: bool = False) -> list[Any]:
    """The arguments of `index_select` or of `index_add`."""
    x, dim = d.dense(*d.shape(d.between(2, 3))), d.pick(0, 0, 1, -1)
    shape = list(x.shape)
    shape[dim] = d.between(1, shape[dim])
    index = d.tensor(d.rng.choice(x.shape[dim], shape[dim], replace=not unique))
    return [x, dim, index, *([d.dense(*shape)] if source else [])]


def _rows(d: Draw, grad: bool = True) -> list[Any]:
    rows, width = d.shape(2)
    return [d.dense(rows, width, grad=grad), d.integers(rows, d.between(1, rows))]


def _pairs(d: Draw) -> list[Any]:
    x, number = _matrix(d), d.rest(4)
    return [x, tuple(d.integers(size, number) for size in x.shape)]


def _masked(d: Draw, grad: bool = True) -> list[Any]:
    return [x := d.dense(grad=grad), d.mask(*x.shape)]


def _table(d: Draw, *, bags: bool = False) -> list[Any]:
    width, length = d.spread(4, 512), d.spread(2, 40)
    words = d.spread(10, 10 + 4 * d.rest(width))
    arguments = [d.integers(words, d.rest(width, length), length), d.dense(words, width)]
    return [*arguments, {"mode": d.pick("sum", "mean")}] if bags else arguments


def _folded(d: Draw) -> list[Any]:
    batch, channels, height, width = d.images()
    return [d.dense(math.ceil(batch / 9), channels * 9, (height - 2) * (width - 2)), (height, width), 3]


def _pad(d: Draw, mode: str) -> list[Any]:
    return [d.dense(*d.images()), (1, 2, 2, 1), mode]


def _resize(d: Draw, mode: str) -> list[Any]:
    d.count = d.rest(4)
    return [d.dense(*d.images()), {"scale_factor": 2, "mode": mode}]


CASES = [
    *family(
        "creation",
        each("zeros ones", lambda d: d.shape())
        | each("zeros_like ones_like", lambda d: [d.dense(grad=False)])
        | each("tril_indices triu_indices eye", lambda d: d.shape(2))
        | {
            "full": lambda d: [d.shape(), 1.5],
            "full_like": lambda d: [d.dense(grad=False), 1.5],
            "arange": lambda d: [d.count],
            "linspace": lambda d: [0, 1, d.count],
            "logspace": lambda d: [0, 1, d.count],
            "tensor array": lambda d: [d.values(d.shape())],
            "tensor list": lambda d: [d.values((d.rest(200), 10)).tolist()],
            "from_numpy": lambda d: [d.values(d.shape())],
            "Tensor.numpy": lambda d: [d.dense(grad=False)],
            "Tensor.tolist": lambda d: [d.dense(d.rest(20), grad=False)],
            "Tensor.item": lambda d: [d.dense(1, grad=False)],
            "F.one_hot": lambda d: [d.integers(classes := d.spread(2, 1000), d.rest(classes)), classes],
        },
    ),
    *family(
        "view",
        each("flatten ravel squeeze detach atleast_1d atleast_2d atleast_3d", lambda d: [d.dense()])
        | each("t diagonal", lambda d: [_matrix(d)])
        | each("transpose movedim", lambda d: [_cube(d), 0, 2])
        | each("chunk tensor_split", lambda d: [_cube(d), 3, d.between(0, 2)])
        | each("hsplit vsplit", lambda d: [_cube(d), [1]])
        | each("Tensor.expand broadcast_to", lambda d: [x := _grown(d), (6, *x.shape)])
        | each("reshape Tensor.view", lambda d: [x := d.dense(), (x.shape[0], -1)])
        | {
            "permute": lambda d: [_cube(d), (2, 0, 1)],
            "unsqueeze": lambda d: [d.any(), 1],
            "unflatten": lambda d: [_matrix(d), 1, (1, -1)],
            "select": lambda d: [_cube(d), d.between(0, 2), 1],
            "narrow": lambda d: [x := _cube(d), dim := d.between(0, 2), 1, x.shape[dim] // 2],
            "split": lambda d: [x := _cube(d), x.shape[1] // 4 + 1, 1],
            "unbind": lambda d: [d.dense(steps := d.spread(2, 50), d.rest(steps))],
            "Tensor.unfold": lambda d: [d.dense(d.count), 0, 4, 2],
            "as_strided": lambda d: [d.dense(d.count), (d.count // 2, 2), (1, 1)],
            "broadcast_tensors": Draw.broadcast,
            "meshgrid": lambda d: [*(d.dense(n) for n in d.shape(2)), {"indexing": "ij"}],
            "Tensor.__getitem__ slices": lambda d: [_cube(d), np.s_[1:, None, ::2, 0]],
        },
    ),
    *family(
        "copy",
        each("cat stack", lambda d: [_parts(d), d.between(0, 2)])
        | each("hstack vstack dstack column_stack", lambda d: [_parts(d)])
        | each("tril triu fliplr flipud rot90", lambda d: [_matrix(d)])
        | each("Tensor.repeat tile", lambda d: [_grown(d), d.pick((2, 3), (6, 1), (1, 6))])
        | each("diag diag_embed", lambda d: [d.dense(math.isqrt(d.count))])
        | {f"F.pad {mode}": partial(_pad, mode=mode) for mode in ("constant", "reflect", "replicate", "circular")}
        | {f"F.interpolate {mode}": partial(_resize, mode=mode) for mode in ("nearest", "bilinear")}
        | {
            "clone": lambda d: [d.any()],
            "Tensor.contiguous": _permuted,
            "stack many": lambda d: [[d.lib.ones(d.rest(200)) for _ in range(200)]],
            "flip": lambda d: [_cube(d), [d.between(0, 2)]],
            "roll": lambda d: [_cube(d), 1, d.between(0, 2)],
            "repeat_interleave": lambda d: [_grown(d), 6, d.between(0, 1)],
            "repeat_interleave counts": lambda d: [x := _grown(d), d.integers(12, x.shape[0]), 0],
            "cartesian_prod": lambda d: [d.dense(n) for n in d.shape(2)],
            "Tensor.fill_diagonal_": lambda d: [d.dense(*d.shape(2), grad=False), 0.0],
            "F.pixel_shuffle": lambda d: [d.dense(*d.images(12)), 2],
            "F.pixel_unshuffle": lambda d: [d.dense(d.rest(3, 16, 20), 3, 16, 20), 2],
            "F.unfold": lambda d: [d.dense(d.rest(27, 15, 17), 3, 15, 17), 3],
            "F.fold": _folded,
            "nn.utils.rnn.pad_sequence": lambda d: [[d.lib.ones(d.between(1, 30), d.rest(400)) for _ in range(20)]],
        },
    ),
    *family(
        "index",
        each("nonzero argwhere", lambda d: [d.mask()])
        | {
            "gather": along,
            "take_along_dim": lambda d: [(made := along(d))[0], made[2], made[1]],
            "take": lambda d: [x := d.dense(), d.integers(x.numel(), d.rest(2))],
            "scatter": partial(along, unique=True, source=True),
            "scatter number": lambda d: [*along(d), 1.0],
            "scatter_add": partial(along, source=True),
            "index_select": slices,
            "index_add": partial(slices, source=True),
            "index_copy": partial(slices, unique=True, source=True),
            "index_fill": lambda d: [*slices(d, unique=True), 1.0],
            "index_put": lambda d: [*(made := _pairs(d)), d.dense(len(made[1][0])), True],
            "masked_select": _masked,
            "masked_scatter": lambda d: [*(made := _masked(d)), d.dense(made[0].numel())],
            "Tensor.__getitem__ rows": _rows,
            "Tensor.__getitem__ pairs": _pairs,
            "Tensor.__getitem__ mask": _masked,
            "Tensor.__setitem__ rows": lambda d: [*_rows(d, grad=False), 1.0],
            "Tensor.__setitem__ mask": lambda d: [*_masked(d, grad=False), 1.0],
            "Tensor.__setitem__ slices": lambda d: [d.dense(*d.shape(2), grad=False), np.s_[1:, ::2], 1.0],
            "F.embedding": _table,
            "F.embedding_bag": partial(_table, bags=True),
        },
    ),
]
