"""What `fit` does for every neural model, seen through the image classifier."""

import io
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

import pydl
from pydl import nn
from pydl.models import DivergenceError, ImageClassifier, NotFittedError
from pydl.models.seeding import hold_out
from tests.images import stripes
from tests.oracle import assert_close, to_torch

IMAGES, LABELS = stripes()


def small(**options):
    return ImageClassifier(**{"arch": "mlp", "hidden": 16, "layers": 1, "epochs": 4, "batch_size": 16, **options})


def weights(model):
    return {name: tensor.numpy(force=True).tobytes() for name, tensor in model.network.state_dict().items()}


def untimed(history):
    return [{name: value for name, value in record.items() if name != "seconds"} for record in history]


class Crash(Exception):
    pass


def crash_after(epoch):
    def callback(model, record):
        if record["epoch"] == epoch:
            raise Crash

    return callback


def test_the_loop_equals_the_same_recipe_in_pytorch(device):
    module = nn.Sequential(nn.Flatten(), nn.Linear(64, 3))
    model = ImageClassifier(module, epochs=5, batch_size=48, lr=0.01, weight_decay=0.5, device=device)
    model.fit(IMAGES, LABELS)

    weight, bias = (to_torch(parameter.detach()).clone().requires_grad_() for parameter in module.parameters())
    groups = [{"params": [weight], "weight_decay": 0.5}, {"params": [bias], "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99))
    x = torch.tensor((IMAGES - IMAGES.mean()) / IMAGES.std()).float().flatten(1)
    for share, record in zip((0.5, 0.875, 0.625, 0.375, 0.125), model.history, strict=True):
        for group in optimizer.param_groups:
            group["lr"] = 0.01 * share
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(x @ weight.T + bias, torch.tensor(LABELS), label_smoothing=0.1)
        loss.backward()
        optimizer.step()
        assert (record["loss"], record["lr"]) == pytest.approx((loss.item(), 0.01 * share), rel=1e-5)
    assert_close(model.network[1].weight.detach(), weight.detach())


def test_the_seed_alone_decides_and_the_global_generator_is_left_alone(device):
    expected = pydl.rand(3, device=device).tolist()
    pydl.manual_seed(0)
    first = weights(small(dropout=0.3, device=device).fit(IMAGES, LABELS))
    assert pydl.rand(3, device=device).tolist() == expected
    with pydl.no_grad():
        assert weights(small(dropout=0.3, device=device).fit(IMAGES, LABELS)) == first
    assert weights(small(dropout=0.3, device=device, seed=1).fit(IMAGES, LABELS)) != first


def test_callbacks_can_use_the_model_without_changing_the_run_and_can_end_it():
    scores = []

    def watch(model, record):
        pydl.rand(1)
        scores.append(model.score(IMAGES, LABELS))

    watched = small(dropout=0.3).fit(IMAGES, LABELS, callbacks=[watch])
    assert len(scores) == 4
    assert weights(watched) == weights(small(dropout=0.3).fit(IMAGES, LABELS))
    stopped = small().fit(IMAGES, LABELS, callbacks=lambda model, record: record["epoch"] == 2)
    assert [record["epoch"] for record in stopped.history] == [1, 2]


def test_the_best_epoch_is_kept_and_patience_ends_the_run():
    # Against wrong labels, learning makes the validation score worse.
    valid = IMAGES, (LABELS + 1) % 3
    by_epoch = []
    model = small(epochs=20).fit(
        IMAGES, LABELS, valid, patience=3, callbacks=lambda model, record: by_epoch.append(weights(model))
    )
    best = model.history[-4]
    assert len(model.history) < 20
    assert best["valid_accuracy"] == max(record["valid_accuracy"] for record in model.history)
    assert weights(model) == by_epoch[-4]
    assert model.evaluate(*valid)["loss"] == pytest.approx(best["valid_loss"])


@pytest.mark.parametrize("fraction", [0.2, 0.5, 0.99])
def test_a_validation_fraction_takes_its_share_of_each_class_but_never_all(fraction):
    groups = np.random.default_rng(0).permutation(np.repeat([0, 1, 2, 3], [100, 1, 30, 1]))
    held = np.bincount(groups[hold_out(fraction, groups, seed=0)], minlength=4)
    assert np.abs(held - fraction * np.bincount(groups)).max() <= 1
    assert (held < np.bincount(groups)).all()


@pytest.mark.parametrize("valid", [None, 0.25])
@pytest.mark.parametrize("epoch", [1, 3])
def test_a_resumed_run_ends_with_the_same_bits(tmp_path, valid, epoch):
    options = {"epochs": 3, "batch_size": 16, "dropout": 0.2, "augment": True}
    images, path = IMAGES[..., :4, :4], tmp_path / "checkpoint"
    whole = ImageClassifier(**options).fit(images, LABELS, valid)
    with pytest.raises(Crash):
        ImageClassifier(**options).fit(images, LABELS, valid, checkpoint=path, callbacks=crash_after(epoch))
    assert len(ImageClassifier.load(path).history) == epoch

    trained = []
    resumed = ImageClassifier(**options)
    resumed.fit(images, LABELS, valid, checkpoint=path, callbacks=lambda model, record: trained.append(record["epoch"]))
    assert trained == list(range(epoch + 1, 4))
    assert weights(resumed) == weights(whole)
    assert untimed(resumed.history) == untimed(whole.history)


def test_a_killed_process_resumes(tmp_path):
    script = (
        "import os, sys; from pydl.models import ImageClassifier; from tests.images import stripes\n"
        "kill = lambda model, record: record['epoch'] == 2 and os.kill(os.getpid(), 9)\n"
        "model = ImageClassifier('mlp', hidden=16, layers=1, epochs=4, batch_size=16)\n"
        "model.fit(*stripes(), checkpoint=sys.argv[1], callbacks=kill)"
    )
    root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "run"], cwd=root).returncode == -signal.SIGKILL
    assert weights(small().fit(IMAGES, LABELS, checkpoint=tmp_path / "run")) == weights(small().fit(IMAGES, LABELS))


def test_further_training_resumes_too(tmp_path, device):
    model = small(device=device).fit(IMAGES, LABELS)
    with pytest.raises(Crash):
        model.partial_fit(IMAGES, LABELS, checkpoint=tmp_path / "run", callbacks=crash_after(6))
    model.partial_fit(IMAGES, LABELS, checkpoint=tmp_path / "run")
    assert weights(model) == weights(small(device=device).fit(IMAGES, LABELS).partial_fit(IMAGES, LABELS))
    assert [record["epoch"] for record in model.history] == list(range(1, 9))


def test_a_checkpoint_of_another_run_is_refused_and_kept(tmp_path):
    path = tmp_path / "run"
    model = small().fit(IMAGES, LABELS, checkpoint=path)
    saved = path.read_bytes()
    changed = IMAGES.copy()
    changed[-1, 0, -1, -1] += 1
    for fit, message in [
        (lambda: small().fit(changed, LABELS, checkpoint=path), "other data"),
        (lambda: small().fit(IMAGES, LABELS[::-1], checkpoint=path), "other data"),
        (lambda: small().fit(IMAGES, LABELS, (IMAGES, LABELS), checkpoint=path), "other data"),
        (lambda: small(lr=0.5).fit(IMAGES, LABELS, checkpoint=path), "lr=None, not 0.5"),
        (lambda: model.partial_fit(IMAGES, LABELS, checkpoint=path), "another network"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit()
        assert path.read_bytes() == saved
    model.save(path)
    with pytest.raises(ValueError, match="not a checkpoint"):
        small().fit(IMAGES, LABELS, checkpoint=path)


def test_an_unwritable_checkpoint_is_reported_before_the_data_is_read(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        small().fit(tmp_path / "absent", checkpoint=tmp_path / "nowhere/run")


@pytest.fixture
def two_threads():
    before = pydl.get_num_threads()
    pydl.set_num_threads(2)
    yield
    pydl.set_num_threads(before)


@pytest.mark.parametrize("arch", ["softmax", "mlp", "lenet", "cnn"])
@pytest.mark.parametrize(("epochs", "lr"), [(2, 1e6), (1, 1e30)])
def test_divergence_names_the_learning_rate_and_leaves_no_model(two_threads, arch, epochs, lr):
    model = ImageClassifier(arch, epochs=epochs, lr=lr, batch_size=48)
    with pytest.raises(DivergenceError, match=r"learning rate below lr=1e\+"):
        model.fit(IMAGES, LABELS)
    with pytest.raises(NotFittedError):
        model.predict(IMAGES)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_failed_run_leaves_the_model_as_it_was(device, method):
    model = small(device=device).fit(IMAGES, LABELS)
    before = weights(model), untimed(model.history)
    with pytest.raises(DivergenceError):
        getattr(model.set_params(lr=1e6), method)(IMAGES, LABELS)
    assert (weights(model), untimed(model.history)) == before


def test_ctrl_c_ends_the_run_and_a_new_one_works(two_threads):
    model = small(epochs=10**7)
    interrupt = threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        model.fit(IMAGES, LABELS, callbacks=lambda model, record: record["epoch"] == 1 and interrupt.start())
    assert pydl.is_grad_enabled()
    assert weights(model.set_params(epochs=4).fit(IMAGES, LABELS)) == weights(small().fit(IMAGES, LABELS))


def test_the_loss_is_not_read_back_at_every_step(monkeypatch):
    reads = []
    for name in ("item", "__float__"):
        original = getattr(pydl.Tensor, name)
        monkeypatch.setattr(pydl.Tensor, name, lambda self, read=original: reads.append(1) or read(self))
    small(epochs=1, batch_size=1).fit(*stripes(320))
    assert 0 < len(reads) < 32


def test_progress_shows_only_on_a_terminal_or_on_request(capsys, monkeypatch):
    small().fit(IMAGES, LABELS)
    assert capsys.readouterr() == ("", "")
    small().fit(IMAGES, LABELS, 0.25, verbose=True)
    out, err = capsys.readouterr()
    assert (out, err.count("valid_accuracy")) == ("", 4)

    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", Terminal())
    small().fit(IMAGES, LABELS)
    assert "epoch 4" in sys.stderr.getvalue()
    assert "100%" in sys.stderr.getvalue()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"epochs": 3}, r"option of ImageClassifier"),
        ({"patience": 2}, "needs validation data"),
        ({"valid": 1.0}, "between 0 and 1"),
        ({"valid": 0.001}, "leaves none"),
        ({"valid": IMAGES}, r"\(images, labels\)"),
        ({"callbacks": [3]}, "functions"),
    ],
)
def test_wrong_arguments_of_fit(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        small().fit(IMAGES, LABELS, **arguments)
