"""Objects of the extension's classes that `__new__` made and `__init__` never saw."""

import pickle

import pytest

import pydl
from pydl import _C

CLASSES = {value for module in (_C, _C.cuda) for value in vars(module).values() if type(value) is type(pydl.Generator)}


@pytest.mark.parametrize("kind", sorted(CLASSES, key=str), ids=lambda kind: kind.__name__)
def test_their_methods_and_properties_raise(kind):
    for name, member in vars(kind).items():
        function = member.fget if isinstance(member, property) else getattr(member, "__func__", None)
        if function and name != "__init__" and not isinstance(member, staticmethod) and not name.isupper():
            with pytest.raises(TypeError):
                function(kind.__new__(kind))


def test_they_are_refused_as_arguments_until_initialised():
    generator = pydl.Generator.__new__(pydl.Generator)
    with pytest.raises(TypeError, match="__init__ has not been called"):
        pydl.rand(3, generator=generator)
    generator.__init__()
    twin = pickle.loads(pickle.dumps(generator))
    assert pydl.rand(3, generator=generator).equal(pydl.rand(3, generator=twin))
