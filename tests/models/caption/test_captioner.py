import numpy as np
import pytest
import sacrebleu

import pydl
from pydl import nn, plot
from pydl.models import Captioner, NotFittedError
from pydl.models.caption import captioner
from pydl.models.caption.task import shared
from pydl.models.translation.decoder import Decoder, Memory
from pydl.models.translation.words import Packed, ended
from pydl.vision import models
from tests.captioned import squares, write_flickr
from tests.images import picture
from tests.oracle import assert_close

IMAGES, CAPTIONS = squares()
TRUTH = [row[0] for row in CAPTIONS]


def encoder():
    return nn.Sequential(nn.Conv2d(3, 6, 4, 4), nn.BatchNorm2d(6), nn.ReLU())


def small(module=None, **options):
    return Captioner(module or encoder(), **{"hidden": 16, "epochs": 25, "lr": 0.02, "dropout": 0, **options})


@pytest.fixture(scope="module")
def trained():
    return Captioner(hidden=16, epochs=30, dropout=0).fit(IMAGES, CAPTIONS)


def test_captions_follow_the_images(trained):
    fresh = squares(seed=1)[0]
    assert trained.predict(fresh) == trained.predict(fresh / 255, beam=1) == TRUTH
    assert trained.predict(fresh[1]) == trained.predict(picture(fresh[1])) == TRUTH[1]
    assert trained.predict(fresh[:2], max_length=2) == ["a red", "a green"]
    assert trained.predict([]) == []


def test_evaluate_is_sacrebleu_with_every_caption_as_a_reference(trained):
    references = [["a red square is there", "one green square is here"]] * len(IMAGES)
    expected = sacrebleu.corpus_bleu(TRUTH, list(zip(*references, strict=True)), tokenize="none").score
    assert 0 < expected < 100
    assert trained.evaluate(IMAGES, references)["bleu"] == pytest.approx(expected)


def test_both_devices_learn_and_search(device):
    model = small(hidden=8, layers=1, epochs=3, batch_size=6, device=device).fit(IMAGES[:6], CAPTIONS[:6])
    reference = small(model.encoder, hidden=8, layers=1, epochs=3, batch_size=6).fit(IMAGES[:6], CAPTIONS[:6])
    assert model.history[-1]["loss"] == pytest.approx(reference.history[-1]["loss"], rel=1e-3)
    assert model.history[-1]["loss"] < model.history[0]["loss"]
    ours, theirs = (each.attend(IMAGES[0]) for each in (model, reference))
    assert ours.words == theirs.words
    np.testing.assert_allclose(ours.weights, theirs.weights, atol=1e-3)


@pytest.mark.parametrize("attention", ["additive", "dot"])
def test_captions_that_share_an_image_are_scored_as_if_each_had_a_copy(attention):
    decoder, values = Decoder(9, 8, 8, attention=attention), pydl.randn(3, 4, 8, requires_grad=True)
    captions, counts = ended(np.arange(17) % 7 + 2, [2, 5, 1, 3, 4, 2]), [2, 1, 3]
    ours = decoder.loss(Memory(values), shared(captions, counts, "cpu"))
    copied = decoder.loss(Memory(values[[0, 0, 1, 2, 2, 2]]), Packed.of(captions, "cpu"))
    assert_close([ours, *pydl.autograd.grad(ours, values)], [copied, *pydl.autograd.grad(copied, values)])


def test_attention_finds_the_object_and_is_drawn(tmp_path):
    images = np.zeros((24, 3, 8, 12), np.uint8)
    places = [divmod(row // 3 % 6, 3) for row in range(24)]
    for row, (down, across) in enumerate(places):
        images[row, row % 3, 4 * down : 4 * down + 4, 4 * across : 4 * across + 4] = 255
    model = small(augment=False).fit(images, TRUTH * 2)
    attended = model.attend(images)
    assert [" ".join(each.words) for each in attended] == TRUTH * 2
    np.testing.assert_allclose([each.weights.sum((1, 2)) for each in attended], 1, rtol=1e-5)
    looked = [np.unravel_index(each.weights[1].argmax(), (2, 3)) for each in attended]
    assert np.mean(np.all(np.equal(looked, places), 1)) > 0.7

    given = model.attend(images[4], "a $purple$ square")
    assert given.weights.shape == (3, 2, 3)
    figure = plot.caption_attention(given, path=tmp_path / "attention.png")
    assert [axes.get_title() for axes in figure.axes] == ["image", "a", "$purple$", "square"]


def test_saving_and_training_further_with_new_words(trained, tmp_path):
    trained.save(tmp_path / "model")
    model = Captioner.load(tmp_path / "model")
    assert model.predict(IMAGES) == TRUTH
    assert model.set_params(lr=0).partial_fit(IMAGES, ["a cyan square"] * 12, epochs=1).predict(IMAGES) == TRUTH
    renamed = [caption.replace("red", "pink") for caption in TRUTH]
    assert model.set_params(lr=0.01).partial_fit(IMAGES, renamed, epochs=25).predict(IMAGES) == renamed
    with pytest.raises(ValueError, match="hidden=16"):
        model.set_params(hidden=8).partial_fit(IMAGES, TRUTH)


def test_a_pretrained_encoder_is_frozen_and_sees_each_image_once(tmp_path):
    classifier, seen = nn.Sequential(encoder(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 10)), []
    classifier[0][1].running_mean.fill_(0.1)
    classifier[0][0].register_forward_pre_hook(lambda layer, given: seen.append(len(given[0])))
    model = small(classifier).fit(IMAGES, CAPTIONS)
    assert sum(seen) == len(IMAGES) + 2  # and two blank ones, which tell the map's size
    assert model.predict(IMAGES) == TRUTH
    assert all(parameter.requires_grad for parameter in classifier.parameters())

    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="pass encoder="):
        Captioner.load(tmp_path / "model")
    loaded = Captioner.load(tmp_path / "model", encoder=encoder()).partial_fit(IMAGES, CAPTIONS, epochs=1)
    assert_close(dict(loaded.network.encoder.state_dict()), dict(classifier[0].state_dict()), rtol=0, atol=0)
    loaded.set_params(freeze=False).partial_fit(IMAGES, CAPTIONS, epochs=1)
    assert not pydl.equal(loaded.network.encoder[0].weight, classifier[0][0].weight)
    with pytest.raises(ValueError, match="frozen"):
        small(classifier, augment=True).fit(IMAGES, CAPTIONS)


def test_resnet_as_the_encoder(tmp_path, monkeypatch):
    monkeypatch.setattr(captioner, "_LEAST_SIDE", 40)
    pydl.save(models.resnet18().state_dict(), tmp_path / "weights")
    Captioner("resnet18", weights=tmp_path / "weights", hidden=16, epochs=40).fit(IMAGES, TRUTH).save(
        tmp_path / "model"
    )
    (tmp_path / "weights").unlink()
    attended = Captioner.load(tmp_path / "model").attend(IMAGES[2])
    assert (attended.words, attended.weights.shape) == (TRUTH[2].split(), (5, 2, 2))


def test_a_run_resumes_from_its_checkpoint_and_is_validated(tmp_path):
    def interrupt(model, record):
        raise KeyboardInterrupt

    module, run = encoder(), {"valid": 0.25, "checkpoint": tmp_path / "run"}
    with pytest.raises(KeyboardInterrupt):
        small(module, epochs=3).fit(IMAGES, CAPTIONS, callbacks=interrupt, **run)
    resumed = small(module, epochs=3).fit(IMAGES, CAPTIONS, **run)
    unbroken = small(module, epochs=3).fit(IMAGES, CAPTIONS, valid=0.25)
    assert [record["valid_loss"] for record in resumed.history] == [record["valid_loss"] for record in unbroken.history]
    assert "valid_bleu" in resumed.history[0]
    with pytest.raises(ValueError, match="another network"):
        small(epochs=3).fit(IMAGES, CAPTIONS, **run)


def test_mistakes_are_named(trained):
    for options in ({"encoder": "vgg"}, {"weights": "file"}, {"attention": None}, {"hidden": None}, {"freeze": "no"}):
        with pytest.raises(ValueError, match=next(iter(options))):
            Captioner(**options)
    with pytest.raises(NotFittedError):
        Captioner().predict(IMAGES)
    with pytest.raises(ValueError, match="min_count=99"):
        small(min_count=99).fit(IMAGES, CAPTIONS)
    with pytest.raises(ValueError, match="no feature map"):
        small(nn.Sequential(nn.Flatten(), nn.Linear(192, 3))).fit(IMAGES, CAPTIONS)
    with pytest.raises(ValueError, match="beam"):
        trained.predict(IMAGES, beam=0)
    with pytest.raises(ValueError, match="12 images but 1 captions"):
        trained.attend(IMAGES, ["a"])


def test_listed_validation_images_are_left_out_of_training(tmp_path):
    files = write_flickr(tmp_path, IMAGES, CAPTIONS)
    (tmp_path / "held.txt").write_text("".join(f"{file.name}\n" for file in files[9:]))
    module = encoder()
    model = small(module, epochs=2).fit(tmp_path, valid=tmp_path / "held.txt")
    apart = small(module, epochs=2).fit(files[:9], CAPTIONS[:9], (files[9:], CAPTIONS[9:]))
    assert [record["loss"] for record in model.history] == [record["loss"] for record in apart.history]


def test_a_token_that_could_be_split_does_not_turn_tokens_into_captions():
    captions = [["a", "red", "t-shirt"], ["a", "dog"]]
    model = small(tokenizer=pydl.text.Tokenizer(punctuation="split")).fit(IMAGES[:2], captions)
    assert model.predict(IMAGES[:2]) == ["a red t-shirt", "a dog"]
