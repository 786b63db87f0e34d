"""nn.utils.rnn"""

import pickle

import pytest
import torch

import pydl
from pydl.nn.utils import rnn
from tests.nn.parity import Draw, seeds
from tests.oracle import assert_close, to_pydl

oracle = torch.nn.utils.rnn


@seeds(12)
def test_pack_and_pad_again(seed, device):
    draw = Draw(seed, device)
    steps, batch_first, in_order = 7, draw.flip(), draw.flip()
    lengths = draw.sample(range(1, steps + 1), draw.randint(1, 5))  # PyTorch's order of ties is unspecified
    lengths = sorted(lengths, reverse=True) if in_order else lengths
    leading = (len(lengths), steps) if batch_first else (steps, len(lengths))
    theirs = draw.normal(*leading, *draw.ints(seed % 3, 1, 3))
    ours = to_pydl(theirs, device)
    given = draw.choice([lengths, pydl.tensor(lengths, device=device), pydl.tensor(lengths).numpy()])
    packed = rnn.pack_padded_sequence(draw.restride(ours), given, batch_first, in_order)
    expected = oracle.pack_padded_sequence(theirs, lengths, batch_first, in_order)
    assert_close(packed, expected)
    assert_close(rnn.unpack_sequence(packed), oracle.unpack_sequence(expected))

    options = draw.flip(), -2.5, draw.maybe(9)
    padded, right = rnn.pad_packed_sequence(packed, *options), oracle.pad_packed_sequence(expected, *options)
    assert_close(padded, right)
    padded[0].square().sum().backward()
    right[0].square().sum().backward()
    assert_close(ours.grad, theirs.grad)


@seeds(8)
def test_lists_of_sequences(seed, device):
    draw = Draw(seed, device)
    lengths, rest, batch_first = draw.sample(range(1, 8), 4), draw.ints(seed % 3, 1, 3), draw.flip()
    theirs = [draw.normal(length, *rest) if seed % 2 else draw.labels(9, length, *rest) for length in lengths]
    ours = [to_pydl(part, device) for part in theirs]
    for side in "left", "right":
        padded, expected = (lib.pad_sequence(x, batch_first, -1, side) for lib, x in ((rnn, ours), (oracle, theirs)))
        assert_close(padded, expected)
    assert padded.is_contiguous()
    assert_close(rnn.unpad_sequence(padded, lengths, batch_first), theirs)
    assert_close(rnn.pack_sequence(ours, enforce_sorted=False), oracle.pack_sequence(theirs, enforce_sorted=False))
    if padded.requires_grad:
        padded.square().sum().backward()
        assert_close([part.grad for part in ours], [2 * part for part in theirs])


def test_empty_sequences_survive(device):
    parts = [pydl.arange(length, device=device) for length in (0, 2, 0, 1)]
    assert_close(rnn.unpack_sequence(rnn.pack_sequence(parts, enforce_sorted=False)), parts)
    assert_close(rnn.unpack_sequence(rnn.pack_sequence(parts[:1])), parts[:1])


def test_a_packed_sequence_converts_and_travels(device):
    packed = rnn.pack_sequence([pydl.ones(1), pydl.zeros(3), pydl.ones(2)], enforce_sorted=False)
    moved = packed.to(device).long()
    assert [part.device.type for part in moved] == [device, "cpu", device, device]
    assert moved.data.dtype == pydl.int64 and moved.is_cuda == (device == "cuda")
    assert_close(moved.cpu().float(), packed)
    assert_close(rnn.PackedSequence(*packed[:3]), packed)
    assert_close(pickle.loads(pickle.dumps(packed)), packed)


X = pydl.zeros(2, 1, 3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: rnn.pack_padded_sequence(X, [4]), ValueError, r"lengths\[0\] is 4, but it must be from 0 to the 2"),
        (lambda: rnn.pack_padded_sequence(X, [-1]), ValueError, r"lengths\[0\] is -1"),
        (lambda: rnn.pack_padded_sequence(X, [1.5]), TypeError, "whole numbers"),
        (lambda: rnn.pack_padded_sequence(X, [1, 1]), ValueError, "batch_first=False.*holds 1 sequences"),
        (lambda: rnn.pack_padded_sequence(X, [0, 1], True), ValueError, "enforce_sorted=False"),
        (lambda: rnn.pad_packed_sequence(rnn.pack_padded_sequence(X, [2]), total_length=1), ValueError, "at least 2"),
        (lambda: rnn.PackedSequence(X), TypeError, "batch_sizes is missing"),
        (lambda: rnn.pad_sequence([]), ValueError, "no sequences"),
        (lambda: rnn.pad_sequence([[1, 2]]), TypeError, "pydl.tensor"),
        (lambda: rnn.pad_sequence([X, X[0]]), ValueError, r"sequence 1 has \(1, 3\)"),
        (lambda: rnn.pad_sequence([X], padding_side="both"), ValueError, "padding_side"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
