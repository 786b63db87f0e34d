"""`fit` in two ranks."""

import contextlib
import io
import os
from unittest import mock

import numpy as np
import pytest

import pydl
from pydl import distributed as dist
from pydl import nn, serialization
from pydl.models import DivergenceError, ImageClassifier, NotFittedError, RecurrentLM, Tagger, TextClassifier, Word2Vec
from pydl.models.fused import merge_rows
from pydl.models.team import together
from pydl.models.training import Batch, Task, Trainer
from tests import mpi
from tests.images import stripes
from tests.reviews import reviews
from tests.sentences import chain
from tests.tagged import entities
from tests.zoo import NEURAL, ZOO, bits

DEVICES = ["cpu", "cuda"] if pydl.cuda.is_available() else ["cpu"]
IMAGES = stripes()


def small(**options):
    return ImageClassifier(**{"arch": "mlp", "hidden": 16, "layers": 1, "epochs": 4, "batch_size": 8, **options})


def assert_same_everywhere(value):
    first, second = mpi.in_all_ranks(value)
    assert first == second


def assert_close(network, other):
    for (name, own), theirs in zip(network.state_dict().items(), other.state_dict().values(), strict=True):
        np.testing.assert_allclose(own.numpy(force=True), theirs.numpy(force=True), atol=2e-5, err_msg=name)


class Regression(Task):
    """It knows nothing of ranks, and its batches have the given sizes."""

    epochs, lr, clip, weight_decay = 3, 0.05, 0.5, 0.1

    def __init__(self, sizes, device):
        pydl.manual_seed(0)
        self.network = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 1)).to(device)
        self.sizes, self.steps_per_epoch, self.points = sizes, len(sizes), pydl.randn(sum(sizes), 4).to(device)

    def batches(self, rng):
        for rows in np.split(rng.permutation(sum(self.sizes)), np.cumsum(self.sizes[:-1])):
            yield Batch((self.points[rows.tolist()],), len(rows))

    def loss(self, points):
        return (self.network(points[:, :3]) - points[:, 3:]).square().mean()

    def validate(self):
        return {}

    def data(self):
        return []


def ranks_match_one_process_on_joined_batches_of_any_sizes(rank, folder):
    for device in DEVICES:
        split, joined = Regression([4, 4, 1, 6, 3], device), Regression([8, 7, 3], device)
        with together() as team:
            records = list(Trainer(split, 0, device, team=team).epochs(False))
        expected = list(Trainer(joined, 0, device).epochs(False))
        assert_close(split.network, joined.network)
        for name in ("loss", "lr"):
            assert [each[name] for each in records] == pytest.approx([each[name] for each in expected], rel=1e-5)


def ranks_match_one_process_with_twice_the_batch_size(rank, folder):
    for model, data, size in [
        (ImageClassifier("softmax", epochs=2), IMAGES, 12),
        (RecurrentLM(hidden=8, dropout=0, bptt=5, epochs=2), [chain(30)], 3),
        (Tagger("features", dropout=0, epochs=2), entities(21), 4),
        (Tagger("features", dropout=0, epochs=1), entities(5), 1),
        (TextClassifier("cnn", dim=4, hidden=4, dropout=0, epochs=2), reviews(19), 4),
    ]:
        split = model.set_params(batch_size=size).fit(*data).network
        with mpi.alone():
            assert_close(split, model.set_params(batch_size=2 * size).fit(*data).network)


def ranks_train_every_model_and_end_with_the_same_one(rank, folder):
    for name, kind in ZOO.items():
        model = kind.make(seed=None) if name in NEURAL else kind.make()
        model.fit(*kind.data, **({"valid": 0.2} if name in NEURAL else {}))
        if name in NEURAL:
            assert model.history[-1]["loss"] < model.history[0]["loss"], name
            assert_same_everywhere((name, bits(model.partial_fit(*kind.data, epochs=1)), model.history))
        model.save(folder / name)
        assert_same_everywhere((name, kind.answers(type(model).load(folder / name))))


def ranks_start_from_the_first_ranks_module_and_drop_out_differently(rank, folder):
    module = nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(64, 3), nn.BatchNorm1d(3))
    masks = []
    module[1].register_forward_hook(lambda layer, _, out: masks.append((out == 0).tolist()) if layer.training else None)
    assert_same_everywhere(bits(ImageClassifier(module, epochs=1, batch_size=8).fit(*IMAGES)))
    first, second = mpi.in_all_ranks(masks[0])
    assert first != second


def topics(count, rng):
    """Sentences about 40 topics of 25 words with falling frequencies. Half of the words are noise."""
    ranks = np.minimum(rng.zipf(1.3, (count, 10)), 25) - 1
    about = np.where(
        rng.random((count, 10)) < 0.5, rng.integers(40, size=(count, 1)), rng.integers(40, size=(count, 10))
    )
    return [[f"{topic}_{word}" for topic, word in zip(*row, strict=True)] for row in zip(about, ranks, strict=True)]


def ranks_learn_word_vectors_as_well_as_one_process(rank, folder):
    def purity(model):
        table = model.embeddings
        vectors = table.vectors / np.linalg.norm(table.vectors, axis=1, keepdims=True)
        topic = np.array([word.partition("_")[0] for word in table.words])
        return np.mean(topic[np.argsort(-vectors @ vectors.T)[:, 1:11]] == topic[:, None])

    corpus = topics(20_000, np.random.default_rng(0))
    for mode in ("skipgram", "cbow"):
        model = Word2Vec(32, mode=mode)
        split = purity(model.fit(corpus))
        with mpi.alone():
            single = purity(model.fit(corpus))
        assert split > single - 0.01 > 0.5


def ranks_leave_a_short_corpus_whole(rank, folder):
    for device in DEVICES:
        for loss in ("negative", "softmax"):
            model = Word2Vec(4, min_count=1, loss=loss, device=device)
            split = model.fit(["a b"]).network
            with mpi.alone():
                assert_close(split, model.fit(["a b"]).network)


def ranks_learn_bags_as_well_as_one_process(rank, folder):
    for device in DEVICES:
        assert TextClassifier(dim=8, epochs=3, device=device).fit(*reviews(60)).score(*reviews(60, seed=1)) == 1


def ranks_add_unrelated_changes_of_a_row_and_damp_equal_ones(rank, folder):
    origin = pydl.ones(4, 2)
    changes = [[[0, 0], [3, 0], [1, 0], [2, 2]], [[0, 0], [0, 0], [0, 1], [2, 2]]]
    table = origin + pydl.tensor(changes[rank])
    merge_rows(table, origin, dist.group.WORLD)
    assert table.tolist() == origin.tolist() == [[1, 1], [4, 1], [2, 2], [4, 4]]


def ranks_stop_together(rank, folder):
    wrong = IMAGES[0], (IMAGES[1] + 1) % 3
    model = small(epochs=20).fit(*IMAGES, wrong, patience=2)
    assert len(model.history) < 20
    assert_same_everywhere((bits(model), model.history))
    stopped = small().fit(*IMAGES, callbacks=lambda model, record: rank == 1 and record["epoch"] == 2)
    assert len(stopped.history) == 2


def ranks_all_raise_what_one_raises_and_resume_to_the_same_bits(rank, folder):
    def fail_in_one(model, record):
        if rank == 1 and record["epoch"] == 2:
            raise LookupError("only here")

    for name, kind in NEURAL.items():
        # Only the first rank needs to reach the checkpoint.
        model, path = kind.make(), folder / ("elsewhere/" * rank + name)
        with pytest.raises(LookupError, match="only here"):
            model.fit(*kind.data, checkpoint=path, callbacks=fail_in_one)
        with pytest.raises(NotFittedError):
            model.save(path)
        epochs = []
        model.fit(*kind.data, checkpoint=path, callbacks=lambda _, record, seen=epochs: seen.append(record["epoch"]))
        assert epochs[0] == 3 and bits(model) == bits(kind.make().fit(*kind.data)), name
    with mpi.alone(), pytest.raises(ValueError, match="ranks=2, not 1"):
        kind.make().fit(*kind.data, checkpoint=folder / name)


def ranks_survive_a_failure_in_the_middle_of_a_step(rank, folder):
    class Unpicklable(Exception):
        pass

    def fail(gradient):
        raise Unpicklable("in backward")

    module = nn.Sequential(nn.Flatten(), nn.Linear(64, 1100), nn.Linear(1100, 1100), nn.Linear(1100, 3))
    module[1].register_forward_hook(
        lambda _, __, out: out.register_hook(fail) and None if rank and out.grad_fn else None
    )
    with pytest.raises(Exception, match="in backward"):
        ImageClassifier(module).fit(*IMAGES)
    for fit, error, message in [
        (lambda: small(lr=1e6).fit(*IMAGES), DivergenceError, "learning rate"),
        (lambda: Word2Vec(8, lr=1e6).fit(chain(300)), DivergenceError, "learning rate"),
        (lambda: small().fit(folder / "absent") if rank else small().fit(*IMAGES), FileNotFoundError, "absent"),
        (lambda: small().fit(*IMAGES, checkpoint=folder / "nowhere/run"), FileNotFoundError, "nowhere"),
        (lambda: small().fit(*stripes(seed=rank)), ValueError, "rank 1 has other data"),
        (lambda: small(seed=rank).fit(*IMAGES), ValueError, "rank 1 has seed=1, not 0"),
    ]:
        with pytest.raises(error, match=message):
            fit()


def ranks_leave_progress_and_files_to_the_first(rank, folder):
    with contextlib.redirect_stderr(io.StringIO()) as shown, mock.patch("os.replace", wraps=os.replace) as replace:
        model = small().fit(*IMAGES, verbose=True, checkpoint=folder / "run")
        with mock.patch("pydl.models.team._PATIENCE_TO_SAVE", 300):
            model.save(folder / "model")
        assert bits(ImageClassifier.load(folder / "model")) == bits(model)
    assert (shown.getvalue().count("epoch"), replace.call_count) == ((0, 0) if rank else (4, 5))
    model.save(folder / f"rank{rank}")
    if rank == 0:
        model.save(folder / "first")
    dist.barrier()
    assert {path.name for path in folder.iterdir()} == {"run", "model", "rank0", "rank1", "first"}
    with mock.patch.object(serialization, "save", side_effect=OSError("no room")), pytest.raises(OSError, match="room"):
        model.save(folder / "model")


@pytest.fixture(scope="module")
def passed(tmp_path_factory):
    return mpi.run_checks(globals(), 2, tmp_path_factory.mktemp("ranks"))


@pytest.mark.parametrize("check", mpi.checks_in(globals()))
def test_under_mpiexec(passed, check):
    passed(check)
