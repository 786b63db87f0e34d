"""McCulloch-Pitts neurons as logic gates.

A neuron fires when the weighted sum of its inputs reaches a threshold. Nothing is learnt here: the weights are set by
hand. One neuron makes AND, OR or NAND. XOR takes two layers, as "OR, but not both".
"""

from _lesson import Lesson

import pydl
from pydl import Tensor


def neuron(inputs: Tensor, weights: list[float], threshold: float) -> Tensor:
    """1 for each row of `inputs` (N, D) whose weighted sum reaches `threshold`, and 0 for the others."""
    return (inputs @ pydl.tensor(weights) >= threshold).float()


def main() -> dict[str, list[int]]:
    Lesson(__doc__)
    inputs = pydl.tensor([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]])
    gates = {
        "AND": neuron(inputs, [1.0, 1.0], threshold=2),
        "OR": neuron(inputs, [1.0, 1.0], threshold=1),
        "NAND": neuron(inputs, [-1.0, -1.0], threshold=-1),
    }
    hidden = pydl.stack([gates["OR"], gates["NAND"]], dim=1)
    gates["XOR"] = neuron(hidden, [1.0, 1.0], threshold=2)

    columns = {"a": inputs[:, 0], "b": inputs[:, 1], **gates}
    print(*(f"{name:>4}" for name in columns))
    for row in pydl.stack(list(columns.values()), dim=1).long().tolist():
        print(*(f"{value:>4}" for value in row))
    return {name: outputs.long().tolist() for name, outputs in gates.items()}


if __name__ == "__main__":
    results = main()
