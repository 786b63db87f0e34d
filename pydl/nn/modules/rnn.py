"""Recurrent layers, and their cells for one step at a time."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import pydl
from pydl._C import InvalidTypeError, InvalidValueError, Tensor, _recurrent
from pydl._C.nn import dropout as drop
from pydl.nn import _checks, init
from pydl.nn.modules._projection import projected_lstm
from pydl.nn.modules.module import Device, DType, Module, new_parameter
from pydl.nn.parameter import Parameter
from pydl.nn.utils.rnn import PackedSequence, _sequence_count

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNBase", "RNNCell", "RNNCellBase"]

_GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "GRU": 3, "LSTM": 4}
_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")

State = Tensor | Sequence[Tensor]


class _Recurrent(Module):
    """What layers and cells share. Inside, a state is the list [h] or [h, c], or [] for zeros."""

    proj_size = 0

    def __init__(self, mode: str, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        op = type(self).__name__
        _checks.one_of(op, "mode", mode, _GATES)
        self.mode = mode
        self.input_size = _checks.integer(op, "input_size", input_size, 0)
        self.hidden_size = _checks.integer(op, "hidden_size", hidden_size, 1)
        self.bias = bias

    def _add_weights(self, suffix: str, inputs: int, device: Device, dtype: DType) -> None:
        width = _GATES[self.mode] * self.hidden_size
        shapes = (width, inputs), (width, self.proj_size or self.hidden_size), (width,), (width,)
        for name, shape in zip(_WEIGHTS, shapes, strict=True):
            wanted = self.bias or len(shape) == 2
            self.register_parameter(name + suffix, new_parameter(shape, device, dtype) if wanted else None)
        if self.proj_size:
            self.register_parameter(
                f"weight_hr{suffix}", new_parameter((self.proj_size, self.hidden_size), device, dtype)
            )

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.hidden_size)
        for parameter in self.parameters(recurse=False):
            init.uniform_(parameter, -bound, bound)

    def _initial_state(self, hx: State | None, input: Tensor, shape: tuple[int, ...]) -> list[Tensor]:
        if hx is None:
            return []
        names = "hc" if self.mode == "LSTM" else "h"
        state = list(hx) if self.mode == "LSTM" and isinstance(hx, tuple | list) else [hx]
        tensors = [part for part in state if isinstance(part, Tensor)]
        if not len(state) == len(tensors) == len(names):
            expected = "a pair of tensors (h, c)" if self.mode == "LSTM" else "one tensor"
            raise InvalidTypeError(f"{type(self).__name__}: hx must be {expected}, not this {type(hx).__name__}")
        for name, part in zip(names, tensors, strict=True):
            wanted = (*shape[:-1], self.proj_size) if self.proj_size and name == "h" else shape
            if part.shape != wanted:
                raise InvalidValueError(
                    f"{type(self).__name__}: for an input of shape {tuple(input.shape)}, {name} must have shape "
                    f"{wanted}, not {tuple(part.shape)}"
                )
        return tensors

    def _final_state(self, state: list[Tensor]) -> Any:
        return tuple(state) if self.mode == "LSTM" else state[0]

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}"


def _plain_mode(op: str, nonlinearity: str) -> str:
    _checks.one_of(op, "nonlinearity", nonlinearity, ("tanh", "relu"))
    return f"RNN_{nonlinearity.upper()}"


class RNNBase(_Recurrent):
    """Stacked recurrent layers. With D directions, `layer(input, hx)` gives `(output, final state)`.

    The input is (steps, batch, input_size), with `batch_first` (batch, steps, input_size), or (steps, input_size), or
    a `PackedSequence`. The output is alike, with D * hidden_size features. A state is (num_layers * D, batch,
    hidden_size) even with `batch_first`, and zeros by default. `dropout` applies between layers. All parameters start
    uniform within ±1 / sqrt(hidden_size). An LSTM with `proj_size` projects its output and its h to that size.
    """

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(mode, input_size, hidden_size, bias)
        op = type(self).__name__
        if proj_size and (mode != "LSTM" or not 0 < proj_size < hidden_size):
            raise InvalidValueError(f"{op}: proj_size is for an LSTM, and must be below hidden_size, not {proj_size}")
        if isinstance(dropout, bool) or not 0 <= dropout <= 1:
            raise InvalidValueError(f"{op}: dropout must be a number between 0 and 1, not {dropout}")
        self.num_layers = _checks.integer(op, "num_layers", num_layers, 1)
        if dropout and self.num_layers == 1:
            warnings.warn(f"{op}: dropout applies between layers, so it has no effect with num_layers=1", stacklevel=3)
        self.batch_first, self.dropout, self.bidirectional = batch_first, float(dropout), bidirectional
        self.proj_size = _checks.integer(op, "proj_size", proj_size)
        directions = ("", "_reverse") if bidirectional else ("",)
        self._suffixes = [[f"_l{layer}{way}" for way in directions] for layer in range(self.num_layers)]
        for layer, suffixes in enumerate(self._suffixes):
            for suffix in suffixes:
                inputs = len(directions) * (self.proj_size or self.hidden_size) if layer else self.input_size
                self._add_weights(suffix, inputs, device, dtype)
        self.reset_parameters()

    @property
    def all_weights(self) -> list[list[Parameter]]:
        """The parameters of each layer and direction."""
        names = (_WEIGHTS if self.bias else _WEIGHTS[:2]) + (("weight_hr",) if self.proj_size else ())
        return [[getattr(self, name + suffix) for name in names] for suffixes in self._suffixes for suffix in suffixes]

    def flatten_parameters(self) -> None:
        """Does nothing: the kernels read the parameters wherever they lie."""

    def forward(self, input: Tensor | PackedSequence, hx: State | None = None) -> tuple[Any, Any]:
        count = self.num_layers * len(self._suffixes[0])
        if isinstance(input, PackedSequence):
            shape = count, _sequence_count(input), self.hidden_size
            if hx is None:  # only the state tells the op of empty sequences
                state = [input.data.new_zeros(shape)] * (2 if self.mode == "LSTM" else 1)
                if self.proj_size:
                    state[0] = state[0][..., : self.proj_size]
            else:
                state = _reordered(self._initial_state(hx, input.data, shape), input.sorted_indices)
            output, state = self._run(input.data, input.batch_sizes, state)
            return input._replace(data=output), self._final_state(_reordered(state, input.unsorted_indices))

        _checks.axis_count(type(self).__name__, input, 2, 3)
        if input.ndim == 2:
            state = self._initial_state(hx, input, (count, self.hidden_size))
            output, state = self._run(input.unsqueeze(1), None, [part.unsqueeze(1) for part in state])
            return output.squeeze(1), self._final_state([part.squeeze(1) for part in state])

        state = self._initial_state(hx, input, (count, input.shape[0 if self.batch_first else 1], self.hidden_size))
        output, state = self._run(input.transpose(0, 1) if self.batch_first else input, None, state)
        return output.transpose(0, 1) if self.batch_first else output, self._final_state(state)

    def _run(self, x: Tensor, batch_sizes: Tensor | None, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        stacked = self.num_layers > 1
        initial = [part.chunk(self.num_layers) if stacked else [part] for part in state]
        finals: list[list[Tensor]] = []
        for layer, suffixes in enumerate(self._suffixes):
            if finals and self.dropout:
                x = drop(x, self.dropout, self.training)
            weights = [getattr(self, name + suffix) for suffix in suffixes for name in _WEIGHTS]
            start = [parts[layer] for parts in initial]
            if self.proj_size:
                projections = [getattr(self, f"weight_hr{suffix}") for suffix in suffixes]
                x, *final = projected_lstm(x, batch_sizes, start, weights, projections)
            else:
                x, *final = _recurrent(self.mode, x, batch_sizes, start, weights)
            finals.append(final)
        return x, [pydl.cat(parts) for parts in zip(*finals, strict=True)] if stacked else finals[0]

    def extra_repr(self) -> str:
        changed = self._changed(proj_size=0, num_layers=1, bias=True, batch_first=False, dropout=0, bidirectional=False)
        return super().extra_repr() + changed


def _reordered(state: list[Tensor], order: Tensor | None) -> list[Tensor]:
    return state if order is None else [part.index_select(1, order) for part in state]


class RNN(RNNBase):
    """h' = tanh or relu(W_ih x + b_ih + W_hh h + b_hh). `RNNBase` gives the shapes and the other arguments."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(_plain_mode("RNN", nonlinearity), input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity


class LSTM(RNNBase):
    """Long short-term memory with gates i, f, g, o and the state (h, c). `RNNBase` gives the shapes and arguments."""

    def __init__(self, input_size: int, hidden_size: int, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", input_size, hidden_size, *args, **kwargs)


class GRU(RNNBase):
    """Gated recurrent units with gates r, z, n. `RNNBase` gives the shapes and the other arguments."""

    def __init__(self, input_size: int, hidden_size: int, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", input_size, hidden_size, *args, **kwargs)


class RNNCellBase(_Recurrent):
    """One step: `cell(input, hx)` takes ([batch,] input_size) and gives the next state, ([batch,] hidden_size)."""

    weight_ih: Parameter  # (gates * hidden_size, input_size)
    weight_hh: Parameter  # (gates * hidden_size, hidden_size)
    bias_ih: Parameter | None
    bias_hh: Parameter | None

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool, num_chunks: int, device: Device = None, dtype: DType = None
    ) -> None:
        modes = {1: "RNN_TANH", 3: "GRU", 4: "LSTM"}
        _checks.one_of(type(self).__name__, "num_chunks", num_chunks, modes)
        super().__init__(modes[num_chunks], input_size, hidden_size, bias)
        self._add_weights("", self.input_size, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: State | None = None) -> Any:
        _checks.axis_count(type(self).__name__, input, 1, 2)
        state = self._initial_state(hx, input, (*input.shape[:-1], self.hidden_size))
        weights = self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh
        if input.ndim == 2:
            return self._final_state(_recurrent(self.mode, input, None, state, weights)[1:])
        state = _recurrent(self.mode, input.unsqueeze(0), None, [part.unsqueeze(0) for part in state], weights)[1:]
        return self._final_state([part.squeeze(0) for part in state])

    def extra_repr(self) -> str:
        return super().extra_repr() + self._changed(bias=True)


class RNNCell(RNNCellBase):
    """One step of an `RNN`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.mode, self.nonlinearity = _plain_mode("RNNCell", nonlinearity), nonlinearity

    def extra_repr(self) -> str:
        return super().extra_repr() + self._changed(nonlinearity="tanh")


class LSTMCell(RNNCellBase):
    """One step of an `LSTM`. The state is the pair (h, c)."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Device = None, dtype: DType = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 4, device, dtype)


class GRUCell(RNNCellBase):
    """One step of a `GRU`."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Device = None, dtype: DType = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 3, device, dtype)
