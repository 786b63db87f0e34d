"""An error in the user's corpus reaches the caller as it is, and leaves no model."""

import functools

import pytest

import pydl
from pydl.models import CountEmbeddings, NGramLM, NotFittedError, RecurrentLM, Word2Vec
from tests.sentences import chain

pytestmark = pytest.mark.filterwarnings("ignore")


class Failing:
    def __init__(self, good_passes):
        self.good_passes, self.passes = good_passes, 0

    def __iter__(self):
        self.passes += 1
        yield from chain(50)
        if self.passes > self.good_passes:
            raise ConnectionError("the database went away")


@pytest.mark.parametrize("good_passes", [0, 1])
@pytest.mark.parametrize(
    "make", [lambda: Word2Vec(4), lambda: CountEmbeddings(4), NGramLM, lambda: RecurrentLM(hidden=4, epochs=2)]
)
def test_an_error_in_any_pass(make, good_passes, request, tmp_path):
    request.addfinalizer(functools.partial(pydl.set_num_threads, pydl.get_num_threads()))
    pydl.set_num_threads(2)
    model, corpus = make(), Failing(good_passes)
    try:
        model.fit(corpus)
    except ConnectionError:
        with pytest.raises(NotFittedError):
            model.save(tmp_path / "model")
    else:
        assert corpus.passes == good_passes == 1
    model.fit(chain(50)).save(tmp_path / "model")
