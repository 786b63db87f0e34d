"""The fused kernels of word2vec and the bag classifier, against plain NumPy in float64."""

import numpy as np
import pytest

import pydl
from pydl import _C

pytestmark = pytest.mark.kernels

GROUP, TURN = 6, 10
LR = 0.05


@pytest.fixture(autouse=True)
def _one_thread(set_threads):
    set_threads(1)


def split_mix(seed, index):
    bits = (seed + (index + 1) * 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


def test_the_oracle_draws_the_published_stream():
    assert split_mix(1234567, 0) == 6457827717110365317


def tables(rng, rows, outputs, dim):
    width = _C._padded_width(dim)
    return [
        np.pad(rng.normal(size=(count, dim)) / dim**0.25, ((0, 0), (0, width - dim))).astype(np.float32)
        for count in (rows, outputs)
    ]


def on(device, *arrays):
    return [pydl.tensor(array, device=device) for array in arrays]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def assert_same_steps(trained, expected, start, tolerance):
    for got, wanted, first in zip(trained, expected, start, strict=True):
        step = np.linalg.norm(wanted - first)
        assert step > 0
        assert np.linalg.norm(got.cpu().numpy() - wanted) < tolerance * step


def draw_outputs(word, at, turn, negatives, noise, seed):
    """In groups of (ids, whether each is the target)."""
    first = (at if turn else at // 128 * 128 + at % 16) * (negatives + 1)
    ids = [word]
    for bits in (split_mix(seed + turn, first + k) for k in range(1, negatives + 1)):
        slot = (bits >> 32) * len(noise) >> 32
        ids.append(slot if bits % 2**32 < noise[slot, 0] else noise[slot, 1])
    for start in range(0, len(ids), GROUP):
        ks = [k for k in range(len(ids))[start : start + GROUP] if k == 0 or ids[k] != word]
        yield [ids[k] for k in ks], np.equal(ks, 0)


def words_oracle(start, text, cbow, window, negatives, noise, tolerances, seed, lr):
    inputs, outputs = (table.astype(np.float64) for table in start)
    loss = count = 0
    for at, word in enumerate(text):
        reach = 1 + ((split_mix(seed, at * (negatives + 1)) >> 32) * window >> 32)
        near = range(max(at - reach, 0), min(at + reach + 1, len(text)))
        near = [text[i] for i in near if i != at and min(text[min(i, at) : max(i, at) + 1]) >= 0]
        rates, size = np.interp(at, [0, len(text)], lr) * np.minimum(tolerances, 1), len(text) if cbow else TURN
        for turn, context in enumerate(near[i : i + size] for i in range(0, len(near), size)):
            mean = inputs[context].mean(0, keepdims=True)
            for ids, targets in draw_outputs(word, at, turn, negatives, noise, seed):
                x, y = mean if cbow else inputs[context], outputs[ids]
                chances = sigmoid(x @ y.T)
                loss -= np.log(np.where(targets, chances, 1 - chances)).sum()
                np.subtract.at(outputs, ids, rates[ids, 1:] * ((chances - targets).T @ x))
                np.subtract.at(inputs, context, rates[context, :1] * ((chances - targets) @ y))
            count += 1 if cbow else len(context)
    return (inputs, outputs), loss, count


@pytest.mark.parametrize("cbow", [False, True])
@pytest.mark.parametrize(
    ("dim", "window", "negatives"), [(100, 5, 5), (3, 1, 1), (40, 9, 13), (150, 7, 6), (32, 500, 2)]
)
def test_words_take_the_steps_of_the_oracle(device, cbow, dim, window, negatives):
    rng = np.random.default_rng(dim)
    words, length = 400, 300 if dim == 3 else 70
    start = tables(rng, words, words, dim)
    # No word comes twice, since the devices may order a repeated row's steps differently.
    text = rng.permutation(words)[:length].astype(np.int32)
    text[[20, 22, 23, 50]] = -1
    noise = np.stack([rng.integers(2**32, size=words), rng.choice(text[:9], words)], 1).astype(np.uint32)
    tolerances = rng.uniform(0.2, 2, (words, 2)).astype(np.float32)
    options = (cbow, window, negatives)
    expected, loss, count = words_oracle(start, text, *options, noise, tolerances, 77, (LR, LR / 2))
    trained = on(device, *start)
    sampling = on(device, noise.view(np.int32), tolerances)
    totals = _C._train_words(*trained, *on(device, text), *options, *sampling, 77, LR, LR / 2)
    # On rows of over 128 values a GPU steps the outputs after every five inputs, which differs by the order of lr.
    tolerance = 0.1 if device == "cuda" and dim > 128 and not cbow else 1e-4
    assert totals.tolist() == [pytest.approx(loss, rel=tolerance / 10), count]
    assert_same_steps(trained, expected, start, tolerance)
    assert not any(table[:, dim:].any() for table in trained)


@pytest.mark.parametrize("cbow", [False, True])
def test_workers_share_out_every_position_once(device, cbow):
    pydl.set_num_threads(3)
    rng = np.random.default_rng(0)
    start = tables(rng, 50, 50, 8)
    text = rng.integers(-1, 50, 1700).astype(np.int32)
    noise, tolerances = np.full((50, 2), 7, np.uint32), np.ones((50, 2), np.float32)
    _, loss, count = words_oracle(start, text, cbow, 2, 2, noise, tolerances, 5, (0, 0))
    sampling = on(device, noise.view(np.int32), tolerances)
    totals = _C._train_words(*on(device, *start, text), cbow, 2, 2, *sampling, 5, 0, 0)
    assert totals.tolist() == [pytest.approx(loss, rel=1e-5), count]


@pytest.mark.parametrize("cbow", [False, True])
def test_two_threads_add_three_quarters_of_the_change_of_their_copies(cbow):
    pydl.set_num_threads(2)
    rng = np.random.default_rng(0)
    start = tables(rng, 400, 400, 16)
    # Words 0 to 2 are merged several times on the way, and word 3 only at the end.
    text = np.where(rng.random(2000) < 0.3, rng.integers(3, size=2000), rng.integers(3, 400, 2000)).astype(np.int32)
    text[::100] = np.arange(20)
    noise = np.stack([np.full(400, 2**31), np.arange(400) % 3], 1).astype(np.uint32)
    tolerances = np.float32([[2, 2]] * 4 + [[1000, 1000]] * 396)
    (inputs, outputs), loss, count = words_oracle(start, text, cbow, 2, 2, noise, tolerances, 5, (2e-5, 2e-5))
    trained, sampling = on("cpu", *start), on("cpu", noise.view(np.int32), tolerances)
    totals = _C._train_words(*trained, *on("cpu", text), cbow, 2, 2, *sampling, 5, 2e-5, 2e-5)
    assert totals.tolist() == [pytest.approx(loss, rel=1e-3), count]
    for got, wanted, first in zip(trained, (inputs, outputs), start, strict=True):
        shares = ((got.numpy() - first) * (wanted - first)).sum(1)[:20] / ((wanted - first) ** 2).sum(1)[:20]
        # Threads that write one row at the same moment may lose a step.
        assert np.median(shares[:3]) == pytest.approx(0.75, abs=0.1)
        assert shares[3] == pytest.approx(0.75, abs=0.02)
        assert np.median(shares[4:]) == pytest.approx(1, abs=0.02)


def test_subsample_maps_drops_and_thins():
    ids = np.random.default_rng(0).integers(-1, 3, 100_000).astype(np.int32)
    choices = np.array([[5, 2**32 - 1], [2**32 - 1, 2**32 - 1], [9, 2**30]], np.uint32).view(np.int32)
    rows = {-1: -1, 0: 5, 2: 9}
    expected = [rows[id] for i, id in enumerate(ids.tolist()) if id < 1 or (id == 2 and split_mix(3, i) >> 32 <= 2**30)]
    for threads in (1, 3):
        pydl.set_num_threads(threads)
        assert _C._subsample(*on("cpu", ids, choices), 3).tolist() == expected
    with pytest.raises(IndexError, match="index 2 is out of range for size 2"):
        _C._subsample(*on("cpu", ids, choices[:2]), 3)


def ragged(lists):
    return np.concatenate(lists).astype(np.int32), np.cumsum([0, *map(len, lists)])


def bags_oracle(start, bags, labels, order, row_rates, one_vs_all, lr):
    inputs, outputs = (table.astype(np.float64) for table in start)
    loss = count = 0
    for turn, text in enumerate(order):
        bag, own = bags[text], np.isin(np.arange(len(outputs)), labels[text])
        if not len(bag) or not (own.any() or one_vs_all):
            continue
        mean = inputs[bag].mean(0)
        scores = outputs @ mean
        if one_vs_all:
            chances = sigmoid(scores)
            loss -= np.log(np.where(own, chances, 1 - chances)).sum()
            slopes = np.where(own, chances - 1, chances / max(1, chances[~own].sum() / (1 + own.sum())))
        else:
            chances = np.exp(scores) / np.exp(scores).sum()
            loss -= np.log(chances[own]).mean()
            slopes = chances - own / own.sum()
        rate = np.interp(turn, [0, len(order)], lr)
        np.subtract.at(inputs, bag, rate * row_rates[bag, None] * (slopes @ outputs) / len(bag))
        outputs -= rate * np.outer(slopes, mean)
        count += 1
    return (inputs, outputs), loss, count


@pytest.mark.parametrize("one_vs_all", [False, True])
@pytest.mark.parametrize(
    ("dim", "classes", "texts", "at_once"),
    [(100, 2, 20, 1), (10, 7, 40, 1), (150, 91, 9, 1), (150, 91, 9, 5), (16, 5300, 4, 2)],
)
def test_bags_take_the_steps_of_the_oracle(device, one_vs_all, dim, classes, texts, at_once):
    rng = np.random.default_rng(dim)
    start = tables(rng, 60, classes, dim)
    bags = [rng.integers(60, size=size) for size in (0, 150, *rng.integers(1, 20, texts - 2))]
    labels = [rng.permutation(classes)[:size] for size in (1, 1, 0, *rng.integers(1, 4, texts - 3))]
    order, row_rates = rng.permutation(texts), rng.uniform(0.5, 2, 60).astype(np.float32)
    # Texts that are trained at once miss each other's steps, which makes a difference of the order of lr.
    lr, tolerance = ((LR, LR / 2), 1e-4) if at_once == 1 else ((0.005, 0.005), 0.01)
    expected, loss, count = bags_oracle(start, bags, labels, order, row_rates, one_vs_all, lr)
    trained = on(device, *start)
    data = on(device, *ragged(bags), *ragged(labels), order, row_rates)
    totals = _C._train_bags(*trained, *data, one_vs_all, at_once, *lr)
    assert totals.tolist() == [pytest.approx(loss, rel=tolerance / 10), count]
    assert_same_steps(trained, expected, start, tolerance)
    assert not any(table[:, dim:].any() for table in trained)


def test_several_workers_learn_bags(device):
    pydl.set_num_threads(3)
    rng = np.random.default_rng(0)
    classes = rng.integers(3, size=200)
    bags = [[label, *rng.integers(3, 30, 4)] for label in classes]
    inputs, outputs = on(device, tables(rng, 30, 3, 16)[0] / 10, np.zeros((3, 16), np.float32))
    data = on(device, *ragged(bags), *ragged(classes[:, None]), rng.integers(200, size=900), np.ones(30, np.float32))
    assert _C._train_bags(inputs, outputs, *data, False, 4, 0.5, 0)[1] == 900
    assert (inputs.cpu().numpy()[bags].mean(1) @ outputs.cpu().numpy().T).argmax(1).tolist() == classes.tolist()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"ids": np.int32([0, 4])}, IndexError, "index 4 is out of range for size 4"),
        ({"labels": np.int32([-1])}, IndexError, "target -1 is out of range for 2 classes"),
        ({"order": np.int64([1])}, IndexError, "index 1 is out of range for size 1"),
        ({"offsets": np.int64([0, 3])}, ValueError, "offset 3 is out of place"),
        ({"label_offsets": np.int64([0, 1, 1])}, ValueError, r"offsets must have shape \(2,\)"),
        ({"ids": np.int64([0, 1])}, TypeError, "ids must be .*int32"),
        ({"input": np.ones((4, 10), np.float32)}, ValueError, "multiple of 16"),
    ],
)
def test_bad_bags_raise(device, change, error, message):
    arguments = {
        "input": np.ones((4, 16), np.float32),
        "output": np.zeros((2, 16), np.float32),
        "ids": np.int32([0, 1]),
        "offsets": np.int64([0, 2]),
        "labels": np.int32([1]),
        "label_offsets": np.int64([0, 1]),
        "order": np.int64([0]),
        "row_rates": np.ones(4, np.float32),
    }
    with pytest.raises(error, match=message):
        _C._train_bags(*on(device, *(arguments | change).values()), False, 1, 0.1, 0).tolist()
