import math
import pickle
from itertools import pairwise

import numpy as np
import pytest
import torch

import pydl
from pydl.models import DivergenceError, NotFittedError, RecurrentLM, training
from pydl.models.language import network
from pydl.text import Corpus, Tokenizer
from tests.sentences import chain, write_lines

SMALL = {"hidden": 16, "epochs": 2, "batch_size": 4, "bptt": 8}


def small(**options):
    return RecurrentLM(**{**SMALL, **options})


def weights(model):
    return {name: tensor.numpy(force=True).copy() for name, tensor in model.network.state_dict().items()}


class Twin(torch.nn.Module):
    """The same network in PyTorch."""

    def __init__(self, model):
        super().__init__()
        self.embedding = torch.nn.Embedding(len(model.vocabulary), model.hidden)
        self.rnn = getattr(torch.nn, model.cell.upper())(model.hidden, model.hidden, model.layers)
        self.output = torch.nn.Linear(model.hidden, len(model.vocabulary))
        if model.tied:
            self.output.weight = self.embedding.weight
        self.load_state_dict({name: torch.tensor(value) for name, value in weights(model).items()})
        self.vocabulary = model.vocabulary

    def forward(self, ids, state=None):
        y, state = self.rnn(3 * self.embedding(ids), state)
        return self.output(y).log_softmax(-1), state

    def log10(self, tokens):
        ids = torch.tensor(self.vocabulary.ids(["</s>", *tokens, "</s>"], unknown=0)).long()
        with torch.no_grad():
            return float(self(ids[:-1])[0].gather(1, ids[1:, None]).sum()) / math.log(10)


@pytest.fixture(scope="module")
def trained():
    return RecurrentLM(hidden=32, epochs=6, batch_size=8, bptt=10, lr=0.02).fit(chain(500), chain(100, seed=1))


@pytest.mark.parametrize(("cell", "layers", "tied"), [("lstm", 2, True), ("gru", 1, False), ("rnn", 2, True)])
def test_scores_are_those_of_the_same_network_in_pytorch(device, cell, layers, tied, monkeypatch):
    # Several groups of sequences, each in several stretches of time.
    monkeypatch.setattr(network, "_MOST_SEQUENCES", 4)
    monkeypatch.setattr(network, "_TOKENS_AT_ONCE", 12)
    model = small(cell=cell, layers=layers, tied=tied, lr=0.03, epochs=1, device=device).fit(chain(20))
    twin, sentences = Twin(model), [*chain(7, seed=2), "", "w1 never w2"]
    expected = [twin.log10(sentence.split()) for sentence in sentences]
    np.testing.assert_allclose(model.score(sentences), expected, rtol=1e-5)
    assert model.score(sentences[0]) == pytest.approx(expected[0], rel=1e-5)
    scores = model.evaluate(sentences)
    tokens = " </s> ".join(sentences).split()
    assert (scores["sentences"], scores["tokens"], scores["unknown"]) == (9, len(tokens) + 1, 1)
    assert scores["perplexity"] == pytest.approx(10 ** (-twin.log10(tokens) / scores["tokens"]), rel=1e-5)
    alone = model.evaluate(sentences, independent=True)["perplexity"]
    assert alone == pytest.approx(10 ** (-sum(expected) / scores["tokens"]), rel=1e-5)


def test_running_text_is_cut_only_between_sentences(trained, monkeypatch):
    monkeypatch.setattr(network, "_PASSAGE", 8)
    twin = Twin(trained)
    expected = twin.log10(["w1", "w2", "w3", "w4", "</s>", "w5", "w6", "w7", "w8"]) + twin.log10(["w3", "w4"])
    scores = trained.evaluate(["w1 w2 w3 w4", "w5 w6 w7 w8", "w3 w4"])
    assert scores["perplexity"] == pytest.approx(10 ** (-expected / 13), rel=1e-5)


def test_training_is_truncated_backpropagation_with_the_state_carried_over(device, monkeypatch):
    twins, batches, rates = [], [], []
    model = small(layers=2, dropout=0, epochs=1, clip=0.05, lr=0.01, weight_decay=0.5, device=device)
    run_epoch = training.Trainer._train_epoch

    def watched(trainer, epoch, rng):
        twins.append(Twin(model))
        task, steps = trainer.task, trainer.task.steps_per_epoch
        batches.extend(task.batches(rng))
        rates.extend(0.01 * task.schedule((step + 0.5) / steps) for step in range(steps))
        task.turns = lambda *_: iter(batches)
        return run_epoch(trainer, epoch, rng)

    monkeypatch.setattr(training.Trainer, "_train_epoch", watched)
    model.fit(chain(30))
    (twin,) = twins
    groups = [
        {"params": [each for each in twin.parameters() if each.ndim == axes], "weight_decay": decay}
        for axes, decay in ((2, 0.5), (1, 0))
    ]
    optimizer, state = torch.optim.AdamW(groups, betas=(0.9, 0.99)), [torch.zeros(2, 4, 16)] * 2
    windows = [[torch.tensor(tensor.numpy(force=True)) for tensor in batch.tensors] for batch in batches]
    assert len(windows) > 4  # enough for a GPU to replay some
    for (ids, carried), rate in zip(windows, rates, strict=True):
        for group in optimizer.param_groups:
            group["lr"] = rate
        optimizer.zero_grad()
        scores, state = twin(ids[:-1].long(), [part.detach() * carried for part in state])
        torch.nn.functional.nll_loss(scores.flatten(0, 1), ids[1:].flatten().long()).backward()
        torch.nn.utils.clip_grad_norm_(twin.parameters(), 0.05)
        optimizer.step()
    for name, value in weights(model).items():
        np.testing.assert_allclose(value, twin.state_dict()[name], atol=2e-4, err_msg=name)

    # Each stream goes on where its last window ended, and together they hold every pair of neighbours.
    assert all(torch.equal(a[-1], b[0]) for (a, _), (b, _) in pairwise(windows))
    text = model.vocabulary.ids(" </s> ".join(chain(30)).split()).tolist()
    pairs = {pair for ids, _ in windows for row in ids.T.tolist() for pair in pairwise(row)}
    assert pairs == {*zip([1, *text], [*text, 1], strict=True)}


@pytest.mark.gpu
def test_steps_are_replayed_as_a_graph(monkeypatch):
    replays, replay = [], pydl.cuda.CUDAGraph.replay
    monkeypatch.setattr(pydl.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    model = small(epochs=1, layers=2, device="cuda").fit(["a b c"] * 48)
    assert len(replays) == 4
    assert model.network.output.weight is model.network.embedding.weight


def test_it_learns_and_keeps_the_best_epoch(trained):
    best = min(record["valid_perplexity"] for record in trained.history)
    assert trained.evaluate(chain(100, seed=1))["perplexity"] == pytest.approx(best, rel=1e-5)
    assert best < 3.5  # The source's own is about 3.1, and that of the word frequencies 13.
    assert trained.next_words("w3 w4", 1)[0][0] == "w5"
    assert trained.generate("w3", temperature=0, max_tokens=4) == "w3 w4 w5 w6 w7"


def test_next_words_multiply_to_the_score(trained):
    chances = [dict(trained.next_words(context, None)) for context in ("", "w2", ["w2", "w7"])]
    assert [sum(each.values()) for each in chances] == pytest.approx([1, 1, 1], rel=1e-5)
    product = chances[0]["w2"] * chances[1]["w7"] * chances[2]["</s>"]
    assert trained.score("w2 w7") == pytest.approx(math.log10(product), rel=1e-5)


def test_the_defaults_learn_a_tiny_text_by_heart():
    text = ["the cat sat on the mat", "a dog ran in the park"] * 10
    model = RecurrentLM(hidden=64).fit(text)
    assert model.generate("a", temperature=0) == text[1]
    assert RecurrentLM(hidden=8).fit(["a"]).score("a") > -1


def test_characters():
    model = small(unit="char", hidden=32, epochs=8, lr=0.03, tokenizer=Tokenizer(lowercase=True)).fit(["Añ b"] * 60)
    assert sorted(model.vocabulary.words[2:]) == [" ", "a", "b", "ñ"]
    assert model.generate("A", temperature=0) == "añ b"
    assert model.evaluate(["añ b"])["tokens"] == 5


def test_files_lists_and_tables_give_the_same_model(tmp_path):
    text = chain(30)
    expected = small().fit(text, 0.2).score(text)
    table = write_lines(tmp_path / "text.csv", ["id,body", *(f"1,{line}" for line in text)])
    path = write_lines(tmp_path / "text.txt", text)
    for model in (
        small().fit(str(path), 0.2),
        small().fit(iter([line.split() for line in text]), 0.2),
        small().fit(table, 0.2, column="body"),
    ):
        np.testing.assert_array_equal(model.score(path), expected)
    assert not np.array_equal(small(seed=1).fit(text, 0.2).score(text), expected)
    assert model.score([]).shape == (0,)


def test_rare_words_are_unknown():
    text = ["a a a b b c <unk>"]
    assert small(min_count=2).fit(text).vocabulary.words == ["<unk>", "</s>", "a", "b"]
    model = small(max_vocab=1).fit(text)
    assert model.vocabulary.words == ["<unk>", "</s>", "a"]
    assert model.score("b") == model.score("<unk>") == model.score("zz")


def test_save_load_and_pickle(trained, tmp_path, device):
    trained.save(tmp_path / "model")
    loaded, text = RecurrentLM.load(tmp_path / "model", device=device), chain(3)
    assert loaded.network.output.weight is loaded.network.embedding.weight
    assert loaded.history == trained.history
    np.testing.assert_allclose(loaded.score(text), trained.score(text), rtol=1e-5)
    assert loaded.generate(seed=3, max_tokens=4) == trained.generate(seed=3, max_tokens=4)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(trained)).score(text), trained.score(text))


def test_partial_fit_adds_words_and_keeps_what_was_learnt(trained, tmp_path):
    trained.save(tmp_path / "model")
    model = RecurrentLM.load(tmp_path / "model", lr=0).partial_fit(["w1 new"], epochs=1)
    assert model.vocabulary.words == [*trained.vocabulary.words, "new"]
    for name, value in weights(trained).items():
        np.testing.assert_array_equal(weights(model)[name][: len(value)], value)
    model.set_params(lr=0.02).partial_fit(["w1 new"] * 200)
    assert model.next_words("w1", 1)[0][0] == "new"
    assert [record["epoch"] for record in model.history] == list(range(1, 14))
    with pytest.raises(ValueError, match="trained with hidden=32"):
        model.set_params(hidden=8).partial_fit(["w1"])


def test_a_failed_run_leaves_the_model_as_it_was():
    model = small().fit(chain(30))
    words, before = model.vocabulary.words, model.score(chain(3))
    with pytest.raises(DivergenceError, match="learning rate"):
        model.set_params(lr=1e6).partial_fit([*chain(30), "new"])
    assert model.vocabulary.words == words
    np.testing.assert_array_equal(model.score(chain(3)), before)


def test_a_checkpoint_resumes_to_the_same_bits(tmp_path):
    def crash(model, record):
        raise KeyboardInterrupt

    text, path = chain(30), tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        small(epochs=3).fit(text, checkpoint=path, callbacks=crash)
    with pytest.raises(ValueError, match="other data"):
        small(epochs=3).fit([line.upper() for line in text], checkpoint=path)
    epochs = []
    resumed = small(epochs=3).fit(text, checkpoint=path, callbacks=lambda _, record: epochs.append(record["epoch"]))
    assert epochs == [2, 3]
    np.testing.assert_equal(weights(resumed), weights(small(epochs=3).fit(text)))


@pytest.mark.parametrize(
    "options",
    [{"cell": "x"}, {"unit": "byte"}, {"hidden": None}, {"layers": 0}, {"bptt": 1.5}, {"clip": 0}, {"dropout": 1}],
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        RecurrentLM(**options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: small().fit(["", " "]), "no words"),
        (lambda: small().fit(["a", "b </s>"]), "line 2: </s> is reserved"),
        (lambda: small().fit(["a", None]), "row 1"),
        (lambda: small().fit(["a"], []), "valid has no sentences"),
        (lambda: small(min_count=3).fit(["a a"]), "min_count=3"),
        (lambda: small().fit(Corpus(["A"], Tokenizer(lowercase=True))), "give the model that tokenizer"),
        (lambda: small(unit="char", tokenizer=str.split), "does not apply"),
        (lambda: small().fit(["a"]).evaluate([]), "no sentence"),
    ],
)
def test_bad_data_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("method", ["score", "evaluate", "next_words", "generate"])
def test_an_untrained_model_says_so(method):
    with pytest.raises(NotFittedError):
        getattr(small(), method)("a")
