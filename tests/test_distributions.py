import math

import pytest
import torch

import pydl
from tests.oracle import assert_close, to_pydl, to_torch

# Each makes a batch from a tensor (2, 3) of any numbers.
MAKERS = {
    "normal": lambda d, x: d.Normal(x, x[0].exp()),
    "unit normal": lambda d, x: d.Normal(x, 1),
    "uniform": lambda d, x: d.Uniform(-x.abs() - 0.1, x.exp()),
    "bernoulli": lambda d, x: d.Bernoulli(x.sigmoid()),
    "bernoulli logits": lambda d, x: d.Bernoulli(logits=x),
    "categorical": lambda d, x: d.Categorical(x.exp()),
    "categorical logits": lambda d, x: d.Categorical(logits=x),
    "one-hot": lambda d, x: d.OneHotCategorical(logits=x),
    "multinomial": lambda d, x: d.Multinomial(5, x.exp()),
    "independent": lambda d, x: d.Independent(d.Normal(x, 2), 1),
}


@pytest.mark.parametrize("name", MAKERS)
def test_scores_and_their_gradients(name, device):
    def scores(lib, x, value):
        p, q = (MAKERS[name](lib.distributions, scale * x) for scale in (1, 2))
        results = [p.log_prob(value)]
        if name != "multinomial":
            results += [p.entropy(), lib.distributions.kl_divergence(p, q)]
        sum(result.nan_to_num(0, 0, 0).sum() for result in results).backward()
        return [p.batch_shape, p.event_shape, *results, x.grad]

    x = torch.randn(2, 3, requires_grad=True)
    value = MAKERS[name](torch.distributions, x).sample((4,))
    assert_close(scores(pydl, to_pydl(x, device), to_pydl(value, device)), scores(torch, x, value), rtol=1e-4)


@pytest.mark.parametrize("name", MAKERS)
def test_samples_have_pytorchs_moments(name, device):
    x = torch.randn(2, 3) / 2
    ours, theirs = MAKERS[name](pydl.distributions, to_pydl(x, device)), MAKERS[name](torch.distributions, x)
    assert ours.sample().shape == theirs.sample().shape
    drawn, expected = to_torch(ours.sample((50, 60))), theirs.sample((50, 60))
    assert (drawn.shape, drawn.dtype) == (expected.shape, expected.dtype)
    drawn, expected = drawn.float(), expected.float()
    assert ((drawn.mean((0, 1)) - expected.mean((0, 1))).abs() < 0.12 * expected.std((0, 1))).all()
    torch.testing.assert_close(drawn.std((0, 1)), expected.std((0, 1)), rtol=0.1, atol=0)


def test_only_rsample_has_a_gradient():
    loc = pydl.zeros(3, requires_grad=True)
    normal = pydl.distributions.Normal(loc, 2)
    assert not normal.sample().requires_grad
    normal.rsample((4,)).sum().backward()
    assert loc.grad.tolist() == [4, 4, 4]
    assert_close(normal.icdf(normal.cdf(loc + 1)), loc + 1)


def test_a_masked_class_is_never_drawn_and_adds_no_nan():
    logits = pydl.tensor([0, -math.inf, 0], requires_grad=True)
    choice = pydl.distributions.Categorical(logits=logits)
    assert set(choice.sample((100,)).tolist()) == {0, 2}
    choice.entropy().backward()
    assert_close([choice.entropy().item(), logits.grad], [math.log(2), torch.zeros(3)])


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("Normal(0, -1)", "scale must be positive, but holds -1"),
        ("Categorical(tensor([0.5, -0.1]))", "probs must be 0 or more"),
        ("Categorical(logits=tensor([0, nan]))", "logits must be a number"),
        ("Categorical()", "either probs or logits"),
        ("Categorical(tensor([0.5, 0.5])).log_prob(tensor(2))", "holds 2"),
        ("Bernoulli(0.5).log_prob(tensor(0.5))", "0 or 1"),
    ],
)
def test_bad_arguments(expression, message):
    with pytest.raises(ValueError, match=message):
        eval(expression, vars(pydl.distributions) | {"tensor": pydl.tensor, "nan": math.nan})
