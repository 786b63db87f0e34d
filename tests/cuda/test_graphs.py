"""CUDA graphs, by hand and in the models' training loop."""

import copy
import gc

import pytest

import pydl
from pydl import cuda, nn
from pydl.models import ImageClassifier, training
from pydl.models.replay import Replayer
from pydl.nn import functional as F
from tests.images import stripes
from tests.oracle import assert_close

pytestmark = pytest.mark.gpu


def captured(function, **options):
    graph = cuda.CUDAGraph()
    with cuda.graph(graph, **options):
        result = function()
    return graph, result


@pytest.fixture
def replays(monkeypatch):
    """The graphs that were replayed, once for each time."""
    calls, replay = [], cuda.CUDAGraph.replay
    monkeypatch.setattr(cuda.CUDAGraph, "replay", lambda graph: (calls.append(graph), replay(graph)))
    return calls


def test_capture_runs_nothing_and_replay_reads_anew():
    x = pydl.ones(5, device="cuda")
    graph, y = captured(lambda: x.add_(1).square().sum())
    assert x.tolist() == [1] * 5
    graph.replay()
    assert y.item() == 20
    x.fill_(2)
    graph.replay()
    assert y.item() == 45


def test_replayed_steps_equal_plain_ones():
    """Dropout, batch norm, Adam's step count and a changing rate all live on the device."""
    layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Dropout()
    original = nn.Sequential(*layers, nn.Linear(16, 3)).cuda()
    batches = [(pydl.randn(n, 1, 6, 6).cuda(), pydl.randint(3, (n,)).cuda()) for n in (4, 2, 4, 4, 2, 2, 4, 2, 4)]

    def train(wrap):
        network, lr = copy.deepcopy(original), pydl.zeros((), device="cuda")
        optimizer = pydl.optim.Adam(network.parameters(), lr=lr)

        def step(x, target):
            optimizer.zero_grad()
            loss = F.cross_entropy(network(x), target)
            loss.backward()
            nn.utils.clip_grad_norm_(network.parameters(), 0.5)
            optimizer.step()
            return loss.detach()

        pydl.manual_seed(1)
        run, losses = wrap(step), []
        for index, batch in enumerate(batches, 1):
            lr.fill_(0.1 / index)
            losses.append(run(*batch).item())
        return losses, network.state_dict()

    assert_close(train(Replayer), train(lambda step: step), rtol=0, atol=0)


def test_images_stay_attached_when_they_are_viewed():
    """A convolution's result is kept channels-last until it is viewed, which moves it."""
    conv = nn.Conv2d(2, 2, 1).cuda().requires_grad_(False)
    x = conv(pydl.randn(1, 2, 3, 3, device="cuda"))
    graph, y = captured(lambda: conv(x))
    for _ in range(2):
        x.view(-1).normal_()
        graph.replay()
        assert_close(y.view(-1), conv(x).view(-1))


def test_a_graph_keeps_its_memory_until_it_is_gone():
    gc.collect()
    cuda.empty_cache()
    x = [pydl.ones(1000, device="cuda")]
    graph, y = captured(lambda: (x.pop() * 2 + 1).sum())
    cuda.empty_cache()
    others = [pydl.full((1000,), 7.0, device="cuda") for _ in range(8)]
    graph.replay()
    assert y.item() == 3000
    assert all((other == 7).all().item() for other in others)
    reserved = cuda.memory_reserved()
    del graph
    assert y.item() == 3000
    del y
    assert cuda.memory_reserved() < reserved


def test_graphs_can_share_a_pool():
    x = pydl.ones(1000, device="cuda")
    first, a = captured(lambda: (x * 2).sum())
    reserved = cuda.memory_reserved()
    second, b = captured(lambda: (x * 3).sum(), pool=first.pool())
    first.replay()
    second.replay()
    assert (a.item(), b.item()) == (2000, 3000)
    assert cuda.memory_reserved() - reserved < 1000


@pytest.mark.parametrize(
    ("action", "name"),
    [
        (lambda x: x.sum().item(), "reading a value back"),
        (lambda x: x.copy_(pydl.zeros(3)), "copying from the CPU"),
        (lambda x: cuda.synchronize(), "waiting for the GPU"),
    ],
)
def test_host_work_in_a_capture_is_refused(action, name):
    x, graph = pydl.ones(3, device="cuda"), cuda.CUDAGraph()
    with pytest.raises(RuntimeError, match=f"{name}.* cannot be captured"), cuda.graph(graph):
        action(x)
    assert not cuda.is_current_stream_capturing()
    with pytest.raises(RuntimeError, match="nothing has been captured"):
        graph.replay()
    with cuda.graph(graph):
        assert cuda.is_current_stream_capturing()
        x += 1
    graph.replay()
    assert x.tolist() == [2, 2, 2]


def test_misuse_is_named():
    graph, _ = captured(lambda: pydl.ones(1, device="cuda"))
    with pytest.raises(RuntimeError, match="already holds"), cuda.graph(graph):
        pass
    with pytest.raises(RuntimeError, match="default stream"):
        cuda.CUDAGraph().capture_begin()
    with pytest.raises(RuntimeError, match="not begun"):
        graph.capture_end()
    with pytest.raises(RuntimeError, match="already capturing"):
        captured(lambda: captured(lambda: None))


def test_a_replay_reports_a_bad_index():
    table, index = pydl.ones(5, 2, device="cuda"), pydl.zeros(1, dtype=pydl.int64, device="cuda")
    graph, rows = captured(lambda: F.embedding(index, table))
    index.fill_(9)
    graph.replay()
    with pytest.raises(IndexError, match="embedding: index 9"):
        rows.cpu()


def test_a_step_that_needs_the_host_runs_plainly(replays):
    run = Replayer(lambda x: x * x.sum().item())
    assert [run(pydl.full((2,), float(n), device="cuda"))[0].item() for n in range(5)] == [0, 2, 8, 18, 32]
    assert not replays


def test_a_cnn_learns_through_graphs_as_it_does_without(replays, monkeypatch):
    images, labels = stripes()

    def fit():
        layers = nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(0.1)
        pydl.manual_seed(0)
        network = nn.Sequential(*layers, nn.Linear(72, 3))
        for layer in (network[0], network[-1]):
            layer.reset_parameters()
        return ImageClassifier(arch=network, epochs=3, batch_size=8, lr=0.02, device="cuda").fit(images, labels)

    model = fit()
    assert len(replays) == 3 * (6 - 2)
    assert model.evaluate(*stripes(seed=1))["accuracy"] >= 0.95
    monkeypatch.setattr(training, "can_replay", lambda network: False)
    assert_close(model.network.state_dict(), fit().network.state_dict(), rtol=0, atol=0)


def test_a_users_module_is_called_at_every_step(replays):
    class Counting(nn.Flatten):
        calls = 0

        def forward(self, x):
            Counting.calls += self.training
            return super().forward(x)

    network = nn.Sequential(Counting(), nn.Linear(64, 3))
    ImageClassifier(arch=network, epochs=1, batch_size=8, device="cuda").fit(*stripes())
    assert Counting.calls >= 6
    assert not replays
