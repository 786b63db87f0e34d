"""Backpropagation by hand, checked against autograd.

Each layer knows two things: its output, and how to turn the gradient of that output into the gradients of its input and
its weights. Going through the layers backwards applies the chain rule. The gradients agree with autograd's up to
rounding, and they alone are enough to train the network.
"""

from collections.abc import Sequence

import _digits
from _lesson import Lesson

import pydl
from pydl import Tensor
from pydl.nn import functional as F


class Linear:
    def __init__(self, inputs: int, outputs: int) -> None:
        self.weights = {"weight": pydl.randn(inputs, outputs) / inputs**0.5, "bias": pydl.zeros(outputs)}
        self.gradients: dict[str, Tensor] = {}

    def forward(self, x: Tensor) -> Tensor:
        self.x = x
        return x @ self.weights["weight"] + self.weights["bias"]

    def backward(self, dy: Tensor) -> Tensor:
        self.gradients = {"weight": self.x.T @ dy, "bias": dy.sum(0)}
        return dy @ self.weights["weight"].T


class Sigmoid:
    def forward(self, x: Tensor) -> Tensor:
        self.y = x.sigmoid()
        return self.y

    def backward(self, dy: Tensor) -> Tensor:
        return dy * self.y * (1 - self.y)


class ReLU:
    def forward(self, x: Tensor) -> Tensor:
        self.active = x > 0
        return x * self.active

    def backward(self, dy: Tensor) -> Tensor:
        return dy * self.active


Layers = Sequence[Linear | Sigmoid | ReLU]


def forward(layers: Layers, x: Tensor) -> Tensor:
    for layer in layers:
        x = layer.forward(x)
    return x


@pydl.no_grad()
def backpropagate(layers: Layers, x: Tensor, labels: Tensor) -> None:
    # The gradient of the mean cross-entropy: the predicted probabilities less the true ones.
    gradient = (forward(layers, x).softmax(1) - F.one_hot(labels, 10)) / len(x)
    for layer in reversed(layers):
        gradient = layer.backward(gradient)


def main() -> dict[str, float]:
    lesson = Lesson(__doc__, data=_digits.HELP)
    train, test = _digits.load(lesson)
    layers: Layers = [Linear(train.rows.size(1), 64), ReLU(), Linear(64, 32), Sigmoid(), Linear(32, 10)]
    linear = [layer for layer in layers if isinstance(layer, Linear)]

    x, labels = train.rows[:50], train.labels[:50]
    backpropagate(layers, x, labels)
    errors = []
    for number, layer in enumerate(linear, 1):
        for name, weights in layer.weights.items():
            weights.requires_grad_()
            (expected,) = pydl.autograd.grad(F.cross_entropy(forward(layers, x), labels), weights)
            weights.requires_grad_(False)
            errors.append(float((layer.gradients[name] - expected).norm() / expected.norm()))
            print(f"layer {number} {name:6}: differs from autograd's gradient by {errors[-1]:.1e} of its length")

    for _ in range(lesson.size(20, 15)):
        for batch in pydl.randperm(len(train.rows)).split(50):
            backpropagate(layers, train.rows[batch], train.labels[batch])
            for layer in linear:
                for name, weights in layer.weights.items():
                    weights -= 0.5 * layer.gradients[name]
    accuracy = _digits.accuracy(forward(layers, test.rows), test)
    print(f"test accuracy after training without autograd: {accuracy:.1%}")
    return {"error": max(errors), "accuracy": accuracy}


if __name__ == "__main__":
    results = main()
