"""The searches and the marginals, against listing every sequence of tags."""

from itertools import product

import numpy as np
import pytest
from scipy.special import log_softmax, softmax

import pydl
from pydl.metrics import convert_tags
from pydl.models.tagging.decoders import HingeDecoder, SentenceDecoder
from pydl.models.tagging.packing import Packing
from pydl.models.tagging.tagset import Tagset, histories
from tests.tagged import entities

OFFSETS = np.array([0, 1, 4, 6])


def untrained(decoder_type, scheme, device):
    tagset, _ = Tagset(scheme).grown(entities()[1])
    decoder = decoder_type(tagset)
    for parameter in decoder.parameters():
        parameter.detach().normal_()
    scores = np.random.default_rng(0).normal(size=(OFFSETS[-1], len(tagset.states))).astype(np.float32)
    packing = Packing(OFFSETS, np.arange(3))
    return tagset, decoder.to(device), scores, packing, pydl.tensor(scores[packing.tokens], device=device)


def legal_paths(tagset, length):
    """Those that survive being written in the user's scheme and read again."""
    paths = product(range(len(tagset.states)), repeat=length)
    return [path for path in paths if convert_tags(tagset.write(path), "BIOES") == [tagset.states[at] for at in path]]


@pytest.mark.parametrize("scheme", ["IO", "IOB1", "IOB2", "BIOES", "BILOU"])
def test_viterbi_and_marginals(scheme, device):
    tagset, decoder, scores, packing, packed = untrained(SentenceDecoder, scheme, device)
    start, end, moves = (parameter.numpy(force=True) for parameter in decoder.parameters())
    found, shares = decoder.decode(packed, packing, 1), decoder.marginals(packed, packing)
    for rank, sentence in enumerate(packing.sentences):
        own = scores[OFFSETS[sentence] : OFFSETS[sentence + 1]]
        paths, steps = np.array(legal_paths(tagset, len(own))), np.arange(len(own))
        totals = (
            own[steps, paths].sum(1)
            + moves[paths[:, :-1], paths[:, 1:]].sum(1)
            + start[paths[:, 0]]
            + end[paths[:, -1]]
        )
        assert found[rank] == paths[totals.argmax()].tolist()
        expected = np.zeros((len(own), len(tagset.classes)))
        for path, probability in zip(paths, softmax(totals), strict=True):
            expected[steps, [tagset.classes.index(tag) for tag in tagset.write(path)]] += probability
        np.testing.assert_allclose(shares[rank, : len(own)], expected, atol=1e-5)


def history_scores(tagset, decoder, pair):
    row = tagset.pairs.index(pair) + 1 if pair in tagset.pairs else 0
    return decoder.previous.weight.numpy(force=True)[pair[1]] + decoder.pairs.weight.numpy(force=True)[row]


def test_a_wide_beam_is_exact_and_a_narrow_one_legal(device):
    tagset, decoder, scores, packing, packed = untrained(HingeDecoder, "IOB2", device)

    def total(path, own):
        padded = [-1, -1, *path]
        steps = (
            own[at] + history_scores(tagset, decoder, [padded[at] + 1, padded[at + 1] + 1]) for at in range(len(path))
        )
        return sum(
            log_softmax(np.where(tagset.allowed[previous, :-1], 2 * step, -np.inf))[state]
            for step, previous, state in zip(steps, padded[1:], path, strict=False)
        )

    wide, narrow = decoder.decode(packed, packing, 1000), decoder.decode(packed, packing, 1)
    for rank, sentence in enumerate(packing.sentences):
        own = scores[OFFSETS[sentence] : OFFSETS[sentence + 1]]
        paths = legal_paths(tagset, len(own))
        assert tuple(wide[rank]) == paths[np.argmax([total(path, own) for path in paths])]
        assert tuple(narrow[rank]) in paths


def test_the_hinge_loss_sees_the_true_history(device):
    tagset, decoder, scores, packing, packed = untrained(HingeDecoder, "IOB2", device)
    _, gold = tagset.grown([["O"], ["B-PER", "I-PER", "O"], ["B-LOC", "O"]])
    losses = []
    for at, state in enumerate(gold.ids):
        first = OFFSETS[at >= OFFSETS][-1]
        step = scores[at] + history_scores(tagset, decoder, [0, 0, *(gold.ids[first:at] + 1).tolist()][-2:])
        losses.append(max(0, 1 + np.delete(step, state).max() - step[state]))
    targets = [pydl.tensor(array, device=device) for array in decoder.targets(gold.ids, histories(gold), packing)]
    assert decoder(packed, *targets).item() == pytest.approx(np.mean(losses), rel=1e-5)
