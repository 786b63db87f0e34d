import pickle

import numpy as np
import pytest
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV, cross_val_score

import pydl
from pydl.models import ImageClassifier, NotFittedError
from tests.images import stripes

IMAGES, LABELS = stripes()


@pytest.fixture
def model():
    return ImageClassifier("softmax", epochs=10, lr=0.05)


def test_scikit_learn_accepts_the_model(model):
    assert is_classifier(model)
    assert clone(model).get_params() == model.get_params()
    assert repr(model) == "ImageClassifier(arch='softmax', epochs=10, lr=0.05)"
    names = np.array(["x", "y", "z"])[LABELS]
    assert cross_val_score(model, IMAGES, names, cv=2).min() > 0.9
    assert cross_val_score(model, IMAGES, names, cv=2, scoring="roc_auc_ovr", error_score="raise").min() > 0.9
    search = GridSearchCV(model, {"lr": np.array([0, 0.05])}, cv=2).fit(IMAGES, names)
    assert search.best_params_ == {"lr": 0.05}


def test_a_wrong_option_changes_nothing(model):
    with pytest.raises(ValueError, match="no option 'epoch'"):
        model.set_params(epoch=1)
    with pytest.raises(ValueError, match="lr must be"):
        model.set_params(epochs=1, lr=-1)
    assert (model.epochs, model.lr) == (10, 0.05)


def test_an_untrained_model_says_so(model, tmp_path):
    for use in (model.predict, model.predict_proba, model.evaluate, model.save, lambda _: model.classes):
        with pytest.raises(NotFittedError, match="call fit"):
            use(tmp_path / "a")


def test_a_loaded_model_predicts_and_trains_on_like_the_original(tmp_path, device):
    model = ImageClassifier("mlp", hidden=(np.int64(8), 4), epochs=2, device=device).fit(IMAGES, LABELS)
    model.set_params(hidden=5).save(tmp_path / "model")
    copies = ImageClassifier.load(tmp_path / "model", device=device), pickle.loads(pickle.dumps(model))
    expected = model.predict_proba(IMAGES), model.partial_fit(IMAGES, LABELS).predict_proba(IMAGES)
    assert not np.array_equal(*expected)
    for copy in copies:
        assert copy.history == model.history[:2]
        np.testing.assert_array_equal(copy.predict_proba(IMAGES), expected[0])
        np.testing.assert_array_equal(copy.partial_fit(IMAGES, LABELS).predict_proba(IMAGES), expected[1])


def test_other_files_are_refused_by_name(model, tmp_path):
    path = tmp_path / "the-file"
    model.fit(IMAGES, LABELS).save(path)
    whole, document = path.read_bytes(), pydl.load(path)
    for content, cause in [
        (model.network.state_dict(), "no ready model"),
        ({**document, "kind": "Tagger"}, "kind Tagger"),
        ({**document, "version": 2}, "version 2"),
        ({**document, "state": {}}, "lacks"),
        ({**document, "state": {**document["state"], "classes": [0, 1]}}, "weight"),
    ]:
        pydl.save(content, path)
        with pytest.raises(ValueError, match=f"(?s)the-file.*{cause}"):
            ImageClassifier.load(path)
    for length in range(0, len(whole), 37):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="the-file"):
            ImageClassifier.load(path)
