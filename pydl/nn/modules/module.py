"""The base class of layers and models."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydl import _C, _budget
from pydl._C import InvalidTypeError, InvalidValueError, Tensor
from pydl._keywords import or_default
from pydl._tensor.sparse import zeroed
from pydl._tensor.storage import UnsupportedDType
from pydl.nn.modules import _members, _state
from pydl.nn.modules._hooks import Hook, call_with_hooks
from pydl.nn.parameter import Buffer, Parameter

__all__ = ["Module"]

Device = _C.device | str | None
DType = _C.dtype | None


class Module(_C._Forwarder):
    """A function with state. Subclasses assign parameters and other modules as attributes, and define `forward`."""

    training: bool
    _parameter_names: dict[str, bool]
    _buffer_names: dict[str, bool]  # whether each belongs in the state dict
    _module_names: dict[str, bool]
    _call_hooks: list[Hook]
    _state_hooks: list[Hook]
    _shown: ClassVar[tuple[str, ...]] = ()  # the attributes that `extra_repr` lists
    _optional_state: ClassVar[tuple[str, ...]] = ()  # the tensors that a loaded state may lack

    def __init__(self) -> None:
        self.__dict__.update(
            training=True, _parameter_names={}, _buffer_names={}, _module_names={}, _call_hooks=[], _state_hooks=[]
        )

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """The computation. Call the module rather than this method, or hooks are skipped."""
        raise NotImplementedError(f"{type(self).__name__} does not define forward()")

    # A call goes from the extension straight to `forward`, or here if there are hooks.
    def _forward_with_hooks(self, /, *args: Any, **kwargs: Any) -> Any:
        return call_with_hooks(self, args, kwargs)

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """A speed hint, which changes nothing."""

    if TYPE_CHECKING:

        def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

        def __getattr__(self, name: str) -> Any: ...

    # Members

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = self.__dict__
        if isinstance(value, Parameter) or name in attributes.get("_parameter_names", ()):
            _members.register(self, "parameter", name, value, Parameter, replace=True)
        elif isinstance(value, Module) or name in attributes.get("_module_names", ()):
            _members.register(self, "module", name, value, Module, replace=True)
        elif isinstance(value, Buffer):
            _members.register(self, "buffer", name, value.detach(), Tensor, replace=True)
            self._buffer_names[name] = value.persistent
        elif name in attributes.get("_buffer_names", ()):
            _members.register(self, "buffer", name, value, Tensor)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        _members.forget(self, name)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A shallow copy has attributes of its own, so it needs its own lists of them.
        self.__dict__.update(state, **{names: dict(state[names]) for names in _members.REGISTRIES.values()})

    @property
    def _parameters(self) -> _members.Members:
        return _members.Members(self.__dict__, self._parameter_names)

    @property
    def _buffers(self) -> _members.Members:
        return _members.Members(self.__dict__, self._buffer_names)

    @property
    def _modules(self) -> _members.Members:
        return _members.Members(self.__dict__, self._module_names)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Adds a parameter, or with None reserves its name."""
        _members.register(self, "parameter", name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Adds a tensor that moves with the module but is not trained. If `persistent`, it is saved too."""
        _members.register(self, "buffer", name, tensor, Tensor)
        self._buffer_names[name] = persistent

    def add_module(self, name: str, module: Module | None) -> None:
        """Adds a child."""
        _members.register(self, "module", name, module, Module)

    register_module = add_module

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path; "" is this one."""
        return self._member(target, "module") if target else self

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Puts `module` at a dotted path. With `strict`, there must be one there already."""
        if strict:
            self._member(target, "module")
        path, _, name = target.rpartition(".")
        self.get_submodule(path).add_module(name, module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path."""
        return self._member(target, "parameter")

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted path."""
        return self._member(target, "buffer")

    def _member(self, target: str, kind: str) -> Any:
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        if name not in getattr(owner, _members.REGISTRIES[kind]):
            raise AttributeError(f"{type(owner).__name__} has no {kind} {name!r}")
        return getattr(owner, name)

    # Walking the tree. A tensor or module that is held twice comes once, under its first name.

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, parents first, with their dotted paths."""
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name in self._module_names:
            if (child := self.__dict__[name]) is not None:
                yield from child.named_modules(memo, f"{prefix}.{name}" if prefix else name, remove_duplicate)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules directly below this one, with their names."""
        return self._named("_module_names", "", recurse=False, remove_duplicate=True)

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters, with their dotted paths."""
        return self._named("_parameter_names", prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers, with their dotted paths."""
        return self._named("_buffer_names", prefix, recurse, remove_duplicate)

    def _named(self, registry: str, prefix: str, recurse: bool, remove_duplicate: bool) -> Iterator[tuple[str, Any]]:
        seen = set()
        for path, module in self.named_modules(None, prefix, remove_duplicate) if recurse else [(prefix, self)]:
            attributes = module.__dict__
            for name in attributes[registry]:
                member = attributes[name]
                if member is not None and not (remove_duplicate and id(member) in seen):
                    seen.add(id(member))
                    yield f"{path}.{name}" if path else name, member

    def modules(self) -> Iterator[Module]:
        """This module and all below it."""
        return (module for _, module in self.named_modules())

    def children(self) -> Iterator[Module]:
        """The modules directly below this one."""
        return (child for _, child in self.named_children())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """What an optimiser takes."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """The state that is not trained, such as running means."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Calls `fn` on every module, children before their parent."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Modes

    def train(self, mode: bool = True) -> Self:
        """Switches dropout and batch statistics on or off, here and below."""
        if not isinstance(mode, bool):
            raise InvalidValueError(f"train: mode must be True or False, not {type(mode).__name__}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """`train(False)`."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freezes or thaws every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the parameters' gradients, or fills them with zeros."""
        for parameter in self.parameters():
            if set_to_none:
                parameter.grad = None
            elif parameter.grad is not None:
                parameter.grad = zeroed(parameter.grad)

    # Conversion

    def to(
        self,
        device: Device | _C.dtype | Tensor | int = None,
        dtype: DType = None,
        non_blocking: bool = False,
        *,
        memory_format: _C.memory_format | None = None,
    ) -> Self:
        """Converts parameters, gradients and buffers in place, to a device, a dtype or those of a tensor.

        `dtype` applies to floating-point tensors only, and `memory_format` to those of 4 axes.
        """
        for given in (device, dtype):
            if isinstance(given, UnsupportedDType):
                given.refuse()
        if isinstance(device, Tensor):
            dtype, device = device.dtype, device.device
        elif isinstance(device, _C.dtype):
            device, dtype = None, device
        if dtype is not None and not dtype.is_floating_point:
            raise InvalidTypeError(f"Module.to: dtype must be a floating-point one, not {dtype.name}")
        place = f"cuda:{device}" if isinstance(device, int) else device

        def convert(tensor: Tensor) -> Tensor:
            kind = dtype if dtype is not None and tensor.is_floating_point() else tensor.dtype
            tensor = tensor.to(tensor.device if place is None else place, kind)
            if tensor.ndim == 4 and memory_format not in (None, _C.preserve_format):
                return tensor.contiguous(memory_format=memory_format)
            return tensor

        return self._apply(convert)

    def _apply(self, fn: Callable[[Tensor], Tensor]) -> Self:
        # Parameters keep their identity, so optimisers and ties between layers stay valid.
        for parameter in self.parameters():
            data, grad = fn(parameter.detach()), parameter.grad
            parameter.grad = None
            parameter.data = data
            if grad is not None:
                parameter.grad = fn(grad.detach())
        converted = {id(buffer): (buffer, fn(buffer)) for buffer in self.buffers()}
        for module in self.modules():
            for name, buffer in module._buffers.items():
                if buffer is not None:
                    module.__dict__[name] = converted[id(buffer)][1]
        return self

    def cpu(self) -> Self:
        """`to("cpu")`."""
        return self.to("cpu")

    def cuda(self, device: Device | int = None) -> Self:
        """`to("cuda")`, or to the given GPU."""
        return self.to("cuda" if device is None else device)

    def float(self) -> Self:
        """`to(float32)`."""
        return self.to(_C.float32)

    def double(self) -> Self:
        """`to(float64)`."""
        return self.to(_C.float64)

    def half(self) -> Self:
        """Raises: there are no float16 tensors."""
        return self._apply(Tensor.half)

    def type(self, dst_type: Any) -> Self:
        """Converts every parameter and buffer, integer ones included, to a dtype or a class such as FloatTensor."""
        return self._apply(lambda tensor: tensor.type(dst_type))

    def share_memory(self) -> Self:
        """Raises: other processes would train on copies. `pydl.distributed` trains on several."""
        return self._apply(Tensor.share_memory_)

    # State

    def state_dict(
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Parameters and persistent buffers by dotted path. They share memory with the module: copy them to keep them.

        A subclass that defines `get_extra_state()` and `set_extra_state(state)` gets a key `_extra_state` too.
        """
        state: dict[str, Any] = OrderedDict() if destination is None else destination
        _state.save(self, state, prefix, keep_vars)
        return state

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> _state.IncompatibleKeys:
        """Copies a state in, or with `assign` adopts its tensors. With `strict`, the keys must match exactly."""
        return _state.load(self, state_dict, strict, assign)

    # Hooks. One that runs during a call may return a replacement for its last argument, unless stated.

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> Hook:
        """`hook(module, args)` runs before `forward`. With `with_kwargs` it takes and returns `args, kwargs`."""
        return Hook(self._call_hooks, "pre_forward", hook, prepend, with_kwargs)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> Hook:
        """`hook(module, args, [kwargs,] output)` runs after `forward`; with `always_call`, even if that raised."""
        return Hook(self._call_hooks, "forward", hook, prepend, with_kwargs, always_call)

    def register_full_backward_pre_hook(self, hook: Callable[..., Any], prepend: bool = False) -> Hook:
        """`hook(module, grad_output)` runs before the module's backward."""
        return Hook(self._call_hooks, "pre_backward", hook, prepend)

    def register_full_backward_hook(self, hook: Callable[..., Any], prepend: bool = False) -> Hook:
        """`hook(module, grad_input, grad_output)` runs after the module's backward, and may replace `grad_input`."""
        return Hook(self._call_hooks, "backward", hook, prepend)

    register_backward_hook = register_full_backward_hook

    def register_state_dict_pre_hook(self, hook: Callable[..., Any]) -> Hook:
        """`hook(module, prefix, keep_vars)` runs before the state is read."""
        return Hook(self._state_hooks, "pre_save", hook)

    def register_state_dict_post_hook(self, hook: Callable[..., Any]) -> Hook:
        """`hook(module, state_dict, prefix, metadata)` may edit the state that was read."""
        return Hook(self._state_hooks, "save", hook)

    def register_load_state_dict_pre_hook(self, hook: Callable[..., Any]) -> Hook:
        """`hook(module, state_dict, prefix, metadata, strict, missing, unexpected, errors)` may edit a loaded state."""
        return Hook(self._state_hooks, "pre_load", hook)

    def register_load_state_dict_post_hook(self, hook: Callable[..., Any]) -> Hook:
        """`hook(module, incompatible_keys)` runs after loading, and may edit the lists of keys."""
        return Hook(self._state_hooks, "load", hook)

    # Printing

    def extra_repr(self) -> str:
        """What `repr` shows between the brackets, before the children."""
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._shown)

    def _changed(self, **defaults: object) -> str:
        """The text `, name=value` for each attribute that is not at its default."""
        return "".join(f", {name}={value}" for name in defaults if (value := getattr(self, name)) != defaults[name])

    def _get_name(self) -> str:
        return type(self).__name__

    def _child_lines(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        extra, children = self.extra_repr(), self._child_lines()
        if not children and "\n" not in extra:
            return f"{self._get_name()}({extra})"
        body = "\n".join([extra, *children] if extra else children).replace("\n", "\n  ")
        return f"{self._get_name()}(\n  {body}\n)"


def new_parameter(shape: tuple[int, ...], device: Device, dtype: DType) -> Parameter:
    """A parameter whose values are yet to be set."""
    _budget.charge(shape)
    return Parameter(_C.empty(shape, device=or_default(device), dtype=dtype))
