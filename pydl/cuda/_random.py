"""The default generator of each GPU. `pydl.manual_seed` seeds these too."""

from collections.abc import Iterable

from pydl import _C
from pydl.cuda._devices import Device, device_count, index_of, is_available


def generator_of(device: Device) -> _C.Generator:
    """The default generator of a GPU."""
    return _C._default_generator(_C.device("cuda", index_of(device)))


def manual_seed(seed: int) -> None:
    """Seed the current GPU. Without one, this does nothing."""
    if is_available():
        generator_of(None).manual_seed(seed)


def manual_seed_all(seed: int) -> None:
    """Seed every GPU."""
    for index in range(device_count()):
        generator_of(index).manual_seed(seed)


def initial_seed() -> int:
    """The seed of the current GPU."""
    return generator_of(None).initial_seed()


def get_rng_state(device: Device = None) -> _C.Tensor:
    """The state of a GPU's generator, for `set_rng_state`."""
    return generator_of(device).get_state()


def set_rng_state(new_state: _C.Tensor, device: Device = None) -> None:
    """Restore the result of `get_rng_state`."""
    generator_of(device).set_state(new_state)


def get_rng_state_all() -> list[_C.Tensor]:
    """The state of each GPU's generator."""
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: Iterable[_C.Tensor]) -> None:
    """Restore the result of `get_rng_state_all`."""
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
