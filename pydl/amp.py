"""Mixed precision, for programs that ask for it. Everything stays in float32, which needs no loss scaling.

`set_float32_matmul_precision` is what trades accuracy for speed on a GPU.
"""

import warnings
from contextlib import ContextDecorator
from typing import Any, Self

import pydl
from pydl._C import Tensor

__all__ = ["GradScaler", "autocast"]


def _is_present(device_type: str) -> bool:
    return device_type == "cpu" or pydl.cuda.is_available()


class autocast(ContextDecorator):
    """A block or a decorator that changes no dtype. If it is enabled on a device that exists, it warns of that."""

    def __init__(
        self, device_type: str, dtype: object = None, enabled: bool = True, cache_enabled: bool | None = None
    ) -> None:
        if enabled and dtype is not pydl.float32 and _is_present(device_type):
            warnings.warn("autocast: pydl has no 16-bit floats, so this computes in float32", stacklevel=2)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        pass


class GradScaler:
    """A scaler whose scale stays 1. If it is enabled, `step` skips an update whose gradients are not finite."""

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 65536.0,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self._enabled = enabled and _is_present(str(device))

    def is_enabled(self) -> bool:
        return self._enabled

    def get_scale(self) -> float:
        return 1.0

    def scale(self, outputs: Any) -> Any:
        return outputs

    def unscale_(self, optimizer: Any) -> None:
        pass

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if self._enabled:
            parameters: list[Tensor] = [each for group in optimizer.param_groups for each in group["params"]]
            gradients = [each.grad.to_dense() for each in parameters if each.grad is not None]
            if not pydl.nn.utils.get_total_norm(gradients).isfinite():
                return None
        return optimizer.step(*args, **kwargs)

    def update(self, new_scale: object = None) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        pass
