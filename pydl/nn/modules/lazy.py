"""Layers that take their input size from their first input, or from a loaded state, and then become the usual ones."""

from typing import Any, ClassVar

from pydl._C import Tensor
from pydl.nn.modules.batchnorm import BatchNorm1d, BatchNorm2d
from pydl.nn.modules.conv import Conv1d, Conv2d, ConvTranspose2d
from pydl.nn.modules.linear import Linear
from pydl.nn.modules.module import Module

__all__ = ["LazyBatchNorm1d", "LazyBatchNorm2d", "LazyConv1d", "LazyConv2d", "LazyConvTranspose2d", "LazyLinear"]


class _Lazy(Module):
    """Starts as the usual layer of input size 0. Its parameters keep their identity, so an optimiser may have them."""

    _size_name: ClassVar[str] = "in_channels"
    _input_axis: ClassVar[int]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, *args, **kwargs)  # type: ignore[call-arg]
        self._arguments = args, kwargs
        self._waiting = [
            self.register_forward_pre_hook(_size_from_input, with_kwargs=True),
            self.register_load_state_dict_pre_hook(_size_from_state),
        ]

    def _size_of(self, saved: Tensor) -> int:
        """The input size of a layer with this weight."""
        if saved.ndim == 1 or getattr(self, "transposed", False):
            return len(saved)
        return saved.size(1) * getattr(self, "groups", 1)

    def _become(self, size: int) -> None:
        usual: Any = next(cls for cls in type(self).__mro__ if not issubclass(cls, _Lazy))
        args, kwargs = self._arguments
        for name, tensor in usual(size, *args, **kwargs).state_dict().items():
            own = getattr(self, name)
            own.data = tensor.to(own)
        setattr(self, self._size_name, size)
        for hook in self._waiting:
            hook.remove()
        del self._arguments, self._waiting
        if type(self).__module__ == __name__:  # a user's subclass keeps its methods
            self.__class__ = usual


def _size_from_input(layer: _Lazy, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    layer._become((args[0] if args else kwargs["input"]).size(layer._input_axis))


def _size_from_state(layer: _Lazy, state: dict[str, Any], prefix: str, *rest: object) -> None:
    saved = state.get(prefix + "weight", state.get(prefix + "running_mean"))
    if isinstance(saved, Tensor) and saved.numel():
        layer._become(layer._size_of(saved))


class LazyLinear(_Lazy, Linear):
    """`Linear` without its `in_features`."""

    _size_name, _input_axis = "in_features", -1


class LazyConv1d(_Lazy, Conv1d):
    """`Conv1d` without its `in_channels`."""

    _input_axis = -2


class LazyConv2d(_Lazy, Conv2d):
    """`Conv2d` without its `in_channels`."""

    _input_axis = -3


class LazyConvTranspose2d(_Lazy, ConvTranspose2d):
    """`ConvTranspose2d` without its `in_channels`."""

    _input_axis = -3


class LazyBatchNorm1d(_Lazy, BatchNorm1d):
    """`BatchNorm1d` without its `num_features`."""

    _size_name, _input_axis = "num_features", 1


class LazyBatchNorm2d(_Lazy, BatchNorm2d):
    """`BatchNorm2d` without its `num_features`."""

    _size_name, _input_axis = "num_features", 1
