import numpy as np
import pytest
import torch

import pydl
from benchmarks.translation_torch import Twin, export, padded
from pydl.models import NotFittedError, Translator
from pydl.models.translation.task import Pairs
from pydl.text import Tokenizer
from tests.oracle import assert_close
from tests.translated import pairs

DESIGNS = [
    {},
    {"cell": "gru", "attention": "dot", "layers": 3, "reverse_source": True},
    {"layers": 1},
    {"attention": None},
    {"cell": "gru", "attention": None, "layers": 1, "reverse_source": False},
]
SOURCE, TARGET = pairs(20, seed=1)


def tiny(**options):
    return Translator(**{"hidden": 8, "epochs": 1, **options})


def with_names(count, seed):
    """Pairs that end in a word which occurs nowhere else."""
    return [[f"{line} name{seed}x{i}" for i, line in enumerate(side)] for side in pairs(count, seed)]


@pytest.fixture(scope="module")
def model():
    data = [a + b for a, b in zip(pairs(400), with_names(200, 2), strict=True)]
    return Translator(hidden=32, min_count=2, epochs=20, lr=0.02, batch_size=16, dropout=0).fit(*data)


def ids(block):
    return [part.tolist() for part in np.split(block.ids, block.offsets[1:-1])]


@pytest.mark.parametrize("design", DESIGNS, ids=str)
def test_loss_gradients_and_weights_are_those_of_pytorch(device, design):
    ours = tiny(**design).fit(SOURCE, TARGET)
    twin, network, member = Twin(export(ours)), ours.network.to(device), ours._member
    source, target = ([line.split() for line in side[:4]] for side in (["w1 new", *SOURCE], TARGET))
    encoded = Pairs(member.encode(source), member.target_words.encode(target))
    inputs = *twin.read(source), padded(ids(encoded.target), "cpu")[0]
    loss, expected = network.loss(*encoded.packed(np.arange(4), device), 0.1), twin.loss(*inputs, 0.1)
    loss.backward()
    expected.backward()
    assert_close(loss, expected)
    gradients = {name: parameter.grad for name, parameter in network.named_parameters()}
    assert_close(gradients, {name: twin.get_parameter(name).grad for name in gradients})
    if ours.attention:
        for attended, weights in zip(ours.attend(source, target), twin.forced(*inputs)[2], strict=True):
            height, width = attended.weights.shape
            weights = weights[:height, :width].detach().numpy()
            words = weights[:, -2::-1] if ours.reverse_source else weights[:, :-1]
            np.testing.assert_allclose(attended.weights, np.hstack([words, weights[:, -1:]]), atol=1e-6)


@pytest.mark.parametrize("design", DESIGNS, ids=str)
def test_search_and_copying_are_those_of_pytorch(device, design, tmp_path):
    source, target = with_names(30, 3)
    tiny(**design, min_count=2, epochs=6, lr=0.03).fit(source, target).save(tmp_path / "model")
    ours = Translator.load(tmp_path / "model", device=device)
    twin, lines = Twin(export(ours)).eval(), [*source[:3], "", "w1"]
    for beam in (1, 3):
        assert ours.predict(lines, beam=beam) == twin.predict(lines, beam)


def test_scores_are_the_log_probabilities_of_pytorch(model):
    twin, line = Twin(export(model)), "w1 w2 w3"
    best = model.nbest(line, 4, length_penalty=0.7)
    assert len({text for text, _ in best}) == 4
    assert [score for _, score in best] == sorted((score for _, score in best), reverse=True)
    for text, score in best:
        (target,) = ids(model._member.target_words.encode([text.split()]))
        with torch.no_grad():
            mean = float(twin.loss(*twin.read([line.split()]), padded([target], "cpu")[0], 0))
        assert score == pytest.approx(-mean * len(target) ** 0.3, abs=1e-4)


def test_training_on_the_device_follows_the_cpu(device):
    runs = [tiny(device=where, dropout=0, epochs=2).fit(SOURCE, TARGET, valid=0.1) for where in ("cpu", device)]
    for name in ("loss", "valid_loss"):
        assert runs[1].history[-1][name] == pytest.approx(runs[0].history[-1][name], rel=1e-3)


def test_it_learns_and_copies_unknown_words(model):
    assert model.evaluate(*pairs(50, seed=5))["bleu"] > 90
    assert model.predict("w1 w2 w3 Zürich") == "W2 W1 W3 Zürich"
    source, target, weights = model.attend("w1 w2 w3 Zürich")
    assert (source[-2:], target[-2:], weights.shape) == (["Zürich", "</s>"], ["Zürich", "</s>"], (5, 5))
    np.testing.assert_allclose(weights.sum(1), 1, atol=1e-5)


def test_an_output_does_not_depend_on_its_batch(model):
    alone, (beside, _) = model.nbest("w3 w1", 5), model.nbest(["w3 w1", "w1 w2 w4 " * 20], 5)
    assert [text for text, _ in alone] == [text for text, _ in beside]
    assert [score for _, score in alone] == pytest.approx([score for _, score in beside], abs=1e-4)
    np.testing.assert_allclose(model.encode("w3 w1"), model.encode(["w2 " * 9, "", "w3 w1"])[2], atol=1e-5)


def test_each_line_gets_one_output(model, tmp_path):
    lines = ["", "w1 w2", "  ", "w3 " * 10_000, "w2\u2028w1"]
    (tmp_path / "text").write_text("\n".join(lines), encoding="utf-8")
    outputs = model.predict(tmp_path / "text", beam=2)
    assert [*outputs[:3], *outputs[4:]] == ["", "W2 W1", "", "W1 W2"]
    assert len(outputs[3].split()) <= 2 * 7 + 10
    assert model.predict([["w1", "w2"]]) == ["W2 W1"]
    assert model.predict("w1 w2 w3 w4", max_length=2) == "W2 W1"
    assert (model.predict([]), model.attend([]), model.encode([]).shape) == ([], [], (0, 32))


@pytest.mark.parametrize("attention", ["dot", None])
def test_encode_gives_the_state_that_pytorch_computes(device, attention):
    ours, lines = tiny(attention=attention).fit(SOURCE, TARGET), ["w1", "w2 w3 w4", "w5 w6"]
    twin = Twin(export(ours))
    source, lengths = twin.read([line.split() for line in lines])
    states, memory = twin.encode(source, lengths)
    ours.network.to(device)
    expected = memory[1].sum(1) / lengths[:, None] if attention else states[-1][0][0]
    np.testing.assert_allclose(ours.encode(lines), expected.detach(), atol=1e-5)


def test_references_in_each_form(model, tmp_path):
    source, right, wrong = ["w1 w2 w3 w4", "w4 w3 w2 w1"], ["W2 W1 W3 W4", "W3 W4 W2 W1"], ["a b c d", "e f g h"]
    for name, lines in (("one", [right[0], wrong[1]]), ("two", [wrong[0], right[1]])):
        (tmp_path / name).write_text("\n".join(lines))
    several = [tmp_path / "one", tmp_path / "two"]
    for references in (right, [line.split() for line in right], list(zip(wrong, right, strict=True)), several):
        assert model.evaluate(source, references)["bleu"] == 100
    scores = model.evaluate(source, str(tmp_path / "one"))
    assert scores["by_length"] == [{"shortest": 4, "longest": 4, "sentences": 2, "bleu": pytest.approx(50)}]
    with pytest.raises(ValueError, match="2 sentences, but the reference has 1"):
        model.evaluate(source, [right])


def test_an_ensemble(model):
    twice = Translator.ensemble([model, model]).nbest("w1 w2 new", 3)
    assert twice == [(text, pytest.approx(score, abs=1e-6)) for text, score in model.nbest("w1 w2 new", 3)]
    members = [tiny(seed=seed, attention=kind).fit(SOURCE, TARGET, 0.3) for seed, kind in enumerate(("dot", None))]
    words = members[0]._member.target_words
    twins = [Twin(export(member)) for member in members]
    ((text, score),) = Translator.ensemble(members).nbest("w1 w2", 1, length_penalty=0)
    target = padded(ids(words.encode([text.split()])), "cpu")[0]
    with torch.no_grad():
        mean = sum(twin.forced(*twin.read([["w1", "w2"]]), target)[0].softmax(1) for twin in twins) / 2
    assert score == pytest.approx(float(mean.gather(1, target).log().sum()), abs=1e-5)
    with pytest.raises(ValueError, match="model 2 of the ensemble has other target words"):
        Translator.ensemble([members[0], tiny().fit(SOURCE, SOURCE)])
    with pytest.raises(NotFittedError):
        Translator.ensemble([model, tiny()])


def test_a_saved_model_trains_further_on_new_words(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = Translator.load(tmp_path / "model")
    assert loaded.nbest(SOURCE, 2) == model.nbest(SOURCE, 2)
    source, target = pairs(300, seed=4, words=9)
    assert loaded.set_params(lr=0.01).partial_fit(source, target, epochs=4).predict("w8 w1 w2") == "W1 W8 W2"
    assert len(loaded.history) == 24
    with pytest.raises(ValueError, match="trained with hidden=32"):
        loaded.set_params(hidden=16).partial_fit(source, target)


def test_a_run_resumes_to_the_same_bits(tmp_path):
    data = SOURCE, TARGET, (SOURCE[:3], TARGET[:3])
    tiny(epochs=3).fit(*data, checkpoint=tmp_path / "run", callbacks=lambda *_: True)
    resumed = tiny(epochs=3).fit(*data, checkpoint=tmp_path / "run")
    assert_close(resumed.network.state_dict(), tiny(epochs=3).fit(*data).network.state_dict(), rtol=0, atol=0)
    assert {"valid_loss", "valid_perplexity", "valid_bleu"} <= resumed.history[-1].keys()


@pytest.mark.parametrize("batch_size", [1, 3, 100])
def test_an_epoch_has_each_pair_once_in_the_promised_number_of_steps(batch_size):
    source = [line.split() for line in [*SOURCE, "w1 " * 300, "w2 " * 200]]
    fitted = tiny(batch_size=batch_size).fit(SOURCE, TARGET)
    task = fitted._task([source, source], [], None, False)
    batches = list(task.batches(np.random.default_rng(0)))
    assert len(batches) == task.steps_per_epoch
    assert sum(batch.size for batch in batches) == sum(len(tokens) + 1 for tokens in source)
    if batch_size < 100:
        assert sorted(batch.size for batch in batches)[-2:] == [201, 301]


def test_markers_in_the_text_are_words_and_half_empty_pairs_are_left_out():
    fitted = tiny(epochs=40, hidden=16).fit(["a b", "", "c"], ["</s> x <unk>", "never", ""])
    assert fitted.predict("a b") == "</s> x <unk>"
    assert "never" not in fitted._member.target_words.names


def test_characters_as_tokens():
    fitted = tiny(epochs=60, hidden=16, tokenizer=Tokenizer(unit="char", lowercase=True)).fit(["Ab"], ["X yzw"])
    assert fitted.predict("aB") == "x yzw"
    assert fitted.evaluate(["ab"], ["X yzw"])["bleu"] == 100


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tiny(attention="none"), "attention must be one of"),
        (lambda: tiny(hidden=7), "even"),
        (lambda: tiny().fit(SOURCE, TARGET[1:]), "20 sentences, but the target has 19"),
        (lambda: tiny().fit(["", "a"], ["b", " "]), "no pair"),
        (lambda: tiny().fit(SOURCE, TARGET, valid=SOURCE), "valid must be"),
        (lambda: tiny(min_count=999).fit(SOURCE, TARGET), "min_count=999"),
        (lambda: tiny().fit(["a " * 5000], ["b " * 5000]), "5000 and 5000 tokens"),
        (lambda: tiny().fit(SOURCE, TARGET, (["a " * 5000], ["b " * 5000])), "5000 and 5000 tokens"),
        (lambda: tiny().predict("a"), "not trained"),
        (lambda: tiny().fit(SOURCE, TARGET).predict("a", beam=0), "beam"),
        (lambda: tiny().fit(SOURCE, TARGET).predict("a", beam=10**7), "at most 1000"),
        (lambda: tiny().fit(SOURCE, TARGET).predict("a", length_penalty=1000), "below 10"),
        (lambda: tiny(attention=None).fit(SOURCE, TARGET).attend("a"), "no attention"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_users_random_numbers_and_gradient_mode_are_left_alone():
    state = pydl.get_rng_state()
    tiny().fit(SOURCE, TARGET).predict("w1")
    assert pydl.equal(state, pydl.get_rng_state())
    assert pydl.is_grad_enabled()


def test_the_first_weights_know_nothing_of_the_held_fraction():
    # Each target has a word of its own, which is as rare as the unknown word if its pair is held out.
    bias = tiny(lr=0).fit(SOURCE, [f"own{row}" for row in range(20)], 0.25).network.decoder.bias.detach()
    assert int((bias[2:] == bias[1]).sum()) == 5
