"""einsum, as a chain of batched matrix products."""

import math
import re
from collections import Counter
from itertools import combinations
from typing import Any

from pydl._C import InvalidValueError, Tensor
from pydl._tensor._common import variadic

__all__ = ["einsum"]

# A label is a letter, or for an axis under "..." its distance from the last such axis, as digits.
_Term = tuple[Tensor, list[str]]


def einsum(equation: str, *operands: Any) -> Tensor:
    """Sums products of the operands' elements over the letters that the output lacks, as in "bij,bjk->bik".

    "..." stands for axes that broadcast. Without "->", the output has the letters used once, in alphabetical order.
    """
    tensors = variadic(operands)
    inputs, output = _parse(equation, tensors)
    sizes: dict[str, int] = {}
    terms = [_prepare(equation, tensor, labels, sizes) for tensor, labels in zip(tensors, inputs, strict=True)]

    def needed_after(*used: int) -> set[str]:
        return set(output).union(*(labels for i, (_, labels) in enumerate(terms) if i not in used))

    def result_size(pair: tuple[int, int]) -> int:
        return math.prod(sizes[label] for label in {*terms[pair[0]][1], *terms[pair[1]][1]} & needed_after(*pair))

    terms = [_sum_unneeded(term, needed_after(i)) for i, term in enumerate(terms)]
    while len(terms) > 1:
        i, j = min(combinations(range(len(terms)), 2), key=result_size)
        terms[i] = _multiply(terms[i], terms[j], needed_after(i, j), sizes)
        del terms[j]
    result, labels = terms[0]
    if len(inputs) == 1 and not set(inputs[0]) <= set(output):
        result = result.clone()  # a sum over axes of size 1 is still a view here
    result = result.permute([labels.index(label) for label in output if label in labels])
    return result.reshape([sizes[label] for label in output])


def _parse(equation: str, tensors: Any) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand's axes and of the output's."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    subscripts = left.split(",")
    if len(subscripts) != len(tensors):
        raise InvalidValueError(f"einsum: {equation!r} names {len(subscripts)} operands, but {len(tensors)} came")

    def expand(subscript: str, hidden: int) -> list[str]:
        if not re.fullmatch(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*", subscript):
            raise InvalidValueError(f"einsum: {subscript!r} in {equation!r} must be letters and at most one '...'")
        before, dots, after = subscript.partition("...")
        return [*before, *(str(i) for i in reversed(range(hidden)) if dots), *after]

    inputs = [expand(text, tensor.ndim - len(text) + 3) for text, tensor in zip(subscripts, tensors, strict=True)]
    for text, labels, tensor in zip(subscripts, inputs, tensors, strict=True):
        if len(labels) != tensor.ndim:
            raise InvalidValueError(f"einsum: {text!r} in {equation!r} does not fit shape {tuple(tensor.shape)}")
    uses = Counter(label for labels in inputs for label in labels)
    if not arrow:
        right = "..." + "".join(sorted(label for label in uses if label.isalpha() and uses[label] == 1))
    output = expand(right, sum(label.isdigit() for label in uses))
    if len(set(output)) < len(output) or not set(output) <= set(uses):
        raise InvalidValueError(f"einsum: the output letters of {equation!r} must be distinct and occur in the inputs")
    return inputs, output


def _prepare(equation: str, tensor: Tensor, labels: list[str], sizes: dict[str, int]) -> _Term:
    """Takes the diagonals of repeated labels, notes the sizes, and drops axes of size 1 so that they broadcast."""
    while repeated := [label for label in labels if labels.count(label) > 1]:
        first, second = [i for i, label in enumerate(labels) if label == repeated[0]][:2]
        if tensor.size(first) != tensor.size(second):
            raise InvalidValueError(f"einsum: {repeated[0]!r} in {equation!r} has two sizes in {tuple(tensor.shape)}")
        tensor = tensor.diagonal(0, first, second)
        labels = [label for i, label in enumerate(labels) if i not in (first, second)] + repeated[:1]
    for label, size in zip(labels, tensor.shape, strict=True):
        if sizes.get(label, 1) == 1:
            sizes[label] = size
        elif size not in (1, sizes[label]):
            name = label if label.isalpha() else "..."
            raise InvalidValueError(f"einsum: {name!r} in {equation!r} has both size {sizes[label]} and size {size}")
    return tensor.squeeze(), [label for label, size in zip(labels, tensor.shape, strict=True) if size != 1]


def _sum_unneeded(term: _Term, needed: set[str]) -> _Term:
    tensor, labels = term
    dims = [i for i, label in enumerate(labels) if label not in needed]
    return (tensor.sum(dims) if dims else tensor), [label for label in labels if label in needed]


def _multiply(left: _Term, right: _Term, needed: set[str], sizes: dict[str, int]) -> _Term:
    """Contracts two terms over the labels that they share and nothing else needs."""
    batch = [label for label in left[1] if label in right[1] and label in needed]
    summed = [label for label in left[1] if label in right[1] and label not in needed]
    rows = [label for label in left[1] if label not in right[1]]
    columns = [label for label in right[1] if label not in left[1]]

    def grouped(term: _Term, *groups: list[str]) -> Tensor:
        permuted = term[0].permute([term[1].index(label) for group in groups for label in group])
        return permuted.reshape([math.prod(sizes[label] for label in group) for group in groups])

    a, b = grouped(left, batch, rows, summed), grouped(right, batch, summed, columns)
    labels = batch + rows + columns
    return (a.bmm(b) if summed else a * b).reshape([sizes[label] for label in labels]), labels
