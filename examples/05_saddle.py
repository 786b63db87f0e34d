"""A plateau in the loss is often a saddle point, not a minimum.

A network of two linear layers starts with tiny weights, and has a strong and a weak pattern to learn. Gradient descent
stalls twice: before the first, and between the two. The gradient is almost zero there, but the Hessian has a negative
eigenvalue, so there is a way down. Only at the end is none left. Damped Newton steps use that curvature to get out.
"""

import numpy as np
from _lesson import Lesson, panels

import pydl
from pydl import Tensor, optim
from pydl.autograd.functional import hessian, jacobian

TARGET = pydl.tensor([[3.0, 0.0], [0.0, 1.0]])


def loss(weights: Tensor) -> Tensor:
    first, second = weights.view(2, 2, 2)
    return (second @ first - TARGET).square().sum() / 2


def main() -> dict[str, np.ndarray]:
    lesson = Lesson(__doc__)
    start = 1e-4 * pydl.randn(8)

    weights = start.clone().requires_grad_()
    optimizer = optim.SGD([weights], lr=0.05)
    losses, slopes, eigenvalues = [], [], []
    for _ in range(350):
        optimizer.zero_grad()
        value = loss(weights)
        value.backward()
        losses.append(value.item())
        slopes.append(float(jacobian(loss, weights).norm()))
        eigenvalues.append(np.linalg.eigvalsh(hessian(loss, weights).numpy()))
        optimizer.step()

    weights = start.clone().requires_grad_()
    newton = optim.Newton([weights])
    newton_losses = [float(newton.step(lambda: loss(weights))) for _ in range(50)]

    print("step    loss  gradient  lowest eigenvalue")
    for step in (10, 120, 349):
        print(f"{step:4}  {losses[step]:6.3f}  {slopes[step]:8.4f}  {eigenvalues[step][0]:17.3f}")

    figure, (top, bottom) = panels(2, 1, size=(6.4, 2.4), sharex=True)
    top.plot(losses, label="gradient descent")
    top.plot(newton_losses, label="damped Newton")
    top.set(ylabel="loss")
    top.legend()
    spectra = np.array(eigenvalues)
    bottom.plot(spectra[:, 0], color="tab:red", label="the lowest", zorder=3)
    bottom.plot(spectra[:, 1:], color="0.6", linewidth=1)
    bottom.set(xlabel="step", ylabel="Hessian's eigenvalues\nunder gradient descent")
    bottom.legend(loc="lower right")
    lesson.save(figure)
    return {"losses": np.array(losses), "lowest": spectra[:, 0], "newton": np.array(newton_losses)}


if __name__ == "__main__":
    results = main()
