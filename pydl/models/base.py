"""What every ready model shares: options, a history, and one file format."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

import pydl
from pydl import _budget, serialization
from pydl._files import StrPath
from pydl.models.team import write_once

Record: TypeAlias = dict[str, float]


class NotFittedError(ValueError, AttributeError):
    """The model was used before `fit` or `load`."""


def plain(value: Any) -> Any:
    """An option as files hold it: Python's own numbers, and lists for all sequences."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def _entries(value: Any, name: Any = None) -> Iterator[tuple[Any, Any]]:
    """What nested dicts and lists hold, each with its key. Lists of words or numbers are not entered."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _entries(item, key)
    elif isinstance(value, list | tuple) and value and not isinstance(value[0], str | int | float):
        for item in value:
            yield from _entries(item, name)
    else:
        yield name, value


@contextmanager
def _within_weights(state: Any, options: dict[str, Any]) -> Iterator[None]:
    """A network is built before its weights are compared with it, so false sizes must be stopped on the way."""
    entries = [*_entries(state), ("layers", options.get("layers"))]
    held = sum(_budget.cost(item.shape) for _, item in entries if isinstance(item, pydl.Tensor | np.ndarray))
    # There is room for layers that are made and then tied or dropped.
    with _budget.limited(4 * held + 2**20):
        for name, count in entries:
            # These are the lengths of lists that come before any parameter.
            if name in ("layers", "window") and isinstance(count, int):
                _budget.require(count * _budget.cost(()))
        yield


class Model(ABC):
    """The base of the ready models.

    A subclass takes its options as keyword arguments of `__init__` and keeps each, unchanged, in an attribute of
    the same name. `history` has a record for each epoch trained.
    """

    kind: ClassVar[str]
    format_version: ClassVar[int] = 1

    def __init__(self) -> None:
        self.history: list[Record] = []
        self._fitted = False
        self._check_options()

    @abstractmethod
    def _check_options(self) -> None:
        """Raise for an option that is out of range or that does not apply."""

    @abstractmethod
    def _state(self) -> dict[str, Any]:
        """What was learnt, as tensors, arrays and plain values."""

    @abstractmethod
    def _restore(self, state: dict[str, Any]) -> None:
        """Take over the result of `_state`."""

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        return {name: parameter.default for name, parameter in inspect.signature(cls).parameters.items()}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The options by name, as scikit-learn asks for them."""
        return {name: getattr(self, name) for name in self._defaults()}

    def set_params(self, **options: Any) -> Self:
        """Change options for later training. If one is wrong, none changes."""
        if unknown := options.keys() - self._defaults().keys():
            known = ", ".join(self._defaults())
            raise ValueError(f"{type(self).__name__} has no option {min(unknown)!r}; its options are {known}")
        with self._all_or_nothing():
            vars(self).update(options)
            self._check_options()
        return self

    def __repr__(self) -> str:
        defaults = self._defaults()
        changed = (f"{name}={value!r}" for name, value in self.get_params().items() if plain(value) != defaults[name])
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted

    def _check_fitted(self) -> None:
        if not self._fitted:
            raise NotFittedError(f"this {type(self).__name__} is not trained yet; call fit or load first")

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """If the block raises, every attribute is bound again to what it was."""
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _saved_options(self) -> dict[str, Any]:
        # Where a model runs is no part of it: a file from a GPU machine loads anywhere.
        options = {name: plain(value) for name, value in self.get_params().items() if name != "device"}
        if "tokenizer" in options:
            options["tokenizer"] = pydl.text.tokenizer.saved_tokenizer(options["tokenizer"])
        return options

    def _document(self) -> dict[str, Any]:
        self._check_fitted()
        return {
            "kind": self.kind,
            "version": self.format_version,
            "options": self._saved_options(),
            "history": self.history,
            "state": self._state(),
        }

    @classmethod
    def _read_document(cls, path: StrPath) -> dict[str, Any]:
        return cls._checked_document(serialization.load(path, map_location="cpu"), path)

    @classmethod
    def _checked_document(cls, document: Any, path: StrPath) -> dict[str, Any]:
        kind = document.get("kind") if isinstance(document, dict) else None
        if not isinstance(kind, str) or kind != cls.kind:
            found = f"a model of kind {kind}" if isinstance(kind, str) else "no ready model"
            raise ValueError(f"{path} holds {found}, so {cls.kind} cannot load it")
        if (version := document.get("version")) not in range(1, cls.format_version + 1):
            raise ValueError(
                f"{path} has format version {version}, and this pydl reads up to {cls.format_version}; upgrade pydl"
            )
        return document

    def save(self, path: StrPath) -> None:
        """Write the model as safetensors. If that fails, a file already at `path` stays whole."""
        write_once(path, lambda: serialization.save(self._document(), path))

    @classmethod
    def load(cls, path: StrPath, **options: Any) -> Self:
        """Read a saved model or a checkpoint; no code is run. `options`, such as `device`, replace the saved ones."""
        return cls._from_document(serialization.load(path, map_location="cpu"), path, options)

    @classmethod
    def _from_document(cls, document: Any, path: StrPath, options: dict[str, Any]) -> Self:
        """`load`, for a caller that has read the file to learn its kind."""
        document = cls._checked_document(document, path)
        try:
            options = {**document["options"], **options}
            if isinstance(options.get("tokenizer"), dict):
                options["tokenizer"] = pydl.text.as_tokenizer(options["tokenizer"])
            model = cls(**options)
            model.history = list(document["history"])
            with _within_weights(document["state"], options):
                model._restore(document["state"])
        except KeyError as error:
            raise ValueError(f"cannot load {path}: it lacks the entry {error}") from error
        except MemoryError:
            raise
        except (TypeError, ValueError, IndexError, RuntimeError, AttributeError, ArithmeticError) as error:
            raise ValueError(f"cannot load {path}: {error}") from error
        model._fitted = True
        return model
