"""What clipping the gradient does.

A plain RNN learns to add up 20 numbers. To remember them, its recurrent weights must approach the size at which
gradients explode, and at a high learning rate one long gradient then throws them far away. A low rate survives, but
is erratic once the gradients are long. Clipping keeps a gradient's direction but limits its length. From the same
start, on the same batches, the clipped run gets furthest.
"""

from copy import deepcopy

import numpy as np
from _lesson import Lesson, panels

import pydl
from pydl import Tensor, nn


class Adder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.rnn, self.output = nn.RNN(1, 32), nn.Linear(32, 1)

    def forward(self, numbers: Tensor) -> Tensor:
        return self.output(self.rnn(numbers)[0][-1])


def train(network: nn.Module, batches: Tensor, rate: float, limit: float) -> tuple[list[float], list[float]]:
    """The loss of each step, and the length of its gradient before clipping."""
    optimizer = pydl.optim.SGD(network.parameters(), lr=rate)
    losses, lengths = [], []
    for numbers in batches:
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(network(numbers), numbers.sum(0))
        loss.backward()
        lengths.append(float(nn.utils.clip_grad_norm_(network.parameters(), limit)))
        optimizer.step()
        losses.append(loss.item())
    return losses, lengths


def main() -> dict[str, float]:
    lesson = Lesson(__doc__)
    start = Adder()
    batches = pydl.randn(lesson.size(1000, 600), 20, 32, 1) / 20**0.5  # so that always answering 0 has the loss 1
    figure, (top, bottom) = panels(2, 1, size=(6.4, 2.4), sharex=True)
    results = {}
    runs = {"high rate": (0.3, pydl.inf), "low rate": (0.01, pydl.inf), "high rate, clipped": (0.3, 0.02)}
    for name, (rate, limit) in runs.items():
        losses, lengths = train(deepcopy(start), batches, rate, limit)
        results[name] = float(np.median(losses[-100:]))
        print(f"{name:18}  final loss {results[name]:.3g}, longest gradient {np.nanmax(lengths):.3g}")
        top.semilogy(losses, label=name, linewidth=0.8)
        bottom.semilogy(lengths, linewidth=0.8)
    top.set(ylabel="loss", ylim=(0.01, 100))
    bottom.set(xlabel="step", ylabel="length of the gradient\nbefore clipping", ylim=(0.01, 1000))
    figure.legend(loc="outside upper center", ncols=3)
    lesson.save(figure)
    return results


if __name__ == "__main__":
    results = main()
