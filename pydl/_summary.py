"""A table of a model's layers."""

import random
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from copy import copy
from typing import Any, NamedTuple

import numpy as np

import pydl
from pydl._C import Generator, InvalidTypeError, Tensor, _default_generator
from pydl.nn import Module, Parameter, _checks


class Layer(NamedTuple):
    """A row of a summary."""

    name: str  # the dotted path; "" is the model itself
    kind: str
    shapes: list[tuple[int, ...]]  # of the tensors that its first call returned
    parameters: int  # its own that no earlier row counted, and those of the layers below it that are not shown
    calls: int


class Summary(str):
    """The text of the table, with its figures as attributes."""

    layers: list[Layer]
    parameters: int
    trainable: int

    def __repr__(self) -> str:
        return str(self)


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(item)


def _scratch(value: Any, copies: dict[int, Any]) -> Any:
    """`value` with copies for the tensors and plain containers in it. What occurs twice is copied once."""
    if id(value) not in copies:
        if isinstance(value, Tensor):
            data = value.detach().clone()
            copies[id(value)] = Parameter(data, value.requires_grad) if isinstance(value, Parameter) else data
        elif isinstance(value, list | dict):
            copies[id(value)] = container = copy(value)
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                container[key] = _scratch(item, copies)
        elif type(value) is tuple:
            copies[id(value)] = tuple(_scratch(item, copies) for item in value)
    return copies.get(id(value), value)


@contextmanager
def _preserved(model: Module, inputs: Any) -> Iterator[None]:
    """Let the block work on copies of the modules' attributes, and then put back those and the random streams."""
    saved = [(vars(module), dict(vars(module))) for module in model.modules()]
    values = [value for _, attributes in saved for value in attributes.values()]
    tensors = [*model.parameters(), *model.buffers(), *_tensors(inputs)]
    generators = [_default_generator(device) for device in {pydl.device("cpu"), *(each.device for each in tensors)}]
    copies: dict[int, Any] = {}
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state(legacy=False))
        for generator in generators + [value for value in values if isinstance(value, Generator)]:
            undo.callback(generator.set_state, generator.get_state())
        for live, attributes in saved:
            undo.callback(live.update, attributes)
            undo.callback(live.clear)
            live.update(_scratch(attributes, copies))
        yield


def _arguments(model: Module, input: Any) -> tuple[Any, ...]:
    if type(input) in (tuple, list, pydl.Size) and input and all(isinstance(size, int) for size in input):
        like = next((parameter for parameter in model.parameters() if parameter.is_floating_point()), pydl.empty(0))
        return (like.new_zeros(tuple(input)),)
    return input if type(input) is tuple else (input,)


def _table(layers: list[Layer], footer: str) -> str:
    rows = [("layer", "type", "output", "parameters")]
    for layer in layers:
        name = "  " * (layer.name.count(".") + 1) + layer.name.rpartition(".")[2] if layer.name else "(model)"
        output = ", ".join(map(str, layer.shapes)) + (f", {layer.calls} calls" if layer.calls > 1 else "")
        rows.append((name, layer.kind, output.removeprefix(", "), f"{layer.parameters:,}" if layer.parameters else ""))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<<>", widths, strict=True)).rstrip()
        for row in rows
    ]
    rule = "-" * len(lines[0])
    return "\n".join([lines[0], rule, *lines[1:], rule, footer])


def summary(model: Module, input: Any, *, depth: int | None = None, **kwargs: Any) -> Summary:
    """A table, to print, of the layers of `model` with their output shapes and numbers of parameters.

    `input` is a batch, its shape, or a tuple of arguments; `kwargs` go to the model too. Layers more than `depth`
    levels down are counted with their parents. The model runs once, in evaluation mode and on copies of its tensors,
    so its state, its mode and the random streams stay as they are.
    """
    if not isinstance(model, Module):
        remedy = "; pass its .network" if hasattr(type(model), "network") else ""
        raise InvalidTypeError(f"summary: model must be an nn.Module, not a {type(model).__name__}{remedy}")
    if depth is not None:
        _checks.integer("summary", "depth", depth, 0)
    arguments = _arguments(model, input)
    outputs: dict[Module, list[list[tuple[int, ...]]]] = {}  # for each module, the shapes from each call

    def record(module: Module, _: Any, output: Any) -> None:
        outputs.setdefault(module, []).append([tuple(tensor.shape) for tensor in _tensors(output)])

    with _preserved(model, (arguments, kwargs)), pydl.no_grad():
        for module in model.modules():
            module.register_forward_hook(record)
        model.eval()
        model(*_scratch(arguments, {}), **_scratch(kwargs, {}))

    layers: list[Layer] = []
    counted: set[int] = set()
    for name, module in model.named_modules():
        level = name.count(".") + 1 if name else 0
        if depth is None or level <= depth:
            new = [parameter for parameter in module.parameters(level == depth) if id(parameter) not in counted]
            counted.update(map(id, new))
            calls = outputs.get(module, [])
            count = sum(parameter.numel() for parameter in new)
            layers.append(Layer(name, type(module).__name__, calls[0] if calls else [], count, len(calls)))

    total = sum(layer.parameters for layer in layers)
    trainable = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
    result = Summary(_table(layers, f"{total:,} parameters, {trainable:,} trainable"))
    result.layers, result.parameters, result.trainable = layers, total, trainable
    return result
