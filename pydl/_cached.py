"""`cached_property` without a lock."""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """Python 3.11's has a lock, which a child inherits closed if it is forked while a thread fills the cache."""

        def __init__(self, func: Callable[..., object]) -> None:
            super().__init__(func)
            self.lock = nullcontext()
