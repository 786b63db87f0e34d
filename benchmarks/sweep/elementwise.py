"""Elementwise maths, activations, casts, losses and random numbers."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.sweep.draw import Draw, each, family, positive, probability, truth, whole


def _in_place(d: Draw) -> list[Any]:
    """The second operand is all ones, so that the first stays in range however often the call is made."""
    shape = d.shape()
    return [d.any(*shape, grad=False), d.any(*shape, of=np.ones_like, grad=False)]


def _masked(d: Draw) -> list[Any]:
    x = d.any()
    return [x, d.mask(*x.shape[d.between(0, x.ndim - 1) :])]


def _where(d: Draw) -> list[Any]:
    a, b = d.broadcast()
    return [d.mask(*a.shape), a, b]


def _prelu(d: Draw) -> list[Any]:
    shape = d.images()
    return [d.dense(*shape), d.dense(shape[1])]


def _pair(d: Draw, first: Any = np.asarray, second: Any = np.asarray, rank: int = 2) -> list[Any]:
    """A prediction and its target."""
    shape = d.shape(rank)
    return [d.tensor(first(d.values(shape))), d.tensor(second(d.values(shape)), grad=False)]


def _classes(d: Draw) -> list[Any]:
    rows, classes = d.shape(2)
    return [d.dense(rows, classes), d.integers(classes, rows)]


def _ranked(d: Draw, rank: int) -> list[Any]:
    a, b = d.same(2, rank)
    return [a, b, d.any(a.shape[0], of=np.sign, grad=False)]


def _like(d: Draw) -> list[Any]:
    return [d.dense(grad=False)]


CASES = [
    *family(
        "unary",
        each(
            "abs neg exp exp2 expm1 sin cos atan sinh cosh asinh tanh sigmoid relu erf square sign signbit ceil floor"
            " round trunc frac deg2rad rad2deg isnan isinf isfinite isposinf isneginf nan_to_num",
            lambda d: [d.any()],
        )
        | each("log log2 log10 log1p sqrt rsqrt reciprocal", lambda d: [d.any(of=positive)])
        | each("asin acos atanh tan logit", lambda d: [d.any(of=probability)])
        | each("clamp_min clamp_max", lambda d: [d.any(), 0.25])
        | {
            "acosh": lambda d: [d.any(of=lambda values: positive(values) + 1)],
            "clamp": lambda d: [d.any(), -0.5, 0.75],
            "pow whole": lambda d: [d.any(), d.pick(2, 3, 4, 5)],
            "pow fraction": lambda d: [d.any(of=positive), d.pick(0.5, -0.5, -1, -2, 1.5, 0.75)],
            "pow of a number": lambda d: [1.5, d.any()],
            "logical_not": lambda d: [d.any(of=truth)],
            "bitwise_not": lambda d: [d.any(of=d.pick(truth, whole))],
        },
    ),
    *family(
        "binary",
        each("add sub mul maximum minimum fmax fmin atan2 hypot logaddexp", Draw.broadcast)
        | each("eq ne lt le gt ge isclose", Draw.broadcast)
        | each("div pow xlogy remainder fmod", lambda d: d.broadcast(of=positive))
        | each("floor_divide heaviside", lambda d: d.broadcast(of=positive, grad=False))
        | each("add mul div gt eq", lambda d: [d.any(), 0.75], label="number")
        | each("add mul eq lt floor_divide remainder", lambda d: d.broadcast(of=whole), label="int64")
        | each("logical_and logical_or logical_xor", lambda d: d.broadcast(of=truth))
        | each("bitwise_and bitwise_or bitwise_xor", lambda d: d.broadcast(of=d.pick(truth, whole)))
        | each("bitwise_left_shift bitwise_right_shift", lambda d: [d.any(of=whole), 3])
        | each("addcmul addcdiv lerp", lambda d: d.broadcast(3, of=positive))
        | each("add_ mul_ div_ copy_", _in_place, prefix="Tensor.")
        | each("equal allclose", lambda d: [x := d.any(grad=False), x.clone()])
        | {
            "add alpha": lambda d: [*d.broadcast(), {"alpha": 0.5}],
            "mul mask": _masked,
            "copysign": lambda d: [x := d.any(), d.any(*x.shape, grad=False)],
            "lerp number": lambda d: [*d.broadcast(), 0.25],
            "where": _where,
            "masked_fill": lambda d: [*_masked(d), -1e4],
            "Tensor.fill_": lambda d: [d.any(grad=False), 1.5],
            "Tensor.zero_": lambda d: [d.any(grad=False)],
        },
    ),
    *family(
        "cast",
        each("long int bool double", lambda d: [d.any()], prefix="Tensor.")
        | {
            "Tensor.byte": lambda d: [d.any(of=positive)],
            "Tensor.float int64": lambda d: [d.any(of=whole)],
            "Tensor.float uint8": lambda d: [d.any(of=lambda values: whole(values).astype(np.uint8))],
            "Tensor.float bool": lambda d: [d.any(of=truth)],
            "Tensor.float float64": lambda d: [d.any(of=lambda values: values.astype(np.float64))],
            "Tensor.long bool": lambda d: [d.any(of=truth)],
            "Tensor.to": lambda d: [d.any(of=whole), d.lib.int32],
        },
    ),
    *family(
        "activation",
        each(
            "relu relu6 leaky_relu elu selu celu gelu silu mish softplus softsign logsigmoid hardtanh hardsigmoid"
            " hardswish hardshrink softshrink tanhshrink",
            lambda d: [d.any()],
            prefix="F.",
        )
        | {
            "F.gelu tanh": lambda d: [d.any(), {"approximate": "tanh"}],
            "F.threshold": lambda d: [d.any(), 0.25, -1.0],
            "F.glu": lambda d: [d.dense(*(2 * n for n in d.shape(2)))],
            "F.prelu": _prelu,
        },
    ),
    *family(
        "loss",
        each("mse_loss l1_loss smooth_l1_loss huber_loss", _pair, prefix="F.")
        | each("soft_margin_loss hinge_embedding_loss", partial(_pair, second=np.sign), prefix="F.")
        | each(
            "binary_cross_entropy_with_logits multilabel_soft_margin_loss poisson_nll_loss",
            partial(_pair, second=probability),
            prefix="F.",
        )
        | each("cross_entropy nll_loss multi_margin_loss", _classes, prefix="F.")
        | {
            "F.binary_cross_entropy": lambda d: _pair(d, probability, probability),
            "F.kl_div": lambda d: [*_pair(d, second=probability), {"reduction": "batchmean"}],
            "F.cross_entropy smoothed": lambda d: [*_classes(d), {"label_smoothing": 0.1}],
            "F.cross_entropy soft": partial(_pair, second=probability),
            "F.margin_ranking_loss": partial(_ranked, rank=1),
            "F.cosine_embedding_loss": partial(_ranked, rank=2),
            "F.triplet_margin_loss": lambda d: d.same(3, 2),
            "F.triplet_margin_with_distance_loss": lambda d: d.same(3, 2),
        },
    ),
    *family(
        "random",
        each("rand randn", lambda d: d.shape())
        | each("rand_like randn_like", _like)
        | each("uniform_ normal_ exponential_ log_normal_ bernoulli_", _like, prefix="Tensor.")
        | each("F.dropout F.alpha_dropout", lambda d: [d.any(), 0.3, True])
        | {
            "randint": lambda d: [d.spread(2, 50_000), d.shape()],
            "randint_like": lambda d: [*_like(d), 10],
            "Tensor.random_": lambda d: [*_like(d), 10],
            "normal": lambda d: d.same(2, of=positive, grad=False),
            "bernoulli": lambda d: [d.any(of=probability, grad=False)],
            "randperm": lambda d: [d.count],
            "multinomial one": lambda d: [d.any(*d.shape(2), of=positive), 1],
            "multinomial replaced": lambda d: [d.any(d.count, of=positive), d.spread(2, d.count), True],
            "multinomial several": lambda d: [x := d.any(*d.shape(2), of=positive), min(5, x.shape[1])],
            "F.dropout1d": lambda d: [d.dense(*d.images(rank=1)), 0.3],
            "F.dropout2d": lambda d: [d.dense(*d.images()), 0.3],
            "F.gumbel_softmax": lambda d: [d.dense(*d.shape(2))],
        },
        weight=2,
        random=True,
    ),
]
