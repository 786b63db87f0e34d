"""The base of all optimisers: parameter groups, per-parameter state, and saving both."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any, TypeAlias

from pydl._C import InvalidTypeError, InvalidValueError, Tensor
from pydl._tensor.sparse import zeroed

Group: TypeAlias = dict[str, Any]
Params: TypeAlias = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Group]

# A subclass's default for an option that each group must give if the constructor does not.
required = object()


def _is_number_tensor(value: object) -> bool:
    return isinstance(value, Tensor) and value.ndim == 0


def set_option(group: Group, name: str, value: Any) -> None:
    """Set an option of a group. One that is a tensor is filled in place, as a captured graph holds its address."""
    if _is_number_tensor(group.get(name)):
        group[name].detach().fill_(float(value))
    else:
        group[name] = value


def _restored(value: Any, parameter: Tensor, name: str = "") -> Any:
    """A copy of saved state, on the device of `parameter` and, but for the step count, of its type."""
    if isinstance(value, Tensor):
        dtype = parameter.dtype if value.is_floating_point() and name != "step" else value.dtype
        return value.detach().to(device=parameter.device, dtype=dtype).clone()
    if isinstance(value, dict):
        return {key: _restored(item, parameter, key) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_restored(item, parameter) for item in value)
    return value


class Optimizer:
    """Base class. A subclass passes its options as `defaults` and defines `step`.

    `params` is an iterable of tensors, of (name, tensor) pairs, or of dicts with the key "params" and options of
    their own. `param_groups` holds those dicts, and `state[parameter]` what the optimiser remembers between steps.
    """

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        self.defaults = defaults
        self.state: defaultdict[Any, Any] = defaultdict(dict)
        self.param_groups: list[Group] = []
        if isinstance(params, Tensor | dict | set) or not isinstance(params, Iterable):
            raise InvalidTypeError(
                f"{type(self).__name__}: params must be an ordered iterable of tensors or of dicts, "
                f"such as model.parameters() or [tensor], not a {type(params).__name__}"
            )
        items: list[Any] = list(params)
        if not items:
            raise InvalidValueError(
                f"{type(self).__name__} got an empty parameter list; an iterator of parameters can be read only once"
            )
        for group in items if isinstance(items[0], dict) else [{"params": items}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
        """Add parameters with options of their own; options that are left out come from `defaults`."""
        name = type(self).__name__
        if not isinstance(param_group, dict) or "params" not in param_group:
            raise InvalidTypeError(f"{name}: a parameter group must be a dict with the key 'params'")
        given = param_group["params"]
        if isinstance(given, set):
            raise InvalidTypeError(f"{name}: the order of a set changes between runs; pass the parameters as a list")
        params = [given] if isinstance(given, Tensor) else list(given)
        names = {}
        if params and all(isinstance(item, tuple) for item in params):
            names["param_names"] = [item[0] for item in params]
            params = [item[1] for item in params]
        seen = {id(parameter) for group in self.param_groups for parameter in group["params"]}
        for index, parameter in enumerate(params):
            if not isinstance(parameter, Tensor):
                raise InvalidTypeError(
                    f"{name} can only optimise tensors, but item {index} is a {type(parameter).__name__}; "
                    "pass model.parameters()"
                )
            which = f"{name}: parameter {index} of group {len(self.param_groups)}, of shape {tuple(parameter.shape)},"
            if not parameter.is_leaf:
                raise InvalidValueError(f"{which} is a non-leaf tensor, the result of an op, and gets no gradient")
            if id(parameter) in seen:
                raise InvalidValueError(f"{which} is listed more than once, and would be stepped twice")
            seen.add(id(parameter))
        options = {key: value for key, value in self.defaults.items() if key not in param_group}
        if missing := [key for key, value in options.items() if value is required]:
            raise InvalidValueError(f"{name}: a parameter group gives no value for {', '.join(missing)}")
        self._check_options(param_group | options)
        param_group.update(params=params, **names, **options)
        self.param_groups.append(param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the gradients of all parameters, or with `set_to_none=False` fill them with zeros."""
        for group in self.param_groups:
            for parameter in group["params"]:
                if set_to_none:
                    parameter.grad = None
                elif (grad := parameter.grad) is not None:
                    parameter.grad = zeroed(grad)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters from their gradients. `closure` computes the loss anew, which is returned."""
        raise NotImplementedError(f"{type(self).__name__} must define step()")

    def state_dict(self) -> dict[str, Any]:
        """The options and state, with parameters replaced by their positions. The tensors are not copied."""
        # A subclass may keep state that belongs to no parameter under a name.
        state: dict[Any, Any] = {key: value for key, value in self.state.items() if isinstance(key, str)}
        groups = []
        count = 0
        for group in self.param_groups:
            positions = range(count, count + len(group["params"]))
            count = positions.stop
            groups.append(group | {"params": list(positions)})
            for position, parameter in zip(positions, group["params"], strict=True):
                if self.state.get(parameter):
                    state[position] = dict(self.state[parameter])
        return {"state": state, "param_groups": groups}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take copies of the options and state of `state_dict`. If they do not fit, nothing is changed."""
        name = f"{type(self).__name__}.load_state_dict"
        if not {"state", "param_groups"} <= state_dict.keys():
            raise InvalidValueError(f"{name} needs the keys 'state' and 'param_groups', but got {[*state_dict][:8]}")
        saved_groups = state_dict["param_groups"]
        saved_sizes = [len(group["params"]) for group in saved_groups]
        sizes = [len(group["params"]) for group in self.param_groups]
        if saved_sizes != sizes:
            raise InvalidValueError(f"{name}: the saved groups have {saved_sizes} parameters, but these have {sizes}")

        named = {key: deepcopy(value) for key, value in state_dict["state"].items() if isinstance(key, str)}
        state: defaultdict[Any, Any] = defaultdict(dict, named)
        for group, saved in zip(self.param_groups, saved_groups, strict=True):
            if missing := sorted(self._required_options() - saved.keys()):
                raise InvalidValueError(f"{name}: the saved options lack {missing}: it is another kind of optimiser's")
            for parameter, position in zip(group["params"], saved["params"], strict=True):
                if position in state_dict["state"]:
                    state[parameter] = _restored(state_dict["state"][position], parameter)
                    self._adopt_state(state[parameter], parameter, position)
        self.state = state
        for group, saved in zip(self.param_groups, saved_groups, strict=True):
            for key, value in saved.items():
                if key != "params":
                    set_option(group, key, value.item() if _is_number_tensor(value) else value)

    def _check_options(self, group: Group) -> None:
        """Raise if the options of a new group are out of range."""

    def _required_options(self) -> set[str]:
        """The options that a saved group has if it is this kind of optimiser's."""
        return set()

    def _adopt_state(self, state: dict[str, Any], parameter: Tensor, position: int) -> None:
        """Check the loaded state of one parameter, and adjust it in place."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for index, group in enumerate(self.param_groups):
            lines.append(f"Parameter Group {index}")
            lines += [f"    {key}: {group[key]}" for key in sorted(group) if key != "params"]
        return "\n".join([*lines, ")"])
