import math

import pytest
import torch

import pydl
from pydl.nn import functional as F
from tests.nn.parity import seeds
from tests.oracle import assert_close, to_pydl

pytestmark = pytest.mark.kernels


@seeds(16)
def test_matches_pytorch(draw):
    steps, batch, classes = draw.randint(1, 60), draw.randint(1, 4), draw.choice([2, 3, 30])
    blank, longest = draw.randrange(classes), draw.randint(1, steps * 2 // 3 + 1)
    targets = (draw.labels(classes - 1, batch, longest) + blank + 1) % classes
    frames, lengths = torch.tensor(draw.ints(batch, steps // 2 + 1, steps)), torch.tensor(draw.ints(batch, 0, longest))
    lengths[0] = longest
    if draw.flip():
        targets = targets[torch.arange(longest) < lengths[:, None]].int()
    reduction = draw.choice(["mean", "sum", "none"])

    def loss(F, x, *arguments):
        return F.ctc_loss(x.log_softmax(2).transpose(0, 1), *arguments, blank, reduction, True)

    draw.check(loss, draw.normal(batch, steps, classes, scale=2), targets, frames, lengths)


def test_paths_far_less_likely_than_others(device):
    # Each label costs 60 nats, so the paths that reach the end are out of even float64's range of the likeliest.
    x = torch.randn(300, 1, 4)
    x[..., 0] += 60
    x, targets = x.requires_grad_(), torch.randint(1, 4, (1, 40))
    ours, wide = to_pydl(x, device), x.detach().double().requires_grad_()
    loss = F.ctc_loss(ours.log_softmax(2), to_pydl(targets, device), [300], [40], reduction="sum")
    expected = torch.nn.functional.ctc_loss(wide.log_softmax(2), targets, [300], [40], reduction="sum")
    loss.backward()
    expected.backward()
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    assert_close(ours.grad, wide.grad.float(), rtol=0, atol=2e-3)


def test_gradient_of_the_log_probabilities_themselves():
    x, targets = pydl.randn(6, 2, 3, dtype=pydl.float64, requires_grad=True), pydl.tensor([[1, 1, 2], [2, 1, 0]])
    assert pydl.autograd.gradcheck(lambda x: F.ctc_loss(x, targets, [6, 4], [3, 2]), [x])


@pytest.mark.parametrize("zero_infinity", [False, True])
def test_no_frames_impossible_targets_and_unread_junk(zero_infinity, device):
    x = pydl.full((3, 5, 2), math.log(0.5), device=device)
    x[2] = math.nan  # past every sequence's end
    x[:, 3, 1], x[0, 4] = -math.inf, math.nan
    targets = pydl.tensor([[-7, 99], [1, 99], [1, 1], [1, 99], [1, 99]], device=device)
    losses = F.ctc_loss(x.requires_grad_(), targets, [0, 0, 2, 2, 2], [0, 1, 2, 1, 1], 0, "none", zero_infinity)
    never = 0 if zero_infinity else math.inf
    assert_close(losses, pydl.tensor([0, never, never, never, math.nan]))
    losses.sum().backward()
    assert not x.grad[:, :4].any()


def test_empty_batch(device):
    x = pydl.zeros(3, 0, 2, device=device, requires_grad=True)
    F.ctc_loss(x, pydl.zeros(0, 2, dtype=pydl.int64, device=device), [], [], reduction="sum").backward()
    assert x.grad.shape == x.shape


def test_errors(device):
    x, targets = pydl.zeros(4, 2, 3, device=device, requires_grad=True), pydl.tensor([[1, 2], [2, 1]], device=device)
    for bad in (3, -1):
        with pytest.raises(IndexError, match=f"{bad} is out of range for 3 classes"):
            F.ctc_loss(x, targets.masked_fill(targets == 2, bad), [4, 4], [2, 2]).backward()
            x.grad.tolist()
    with pytest.raises(IndexError, match="blank 3"):
        F.ctc_loss(x, targets, [4, 4], [2, 2], blank=3)
    for frames, lengths, message in (
        ([4, 5], [2, 2], "0 to 4, not 5"),
        ([4, 4], [-1, 2], "not -1"),
        ([4], [2, 2], "2 n"),
    ):
        with pytest.raises(ValueError, match=message):
            F.ctc_loss(x, targets, frames, lengths)
    with pytest.raises(ValueError, match="add up to 3, not to 4"):
        F.ctc_loss(x, targets.flatten(), [4, 4], [1, 2])
    with pytest.raises(ValueError, match=r"targets must be \(2, S\)"):
        F.ctc_loss(x, targets[:1], [4, 4], [1, 2])
    with pytest.raises(RuntimeError, match="ctc_loss"):
        pydl.autograd.grad(F.ctc_loss(x, targets, [4, 4], [2, 2]), x, create_graph=True)
