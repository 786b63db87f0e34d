import tracemalloc

import numpy as np
import pytest
from PIL import Image
from sklearn import metrics
from sklearn.datasets import load_digits

import pydl
from pydl import nn
from pydl.models import ImageClassifier
from pydl.models.image.architectures import ARCHITECTURES, build
from pydl.models.image.augment import Augmentation
from tests.images import picture, stripes, write_folder, write_idx_pair

IMAGES, LABELS = stripes()


def linear(**options):
    return ImageClassifier("softmax", **{"epochs": 8, "lr": 0.05, **options})


@pytest.fixture(scope="module")
def trained():
    return linear().fit(IMAGES, LABELS)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_architecture_learns_real_digits(arch):
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    train, test = order[:600], order[600:900]
    model = ImageClassifier(arch, epochs=4 if arch in ("cnn", "vgg") else 15)
    assert model.fit(digits.images[train], digits.target[train]).score(digits.images[test], digits.target[test]) > 0.9


def test_the_default_network_is_usable_after_a_few_steps(device):
    images, labels = stripes(12, (4, 4))
    assert ImageClassifier(epochs=3, device=device).fit(images, labels).score(images, labels) == 1


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 3, 50), (1, 28, 28), (5, 33, 17), (3, 70, 131)])
def test_every_architecture_takes_any_shape(arch, shape):
    with pydl.no_grad():
        assert build(arch, shape, 7).eval()(pydl.zeros(1, *shape)).shape == (1, 7)


def test_the_classic_architectures_are_as_published():
    def layers(network, kind):
        return [layer for layer in network if isinstance(layer, kind)]

    assert [layer.out_features for layer in layers(build("mlp", (1, 28, 28), 10), nn.Linear)] == [200, 100, 60, 30, 10]
    for side in (28, 32):
        lenet = build("lenet", (1, side, side), 10)
        assert sum(parameter.numel() for parameter in lenet.parameters()) == 61_706
        assert (len(layers(lenet, nn.Tanh)), len(layers(lenet, nn.AvgPool2d))) == (4, 2)
    for side in (28, 224):
        alexnet = build("alexnet", (3, side, side), 1000)
        assert (len(layers(alexnet, nn.Conv2d)), len(layers(alexnet, nn.Linear))) == (5, 3)
        assert [layer.p for layer in layers(alexnet, nn.Dropout)] == [0.5, 0.5]
    assert sum(parameter.numel() for parameter in alexnet.parameters()) == 61_100_840


def test_a_users_module_is_copied_checked_and_needed_for_loading(tmp_path):
    module = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.Flatten(), nn.Linear(72, 3))
    before = module[0].weight.tolist()
    model = ImageClassifier(module, epochs=15, lr=0.02).fit(IMAGES, LABELS)
    assert model.score(IMAGES, LABELS) == 1
    assert module[0].weight.tolist() == before
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="pass arch="):
        ImageClassifier.load(tmp_path / "model")
    loaded = ImageClassifier.load(tmp_path / "model", arch=module)
    np.testing.assert_array_equal(loaded.predict_proba(IMAGES), model.predict_proba(IMAGES))
    with pytest.raises(ValueError, match=r"\(2, 2\), but gave \(2, 3\)"):
        model.fit(IMAGES, LABELS % 2)


@pytest.mark.parametrize(
    "names", [[-5, 10, 2**40], ["007", "7", "é\n"], [0.5, 1.5, 2.5], [1, 2, "1"], [False, True, True]]
)
def test_labels_come_back_as_they_went_in(tmp_path, names):
    labels = [names[label] for label in LABELS]
    linear().fit(IMAGES, labels).save(tmp_path / "model")
    model = ImageClassifier.load(tmp_path / "model")
    assert repr(model.predict(IMAGES).tolist()) == repr(labels)
    assert [model.classes[column] for column in model.predict_proba(IMAGES).argmax(1)] == labels


def test_every_form_of_the_same_images_gives_the_same_model(tmp_path):
    images, labels = stripes(24, (6, 9), channels=3)
    images, labels = images[labels.argsort(kind="stable")], np.sort(labels)
    files = write_folder(tmp_path, images, labels)
    last = images.transpose(0, 2, 3, 1)
    frozen = images.copy()
    frozen.flags.writeable = False
    forms = [last, last / 255, frozen, images.astype(">i4"), pydl.tensor(images), list(last), images.tolist()]
    forms += [images[::-1].copy()[::-1], files, np.array(list(map(str, files))), list(map(picture, images)), tmp_path]
    reference = linear(epochs=2).fit(images, labels)
    expected = reference.predict_proba(images)
    for form in forms:
        np.testing.assert_allclose(reference.predict_proba(form), expected, atol=1e-5)
        np.testing.assert_allclose(linear(epochs=2).fit(form, labels).predict_proba(images), expected, atol=1e-4)
    for alone in (images[5], last[5], files[5], str(files[5]), picture(images[5])):
        np.testing.assert_allclose(reference.predict_proba(alone), expected[5], atol=1e-5)
        assert reference.predict(alone) == expected[5].argmax()
    assert (reference.predict([]).shape, reference.predict_proba(images[:0]).shape) == ((0,), (0, 3))


def test_a_data_set_trains_on_its_train_split_and_is_scored_on_its_test_split(tmp_path, trained):
    test = stripes(9, seed=1)
    write_idx_pair(tmp_path / "idx", "train", IMAGES, LABELS)
    write_idx_pair(tmp_path / "idx", "t10k", *test)
    model = linear().fit(tmp_path / "idx")
    assert model.evaluate(str(tmp_path / "idx")) == trained.evaluate(*test)
    assert model.predict(tmp_path / "idx").tolist() == test[1].tolist()

    write_folder(tmp_path / "folders/train", IMAGES, LABELS)
    write_folder(tmp_path / "folders/val", *test)
    assert model.score(tmp_path / "folders") == 1
    assert linear().fit(tmp_path / "folders").history[-1]["valid_accuracy"] == 1


def test_photos_of_mixed_sizes_are_brought_to_one():
    photos = [
        Image.new("RGB", size, colour) for size in ((400, 300), (300, 400), (800, 600)) for colour in ("red", "blue")
    ]
    model = linear(lr=None).fit(photos, ["red", "blue"] * 3)
    assert model.prepare(photos).shape == (6, 3, 96, 128)
    assert model.predict(np.asarray(photos[1])) == "blue"
    assert linear(image_size=(4, 5)).fit(IMAGES, LABELS).prepare(IMAGES / 255).shape == (48, 1, 4, 5)


def test_evaluate_equals_scikit_learn(trained):
    truth = np.random.default_rng(0).integers(3, size=len(IMAGES))
    scores, predicted = trained.evaluate(IMAGES, truth), trained.predict(IMAGES)
    assert scores["accuracy"] == metrics.accuracy_score(truth, predicted)
    assert scores["f1"] == pytest.approx(metrics.f1_score(truth, predicted, average="macro"))
    chances = trained.predict_proba(IMAGES)[np.arange(len(truth)), truth]
    assert scores["loss"] == pytest.approx(-np.log(chances).mean(), rel=1e-5)
    assert scores["confusion"] == metrics.confusion_matrix(truth, predicted).tolist()
    with pytest.warns(UserWarning, match="label 9 in row 0"):
        assert trained.score(IMAGES[:4], [9, 1, 2, 0]) == 0.75
    with pytest.raises(ValueError, match="nor is any other"):
        trained.score(IMAGES[:2], ["a", "b"])


def test_partial_fit_takes_only_classes_that_it_was_told_of():
    early = LABELS < 2
    with pytest.raises(ValueError, match="label 2 in row 2"):
        linear().partial_fit(IMAGES[early], LABELS[early]).partial_fit(IMAGES, LABELS)
    model = linear().partial_fit(IMAGES[early], LABELS[early], classes=[0, 1, 2])
    assert model.partial_fit(IMAGES, LABELS, epochs=20).score(IMAGES, LABELS) == 1
    assert len(model.history) == 28


def test_prediction_holds_only_a_chunk_in_memory():
    images, labels = stripes(3, (32, 32))
    model = linear().fit(images, labels)
    many = np.broadcast_to(images[:1] / 255, (8000, 1, 32, 32))
    tracemalloc.start()
    assert len(model.predict(many)) == 8000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < many.size


def test_crops_and_flips_differ_between_the_images_of_a_batch():
    image = np.arange(40, dtype=np.uint8).reshape(2, 4, 5)
    padded = np.pad(image, ((0, 0), (1, 1), (2, 2)), mode="edge")
    crops = [padded[:, top : top + 4, left : left + 5] for top in range(3) for left in range(5)]
    batch = Augmentation((1, 2), flip=True)(np.stack([image] * 500), np.random.default_rng(0))
    assert {row.tobytes() for row in batch} == {crop[..., ::step].tobytes() for crop in crops for step in (1, -1)}


def test_mirror_images_are_told_apart_unless_flips_are_asked_for():
    left = np.random.default_rng(0).integers(0, 64, (16, 8, 8), np.uint8)
    left[:, :, :4] += 128
    images, labels = np.concatenate([left, left[..., ::-1]]), ["left"] * 16 + ["right"] * 16
    assert ImageClassifier("lenet", epochs=20).fit(images, labels).evaluate(images, labels)["loss"] < 0.2
    assert ImageClassifier("lenet", epochs=20, augment=True).fit(images, labels).evaluate(images, labels)["loss"] > 0.6


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (IMAGES, None, "labels are missing"),
        (IMAGES, LABELS[1:], "48 images but 47 labels"),
        (IMAGES[:0], [], "no images"),
        (IMAGES, LABELS * 0, "two classes"),
        (IMAGES.reshape(48, 64), LABELS, "reshape"),
        (np.where(LABELS[:, None, None, None] == 2, np.nan, IMAGES), LABELS, "row 2 holds NaN"),
        ([IMAGES[0], None], [0, 1], "row 1 is missing"),
        ([IMAGES[0], IMAGES[1, :, :4]], [0, 1], "one shape"),
        (IMAGES.astype(complex), LABELS, "complex"),
        (7, [0], "got int"),
    ],
)
def test_bad_data_is_named(images, labels, message):
    with pytest.raises((ValueError, TypeError), match=message):
        linear().fit(images, labels)


def test_images_unlike_the_training_ones_are_refused(trained):
    with pytest.raises(ValueError, match=r"\(1, 8, 8\), but these are \(1, 7, 8\)"):
        trained.predict(IMAGES[:, :, 1:])
    with pytest.raises(ValueError, match=r"these are \(3, 8, 8\)"):
        trained.predict(IMAGES.repeat(3, 1))
    with pytest.raises(ValueError, match="takes no image files"):
        linear().fit(IMAGES - 100.0, LABELS).predict(picture(IMAGES[0]))


@pytest.mark.parametrize(
    "options",
    [
        {"arch": "resnet"},
        {"arch": nn.ReLU()},
        {"augment": "yes"},
        {"epochs": 0},
        {"batch_size": 1.5},
        {"lr": float("nan")},
        {"dropout": 1},
        {"seed": -1},
        {"hidden": [8, 0]},
        {"hidden": [8, 8], "layers": 3},
        {"hidden": 8, "arch": "softmax"},
        {"image_size": (3, 8, 8)},
    ],
    ids=str,
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ImageClassifier(**options)
