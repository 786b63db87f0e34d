"""From softmax regression to five layers, with sigmoids and with ReLUs.

One linear layer is a good start, and a hidden layer improves on it. Five layers of sigmoids learn slowly, because each
sigmoid passes back at most a quarter of the gradient: see how little reaches the first layer. ReLUs pass it on whole
wherever they are active, and the same network learns at once. Adam enlarges small gradients, so on a set as large as
MNIST the sigmoids have nearly caught up after an epoch's many steps.
"""

from itertools import pairwise

import _digits
from _lesson import Lesson, panels

import pydl
from pydl import nn
from pydl.nn import functional as F


def perceptron(widths: list[int], activation: type[nn.Module]) -> nn.Sequential:
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), activation()]
    return nn.Sequential(*layers[:-1])  # the loss applies the softmax


def main() -> dict[str, dict[str, list[float]]]:
    lesson = Lesson(__doc__, data=_digits.HELP)
    train, test = _digits.load(lesson)
    pixels, deep = train.rows.size(1), [200, 100, 60, 30, 10]
    networks = {
        "softmax regression": perceptron([pixels, 10], nn.Identity),
        "2 layers, ReLU": perceptron([pixels, 200, 10], nn.ReLU),
        "5 layers, sigmoid": perceptron([pixels, *deep], nn.Sigmoid),
        "5 layers, ReLU": perceptron([pixels, *deep], nn.ReLU),
    }
    epochs = lesson.size(10 if lesson.data else 40, 10)

    figure, (curves, bars) = panels(1, 2)
    results: dict[str, dict[str, list[float]]] = {}
    for number, (name, network) in enumerate(networks.items()):
        F.cross_entropy(network(train.images[:500]), train.labels[:500]).backward()
        gradients = [float(layer.weight.grad.norm()) for layer in network if hasattr(layer, "weight")]

        optimizer = pydl.optim.Adam(network.parameters(), lr=0.005)
        schedule = pydl.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
        accuracies = []
        for _ in range(epochs):
            _digits.epoch(network, optimizer, train)
            schedule.step()
            accuracies.append(_digits.accuracy(_digits.logits(network, test), test))
        print(f"{name:18}  test accuracy {accuracies[0]:6.1%} after one epoch, {accuracies[-1]:6.1%} after {epochs}")
        results[name] = {"accuracies": accuracies, "gradients": gradients}

        curves.semilogy(range(1, epochs + 1), [100 * (1 - each) for each in accuracies], f"C{number}", label=name)
        if len(gradients) == len(deep):
            bars.semilogy(range(1, len(deep) + 1), gradients, f"C{number}o-", label=name)
    ticks = [1, 2, 5, 10, 20, 50, 100]
    curves.set(xlabel="epoch", ylabel="test error, %", yticks=ticks, yticklabels=ticks)
    bars.set(xlabel="layer", ylabel="length of the gradient at the start", xticks=range(1, len(deep) + 1))
    figure.legend(handles=curves.lines, loc="outside upper center", ncols=4)
    lesson.save(figure)
    return results


if __name__ == "__main__":
    results = main()
