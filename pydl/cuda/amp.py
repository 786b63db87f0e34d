"""The older spelling of `pydl.amp`."""

from functools import partial

from pydl import amp

__all__ = ["GradScaler", "autocast"]

GradScaler = partial(amp.GradScaler, "cuda")


def autocast(enabled: bool = True, dtype: object = None, cache_enabled: bool = True) -> amp.autocast:
    """`amp.autocast("cuda")`."""
    return amp.autocast("cuda", dtype, enabled)
