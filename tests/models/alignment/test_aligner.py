import pickle

import numpy as np
import pytest

import pydl
from pydl.metrics.alignment import alignment_scores
from pydl.models import NotFittedError, WordAligner
from pydl.models.alignment.aligner import SYMMETRIZATIONS
from pydl.text import Tokenizer
from tests.aligned import damaged, pairs, threads, write_lines

TRAIN, TEST = pairs(), pairs(50, seed=1)


@pytest.fixture(scope="module")
def model():
    return WordAligner().fit(*TRAIN[:2])


def noisy(count=200):
    """Pairs on which the two directions disagree."""
    rng, (sources, targets, _) = np.random.default_rng(0), pairs(count, seed=2)
    return sources, [
        " ".join(np.repeat(words := line.split(), rng.choice([0, 1, 1, 1, 2], len(words)))) for line in targets
    ]


def test_new_pairs_get_their_true_links(model):
    assert model.predict(*TEST[:2]) == TEST[2]
    assert model.evaluate(*TEST) == {"aer": 0, "precision": 1, "recall": 1, "f1": 1, "sentences": 50}
    assert model.predict("red cat", "ku mm") == [(0, 1), (1, 0)]
    assert model.translations("Cat", 1) == [("ku", pytest.approx(1, abs=0.01))]
    assert model.translations("unheard") == []
    assert [record["epoch"] for record in model.history] == list(range(1, 9))


def test_three_pairs_are_enough():
    sources, targets = ["das Haus", "das Buch", "ein Buch"], ["the house", "the book", "a book"]
    assert WordAligner().fit(sources, targets).predict(sources, targets) == [[(0, 0), (1, 1)]] * 3


@pytest.mark.parametrize("reorder", [np.flip, np.random.default_rng(0).permutation])
def test_counts_overrule_misleading_spelling_and_order(reorder):
    rng, sources, targets, gold = np.random.default_rng(0), [], [], []
    meanings = rng.permutation(50)
    for length in rng.integers(3, 12, 300):
        words, order = rng.choice(50, length, replace=False), reorder(np.arange(length))
        sources.append([f"word{word}" for word in words])
        targets.append([f"word{word}" for word in meanings[words[order]]])
        gold.append([(i, j) for j, i in enumerate(order)])
    assert WordAligner().fit(sources, targets).evaluate(sources, targets, gold)["aer"] < 0.01


def test_only_the_hmm_tells_equal_words_apart(model):
    pair = "cat sees cat", "ku t1 ku"
    assert model.predict(*pair) == [(0, 0), (1, 1), (2, 2)]
    unordered = WordAligner(epochs=0, symmetrize="forward").fit(*TRAIN[:2])
    assert unordered.predict(*pair) == [(0, 0), (0, 2), (1, 1)]


def test_unknown_words_go_by_position_spelling_and_prefix(model):
    assert model.predict("cat adores dog .", "ku 99 pe !") == [(0, 0), (1, 1), (2, 2), (3, 3)]
    assert model.predict("Zürich Москва", "москве zurich") == [(0, 1), (1, 0)]
    rare = WordAligner().fit(TRAIN[0] + ["gigantic cat"] * 5, TRAIN[1] + ["ku 123456"] * 5)
    assert rare.translations("gigantesque", 1)[0][0] == "123456"


def grow_diag_final_and(both, either):
    def new_words(i, j):
        return all(i != a for a, _ in links) + all(j != b for _, b in links)

    links, size = set(both), -1
    while size < (size := len(links)):
        for i, j in sorted(either):
            if new_words(i, j) and any(abs(i - a) <= 1 and abs(j - b) <= 1 for a, b in links):
                links.add((i, j))
    for link in sorted(either):
        if new_words(*link) == 2:
            links.add(link)
    return links


def test_the_symmetrizations():
    data = noisy()
    model = WordAligner().fit(*data)
    links = {how: list(map(set, model.set_params(symmetrize=how).predict(*data))) for how in SYMMETRIZATIONS}
    assert len({str(rows) for rows in links.values()}) == len(SYMMETRIZATIONS)
    for _, grown, both, either, forward, reverse in zip(*links.values(), strict=True):
        assert len({j for _, j in forward}) == len(forward) and len({i for i, _ in reverse}) == len(reverse)
        assert (both, either) == (forward & reverse, forward | reverse)
        assert grown == grow_diag_final_and(both, either)


def test_threads_do_not_change_the_result():
    states = []
    for count in (1, 3):
        with threads(count):
            states.append(pickle.dumps(WordAligner().fit(*noisy(1000))._state()))
    assert states[0] == states[1]


def test_empty_sentences(model):
    assert model.predict(["", "cat", "", []], ["", "", "ku", ["ku"]]) == [[]] * 4
    assert model.predict([], []) == []
    with pytest.raises(ValueError, match="no pair with words on both sides"):
        WordAligner().fit(["a", ""], ["", "b"])


def test_a_very_long_pair_that_strays_from_its_diagonal(model):
    sources, targets, links = pairs(1700, seed=3)
    order = np.argsort([line.count("the") for line in sources], kind="stable")
    source, target, gold = [], [], []
    for row in order:
        gold += [(i + len(source), j + len(target)) for i, j in links[row]]
        source += sources[row].split()
        target += targets[row].split()
    assert len(source) > 10_000
    assert alignment_scores(model.predict([source], [target]), [gold])["aer"] < 0.02
    trained = WordAligner(model1_epochs=1, epochs=1).fit([*TRAIN[0], source, source], [*TRAIN[1], target, "!"])
    assert all(j == 0 for _, j in trained.predict([source * 4], ["!"])[0])


def test_saving_and_training_further(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = WordAligner.load(tmp_path / "model")
    assert loaded.predict(*noisy()) == model.predict(*noisy()) == pickle.loads(pickle.dumps(model)).predict(*noisy())
    loaded.partial_fit(["tiny cat", "tiny dog", "tiny bird"], ["ku 77", "pe 77", "zi 77"])
    assert loaded.predict("tiny goat", "vy 77") == [(0, 1), (1, 0)]
    assert loaded.evaluate(*TEST)["aer"] == 0
    assert len(loaded.history) == 16
    with pytest.raises(ValueError, match="only fit can change"):
        loaded.set_params(prefix=3).partial_fit(["a"], ["b"])


def test_a_damaged_file_is_refused_or_harmless(model, tmp_path):
    refused = 0
    for seed in range(120):
        document = pickle.loads(pickle.dumps(model._document()))
        damaged(document["state"], seed)
        pydl.save(document, tmp_path / "model")
        try:
            loaded = WordAligner.load(tmp_path / "model")
        except ValueError:
            refused += 1
        else:
            assert len(loaded.partial_fit(*TEST[:2]).predict(*TEST[:2])) == 50
    assert refused > 50


def test_files_and_tokenizers(tmp_path):
    source = write_lines(tmp_path / "source", [line.replace(" .", ".") for line in TRAIN[0]])
    target = write_lines(tmp_path / "target", TRAIN[1])
    gold = write_lines(tmp_path / "gold", [" ".join(f"{i + 1}-{j + 1}" for i, j in row) for row in TRAIN[2]])
    model = WordAligner(tokenizer=Tokenizer(punctuation="split")).fit(str(source), str(target))
    assert model.predict(source, target) == TRAIN[2]
    assert model.evaluate(str(source), str(target), str(gold))["aer"] == 0


def test_validation_keeps_the_best_epoch_and_a_callback_ends_the_run():
    # With these links as the truth, the first epoch is the best.
    gold = WordAligner(model1_epochs=1, epochs=0).fit(*TRAIN[:2]).predict(*TEST[:2])
    model = WordAligner().fit(*TRAIN[:2], valid=(*TEST[:2], gold))
    assert model.history[0]["valid_aer"] == 0 < model.history[-1]["valid_aer"]
    assert model.predict(*TEST[:2]) == gold
    model.fit(*TRAIN[:2], callbacks=lambda model, record: model.predict(*TEST[:2]) == TEST[2])
    assert 3 < len(model.history) < 8


def test_a_failed_run_changes_nothing():
    def interrupt(model, record):
        raise KeyboardInterrupt

    model = WordAligner().fit(*TRAIN[:2])
    with pytest.raises(KeyboardInterrupt):
        model.fit(["a"], ["b"], callbacks=interrupt)
    assert model.predict(*TEST[:2]) == TEST[2]


def test_mistakes(model):
    with pytest.raises(NotFittedError):
        WordAligner().predict("a", "b")
    with pytest.raises(ValueError, match=r"2 sentences, but the target has 1"):
        model.predict(["a", "b"], ["c"])
    with pytest.raises(ValueError, match="gold alignments"):
        WordAligner().fit(*TRAIN[:2], valid=0.1)
    for options in ({"epochs": -1}, {"epochs": 0, "model1_epochs": 0}, {"prefix": 0}, {"symmetrize": "both"}):
        with pytest.raises(ValueError, match=next(iter(options))):
            WordAligner(**options)


def test_an_empty_token_does_not_shift_the_positions(model):
    assert model.predict([[""]], [["a"]]) == [[]]
    with pytest.raises(ValueError, match="row 1 has an empty token"):
        model.predict([["a"], ["a", "", "b"]], ["a", "a b"])
    with pytest.raises(ValueError, match="row 0 has an empty token"):
        WordAligner(tokenizer=lambda text: text.split(" ")).fit(["a b"], ["a  b"])
