"""einsum, as a chain of batched matrix products."""

import math
import re
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from itertools import combinations
from typing import Any

from pydl._C import InvalidValueError, Tensor
from pydl._tensor._common import variadic

__all__ = ["einsum"]

# A label is a letter, or for an axis under "..." its distance from the last such axis, as digits.
_Term = tuple[int, list[str]]  # an operand's position, and its labels
# Replaces an operand by a function of it and either the arguments or, if they are a number, that other operand.
_Step = tuple[int, Callable[..., Tensor], tuple[Any, ...] | int]


def einsum(equation: str, *operands: Any) -> Tensor:
    """Sums products of the operands' elements over the letters that the output lacks, as in "bij,bjk->bik".

    "..." stands for axes that broadcast. Without "->", the output has the letters used once, in alphabetical order.
    """
    tensors = list(variadic(operands))
    for target, function, arguments in _plan(equation, *[tensor.shape for tensor in tensors]):
        others = (tensors[arguments],) if isinstance(arguments, int) else arguments
        tensors[target] = result = function(tensors[target], *others)
    return result


@lru_cache(256)
def _plan(equation: str, *shapes: tuple[int, ...]) -> list[_Step]:
    """The steps, of which the last gives the result. Working them out takes far longer than small products do."""
    inputs, output = _parse(equation, shapes)
    sizes: dict[str, int] = {}
    steps: list[_Step] = []
    terms = [_prepare(equation, term, shapes[term[0]], sizes, steps) for term in enumerate(inputs)]

    def needed_after(*used: int) -> set[str]:
        return set(output).union(*(labels for i, (_, labels) in enumerate(terms) if i not in used))

    def result_size(pair: tuple[int, int]) -> int:
        return math.prod(sizes[label] for label in {*terms[pair[0]][1], *terms[pair[1]][1]} & needed_after(*pair))

    terms = [_sum_unneeded(term, needed_after(i), steps) for i, term in enumerate(terms)]
    while len(terms) > 1:
        i, j = min(combinations(range(len(terms)), 2), key=result_size)
        terms[i] = _multiply(terms[i], terms[j], needed_after(i, j), sizes, steps)
        del terms[j]
    last, labels = terms[0]
    if len(inputs) == 1 and not set(inputs[0]) <= set(output):
        steps.append((last, Tensor.clone, ()))  # a sum over axes of size 1 is still a view here
    _permute(terms[0], [label for label in output if label in labels], steps)
    return [*steps, (last, Tensor.reshape, ([sizes[label] for label in output],))]


def _parse(equation: str, shapes: Any) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand's axes and of the output's."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    subscripts = left.split(",")
    if len(subscripts) != len(shapes):
        raise InvalidValueError(f"einsum: {equation!r} names {len(subscripts)} operands, but {len(shapes)} came")

    def expand(subscript: str, hidden: int) -> list[str]:
        if not re.fullmatch(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*", subscript):
            raise InvalidValueError(f"einsum: {subscript!r} in {equation!r} must be letters and at most one '...'")
        before, dots, after = subscript.partition("...")
        return [*before, *(str(i) for i in reversed(range(hidden)) if dots), *after]

    inputs = [expand(text, len(shape) - len(text) + 3) for text, shape in zip(subscripts, shapes, strict=True)]
    for text, labels, shape in zip(subscripts, inputs, shapes, strict=True):
        if len(labels) != len(shape):
            raise InvalidValueError(f"einsum: {text!r} in {equation!r} does not fit shape {tuple(shape)}")
    uses = Counter(label for labels in inputs for label in labels)
    if not arrow:
        right = "..." + "".join(sorted(label for label in uses if label.isalpha() and uses[label] == 1))
    output = expand(right, sum(label.isdigit() for label in uses))
    if len(set(output)) < len(output) or not set(output) <= set(uses):
        raise InvalidValueError(f"einsum: the output letters of {equation!r} must be distinct and occur in the inputs")
    return inputs, output


def _prepare(equation: str, term: _Term, shape: tuple[int, ...], sizes: dict[str, int], steps: list[_Step]) -> _Term:
    """Takes the diagonals of repeated labels, notes the sizes, and drops axes of size 1 so that they broadcast."""
    operand, labels = term
    own = dict(zip(labels, shape, strict=True))
    for label, size in zip(labels, shape, strict=True):
        if size != own[label]:
            raise InvalidValueError(f"einsum: {label!r} in {equation!r} has two sizes in {tuple(shape)}")
        if sizes.get(label, 1) == 1:
            sizes[label] = size
        elif size not in (1, sizes[label]):
            name = label if label.isalpha() else "..."
            raise InvalidValueError(f"einsum: {name!r} in {equation!r} has both size {sizes[label]} and size {size}")
    while repeated := [label for label in labels if labels.count(label) > 1]:
        first, second = [i for i, label in enumerate(labels) if label == repeated[0]][:2]
        steps.append((operand, Tensor.diagonal, (0, first, second)))
        labels = [label for i, label in enumerate(labels) if i not in (first, second)] + repeated[:1]
    if 1 in shape:
        steps.append((operand, Tensor.squeeze, ()))
    return operand, [label for label in labels if own[label] != 1]


def _sum_unneeded(term: _Term, needed: set[str], steps: list[_Step]) -> _Term:
    operand, labels = term
    if dims := [i for i, label in enumerate(labels) if label not in needed]:
        steps.append((operand, Tensor.sum, (dims,)))
    return operand, [label for label in labels if label in needed]


def _permute(term: _Term, order: list[str], steps: list[_Step]) -> None:
    if order != term[1]:
        steps.append((term[0], Tensor.permute, ([term[1].index(label) for label in order],)))


def _multiply(left: _Term, right: _Term, needed: set[str], sizes: dict[str, int], steps: list[_Step]) -> _Term:
    """Contracts two terms over the labels that they share and nothing else needs."""
    batch = [label for label in left[1] if label in right[1] and label in needed]
    summed = [label for label in left[1] if label in right[1] and label not in needed]
    rows = [label for label in left[1] if label not in right[1]]
    columns = [label for label in right[1] if label not in left[1]]

    def group(term: _Term, *groups: list[str]) -> None:
        _permute(term, [label for group in groups for label in group], steps)
        if any(len(group) != 1 for group in groups):
            steps.append((term[0], Tensor.reshape, ([math.prod(sizes[label] for label in group) for group in groups],)))

    if summed and batch and not rows and not columns:  # as matrices, these would have one row or one column each
        _permute(right, left[1], steps)
        steps.append((left[0], Tensor.mul, right[0]))
        return _sum_unneeded(left, needed, steps)
    group(left, batch, rows, summed)
    group(right, batch, summed, columns)
    labels = batch + rows + columns
    steps.append((left[0], Tensor.bmm if summed else Tensor.mul, right[0]))
    steps.append((left[0], Tensor.reshape, ([sizes[label] for label in labels],)))
    return left[0], labels
