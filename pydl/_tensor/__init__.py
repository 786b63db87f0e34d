"""The tensor functions and methods that are composed in Python from the extension's ops.

Annotations in this package are real objects, not strings, because the stub generator reads them from `Tensor`.
"""

from types import ModuleType
from typing import TYPE_CHECKING

from pydl._tensor import methods, pickling, sparse  # noqa: F401
from pydl._tensor.aliases import *  # noqa: F403
from pydl._tensor.contraction import *  # noqa: F403
from pydl._tensor.creation import *  # noqa: F403
from pydl._tensor.dtypes import *  # noqa: F403
from pydl._tensor.extras import *  # noqa: F403
from pydl._tensor.norms import *  # noqa: F403
from pydl._tensor.pointwise import *  # noqa: F403
from pydl._tensor.printing import *  # noqa: F403
from pydl._tensor.sampling import *  # noqa: F403
from pydl._tensor.shapes import *  # noqa: F403
from pydl._tensor.statistics import *  # noqa: F403
from pydl._tensor.storage import *  # noqa: F403

if not TYPE_CHECKING:  # a type checker follows the star imports, but could not read this list
    __all__ = [
        name
        for module in list(globals().values())
        if isinstance(module, ModuleType)
        for name in getattr(module, "__all__", ())
    ]
