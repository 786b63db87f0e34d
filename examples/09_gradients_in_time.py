"""Vanishing and exploding gradients through time.

How much does the last output of an untrained network depend on an input many steps before? In a plain RNN the gradient
is multiplied by the recurrent weights at every step, so it shrinks or grows exponentially with their size. An LSTM or a
GRU has a path on which it is only multiplied by a gate. With that gate half shut it still vanishes, but a bias that
holds the gate open carries it all the way, and the network can learn that bias.
"""

from _lesson import Lesson, panels

import pydl
from pydl import Tensor, nn

WIDTH, STEPS = 64, 60


def rnn(gain: float) -> nn.Module:
    layer = nn.RNN(WIDTH, WIDTH)
    nn.init.orthogonal_(layer.weight_hh_l0, gain)
    return layer


def opened(layer: nn.Module) -> nn.Module:
    """Bias the second gate, which keeps the old state in both an LSTM and a GRU."""
    nn.init.constant_(layer.bias_hh_l0[WIDTH : 2 * WIDTH], 4.0)
    return layer


def reach(layer: nn.Module) -> Tensor:
    """The length of the last output's gradient by the input 0, 1, 2, ... steps before, relative to the first."""
    x = pydl.randn(STEPS, 16, WIDTH, requires_grad=True)
    outputs, _ = layer(x)
    (gradient,) = pydl.autograd.grad(outputs[-1].sum(), x)
    lengths = gradient.double().flatten(1).norm(dim=1).flip(0)
    return lengths / lengths[0]


def main() -> dict[str, float]:
    lesson = Lesson(__doc__)
    layers = {
        "RNN, large weights": (rnn(3.0), "C3-"),
        "RNN, small weights": (rnn(0.7), "C3--"),
        "LSTM, gate held open": (opened(nn.LSTM(WIDTH, WIDTH)), "C0-"),
        "LSTM, gate half shut": (nn.LSTM(WIDTH, WIDTH), "C0--"),
        "GRU, gate held open": (opened(nn.GRU(WIDTH, WIDTH)), "C2-"),
        "GRU, gate half shut": (nn.GRU(WIDTH, WIDTH), "C2--"),
    }
    figure, axes = panels(size=(6.4, 4.2))
    results = {}
    for name, (layer, style) in layers.items():
        lengths = reach(layer)
        results[name] = float(lengths[-1])
        print(f"{name:20}  {STEPS - 1} steps back, the gradient is {results[name]:.1e} times as long")
        axes.semilogy(lengths, style, label=name)
    axes.set(xlabel="steps back in time", ylabel="relative length of the gradient")
    figure.legend(loc="outside upper center", ncols=3)
    lesson.save(figure)
    return results


if __name__ == "__main__":
    results = main()
