import io
from itertools import permutations

import pytest
import torch

import pydl
from pydl.optim import lr_scheduler

pytestmark = pytest.mark.filterwarnings("ignore:.*scheduler.step:UserWarning")

STEPS = 24
SCORES = [5, 4, 4, 4.5, 3.9999, 4, float("nan"), 3, 3, 3, 3, 3, 6, 7, 7, 7, 7, 2, 2, 2, 2, 2, 2, 2]

SIMPLE = {
    "lambda": lambda s, o: s.LambdaLR(o, [lambda e: 1 / (e + 1), lambda e: 0.9**e]),
    "multiplicative": lambda s, o: s.MultiplicativeLR(o, lambda e: 1 - e / 100),
    "step": lambda s, o: s.StepLR(o, 3, 0.5),
    "multistep": lambda s, o: s.MultiStepLR(o, [9, 0, 4, 4], 0.5),
    "constant": lambda s, o: s.ConstantLR(o, 0.25, 7),
    "linear": lambda s, o: s.LinearLR(o, 0.1, 0.8, 9),
    "linear to zero": lambda s, o: s.LinearLR(o, 1.0, 0.0, 9),
    "exponential": lambda s, o: s.ExponentialLR(o, 0.9),
    "polynomial": lambda s, o: s.PolynomialLR(o, 10, 2.0),
    "cosine": lambda s, o: s.CosineAnnealingLR(o, 7, 0.01),
    "restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 5, eta_min=0.01),
    "longer restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 2, 3),
    "cyclic": lambda s, o: s.CyclicLR(o, 0.01, [0.1, 0.3], 3, 5),
    "cyclic halving": lambda s, o: s.CyclicLR(o, 0.01, 0.1, 3, mode="triangular2", cycle_momentum=False),
    "cyclic fading": lambda s, o: s.CyclicLR(o, 0.01, 0.1, 4, mode="exp_range", gamma=0.9),
    "cyclic custom": lambda s, o: s.CyclicLR(o, 0.01, 0.1, 4, scale_fn=lambda cycle: 1 / cycle),
    "one cycle": lambda s, o: s.OneCycleLR(o, [0.1, 0.3], epochs=4, steps_per_epoch=6),
    "three phases": lambda s, o: s.OneCycleLR(o, 0.1, 25, anneal_strategy="linear", three_phase=True),
}
SCHEDULES = SIMPLE | {
    "plateau": lambda s, o: s.ReduceLROnPlateau(o, factor=0.5, patience=1, cooldown=1, min_lr=[0.1, 0]),
    "plateau max": lambda s, o: s.ReduceLROnPlateau(
        o, "max", patience=2, threshold=1.5, threshold_mode="abs", eps=1e-3
    ),
    "warm-up": lambda s, o: s.SequentialLR(o, [s.LinearLR(o, 0.1, total_iters=4), s.CosineAnnealingLR(o, 20)], [4]),
    "three in turn": lambda s, o: s.SequentialLR(
        o, [s.ExponentialLR(o, 0.9), s.ConstantLR(o, 0.5, 3), s.CosineAnnealingWarmRestarts(o, 3, 2)], [3, 9]
    ),
    "chained": lambda s, o: s.ChainedScheduler([s.LinearLR(o), s.StepLR(o, 4), s.CosineAnnealingLR(o, 30, 1e-3)]),
    "nested": lambda s, o: s.SequentialLR(
        o, [s.ChainedScheduler([s.ConstantLR(o), s.StepLR(o, 1, 0.9)]), s.StepLR(o, 2)], [8]
    ),
}


def make_optimizer(lib, kind="SGD", rate=float):
    groups = [{"params": [lib.ones(1)]}, {"params": [lib.ones(1)], "lr": rate(0.5)}]
    return getattr(lib.optim, kind)(groups, lr=rate(1.0))


def settings(optimizer):
    groups = optimizer.param_groups
    return [float(group["lr"]) for group in groups] + [g["betas"][0] if "betas" in g else g["momentum"] for g in groups]


def trace(scheduler, start=0, stop=STEPS):
    values = settings(scheduler.optimizer)
    for score in SCORES[start:stop]:
        scheduler.step(*([score] if "Plateau" in type(scheduler).__name__ else []))
        values += settings(scheduler.optimizer) + scheduler.get_last_lr()
    return values


def through_file(value):
    file = io.BytesIO()
    pydl.save(value, file)
    file.seek(0)
    return pydl.load(file)


def same(values):
    return pytest.approx(values, rel=1e-9, abs=1e-15)


@pytest.mark.parametrize("kind", ["SGD", "Adam"])
@pytest.mark.parametrize("name", SCHEDULES)
def test_rates_and_momenta_match_pytorch(name, kind):
    ours, theirs = (SCHEDULES[name](lib.optim.lr_scheduler, make_optimizer(lib, kind)) for lib in (pydl, torch))
    assert trace(ours) == same(trace(theirs))


@pytest.mark.parametrize("name", SCHEDULES)
def test_resuming_in_any_order_makes_no_jump(name):
    first = SCHEDULES[name](lr_scheduler, make_optimizer(pydl, "Adam"))
    trace(first, stop=6)
    saved = through_file({"optimizer": first.optimizer.state_dict(), "scheduler": first.state_dict()})
    expected = trace(first, start=6)
    for order in ("optimizer build scheduler", "build optimizer scheduler", "build scheduler optimizer"):
        parts = {"optimizer": make_optimizer(pydl, "Adam")}
        for action in order.split():
            if action == "build":
                parts["scheduler"] = SCHEDULES[name](lr_scheduler, parts["optimizer"])
            else:
                parts[action].load_state_dict(saved[action])
        assert trace(parts["scheduler"], start=6) == expected, order


def test_schedules_stepped_side_by_side_resume_in_any_order():
    def build():
        optimizer = pydl.optim.SGD([pydl.ones(1)], lr=1)
        return optimizer, lr_scheduler.CosineAnnealingLR(optimizer, T_max=4), lr_scheduler.ExponentialLR(optimizer, 0.5)

    first = build()
    for scheduler in first[1:] * 2:
        scheduler.step()
    for order in permutations(range(3)):
        parts = build()
        for index in order:
            parts[index].load_state_dict(first[index].state_dict())
        assert parts[0].param_groups[0]["lr"] == pytest.approx(0.5 / 4)
        parts[1].step()
        assert parts[0].param_groups[0]["lr"] == pytest.approx(0.1464466 / 4)


@pytest.mark.parametrize("stop", [3, 4, 7])
@pytest.mark.parametrize("name", SIMPLE)
def test_last_epoch_resumes_without_a_jump(name, stop):
    first = SIMPLE[name](lr_scheduler, make_optimizer(pydl))
    trace(first, stop=stop)
    optimizer = make_optimizer(pydl)
    optimizer.load_state_dict(first.optimizer.state_dict())

    class Resuming:
        def __getattr__(self, kind):
            return lambda *args, **options: getattr(lr_scheduler, kind)(*args, **options, last_epoch=stop - 1)

    assert trace(SIMPLE[name](Resuming(), optimizer), start=stop) == same(trace(first, start=stop))


@pytest.mark.parametrize("name", ["step", "multistep", "linear", "cosine", "restarts", "longer restarts", "lambda"])
def test_jumping_to_an_epoch(name):
    ours, theirs = (SIMPLE[name](lib.optim.lr_scheduler, make_optimizer(lib)) for lib in (pydl, torch))
    for epoch in (0.5, 4, 7.25, 19, 2):
        ours.step(epoch)
        theirs.step(epoch)
        assert ours.get_last_lr() == same(theirs.get_last_lr())


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_tensor_rate_is_filled_in_place(name, device):
    optimizer = make_optimizer(pydl, rate=lambda value: pydl.tensor(value, device=device))
    rates = [group["lr"] for group in optimizer.param_groups]
    expected = trace(SCHEDULES[name](lr_scheduler, make_optimizer(pydl)))
    assert trace(SCHEDULES[name](lr_scheduler, optimizer)) == pytest.approx(expected, rel=1e-5, abs=1e-8)
    assert all(group["lr"] is rate for group, rate in zip(optimizer.param_groups, rates, strict=True))


def test_groups_that_shared_a_tensor_rate_can_differ():
    optimizer = pydl.optim.SGD([{"params": pydl.ones(1)}, {"params": pydl.ones(1)}], lr=pydl.tensor(1.0))
    lr_scheduler.LambdaLR(optimizer, [lambda epoch: 0.5, lambda epoch: 0.25])
    assert settings(optimizer)[:2] == [0.5, 0.25]


def test_a_users_subclass_and_callable_object():
    def make(lib):
        class Noam(lib.optim.lr_scheduler._LRScheduler):
            def get_lr(self):
                return [base * min(self._step_count / 5, (self.last_epoch + 1) ** -0.5) for base in self.base_lrs]

        return Noam(make_optimizer(lib))

    assert trace(make(pydl)) == same(trace(make(torch)))

    class Scale:
        def __init__(self, factor):
            self.factor = factor

        def __call__(self, epoch):
            return self.factor

    first, second = (lr_scheduler.LambdaLR(make_optimizer(pydl), Scale(factor)) for factor in (0.5, 0.1))
    second.load_state_dict(through_file(first.state_dict()))
    assert trace(second) == trace(first)


def test_edge_settings_that_pytorch_divides_by_zero_on():
    assert trace(lr_scheduler.ConstantLR(make_optimizer(pydl), 0.0, 1), stop=1) == [0, 0, 0, 0, 1, 0.5, 0, 0, 1, 0.5]
    assert lr_scheduler.OneCycleLR(make_optimizer(pydl), 0.1, 10, pct_start=0.1).get_last_lr() == [0.1, 0.1]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda s, o: s.StepLR(o, 0), "step_size"),
        (lambda s, o: s.StepLR(o.param_groups, 1), "needs an Optimizer"),
        (lambda s, o: s.StepLR(o, 1, last_epoch=3), "initial_lr"),
        (lambda s, o: s.CosineAnnealingLR(o, 0), "T_max"),
        (lambda s, o: s.LinearLR(o, 0), "start_factor"),
        (lambda s, o: s.LambdaLR(o, [abs]), "1 values for 2 parameter groups"),
        (lambda s, o: s.LambdaLR(o, 0.5), "function"),
        (lambda s, o: s.OneCycleLR(o, 0.1), "total_steps"),
        (lambda s, o: trace(s.OneCycleLR(o, 0.1, 5)), "stepped 6 times"),
        (lambda s, o: s.CyclicLR(make_optimizer(pydl, "Adagrad"), 0.1, 1), "cycle_momentum=False"),
        (lambda s, o: s.ReduceLROnPlateau(o, "lowest"), "mode"),
        (lambda s, o: s.SequentialLR(o, [s.StepLR(o, 1)], [3]), "milestones"),
        (lambda s, o: s.SequentialLR(o, [s.StepLR(make_optimizer(pydl), 1)], []), "another optimiser"),
        (lambda s, o: s.ChainedScheduler([s.ReduceLROnPlateau(o)]), "needs a score"),
        (lambda s, o: s.StepLR(o, 1).load_state_dict(o.state_dict()), "saved schedule"),
    ],
)
def test_misuse_is_named(build, message):
    with pytest.raises((ValueError, TypeError, KeyError), match=message):
        build(lr_scheduler, make_optimizer(pydl))
