"""With this folder on PYTHONPATH, every Python takes pydl's extension from the build folder $PYDL_BUILD.

That reaches the tests' subprocesses too, and leaves the installed extension alone.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder


class _Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "pydl._C":
            return None
        if (spec := PathFinder.find_spec(name, [os.environ["PYDL_BUILD"]])) is None:
            raise ImportError(f"{os.environ['PYDL_BUILD']} holds no extension for this Python")
        return spec


sys.meta_path.insert(0, _Finder())
