"""An LSTM written out by hand, and what its gates do.

An `nn.LSTM` with a single cell learns to hold a number: it sees a stream of values, a few of them marked, and must
output the last marked one. Five lines then repeat its computation with the same weights, and expose the gates. At a
mark, the forget gate shuts and the input gate opens, so the cell is overwritten. In between, it is the other way round.
"""

from collections import defaultdict

from _lesson import Lesson, panels

import pydl
from pydl import Tensor, nn


def by_hand(lstm: nn.LSTM, inputs: Tensor) -> dict[str, Tensor]:
    """The gates and states (steps, batch, cells) for `inputs` (steps, batch, features)."""
    h = c = pydl.zeros(inputs.size(1), lstm.hidden_size)
    trace = defaultdict(list)
    for x in inputs:
        sums = x @ lstm.weight_ih_l0.T + lstm.bias_ih_l0 + h @ lstm.weight_hh_l0.T + lstm.bias_hh_l0
        i, f, candidate, o = sums.chunk(4, dim=1)
        i, f, o = i.sigmoid(), f.sigmoid(), o.sigmoid()
        c = f * c + i * candidate.tanh()
        h = o * c.tanh()
        for name, value in {"input gate": i, "forget gate": f, "output gate": o, "cell": c, "h": h}.items():
            trace[name].append(value)
    return {name: pydl.stack(values) for name, values in trace.items()}


def streams(steps: int, count: int) -> tuple[Tensor, Tensor]:
    """Values with their marks (steps, count, 2), and the last marked value at each step (steps, count, 1)."""
    values, marks = 2 * pydl.rand(steps, count, 1) - 1, pydl.rand(steps, count, 1) < 0.15
    marks[0] = True
    held = values.clone()
    for step in range(1, steps):
        held[step] = values[step].where(marks[step], held[step - 1])
    return pydl.cat([values, marks.float()], dim=2), held


def main() -> dict[str, float]:
    lesson = Lesson(__doc__)
    lstm, output = nn.LSTM(2, 1), nn.Linear(1, 1)
    optimizer = pydl.optim.Adam([*lstm.parameters(), *output.parameters()], lr=0.05)
    for _ in range(lesson.size(1500, 500)):
        inputs, targets = streams(20, 32)
        optimizer.zero_grad()
        nn.functional.mse_loss(output(lstm(inputs)[0]), targets).backward()
        optimizer.step()

    inputs, targets = streams(40, 100)
    with pydl.no_grad():
        trace = by_hand(lstm, inputs)
        answers = output(trace["h"])
        results = {"difference": float((trace["h"] - lstm(inputs)[0]).abs().max())}
    results["error"] = float((answers - targets).abs().mean())
    print(f"mean error {results['error']:.3f}; by hand and fused differ by at most {results['difference']:.1e}")
    marks = inputs[..., 1].bool()
    for gate in ("input gate", "forget gate"):
        at, between = float(trace[gate][marks].mean()), float(trace[gate][~marks].mean())
        print(f"{gate:11}  {at:.2f} at marks, {between:.2f} between them")
        results[f"{gate} rises by"] = at - between

    figure, (top, bottom) = panels(2, 1, size=(7.4, 2.2), sharex=True)
    top.plot(inputs[:, 0, 0], ".", color="0.5", label="value")
    top.plot(answers[:, 0], "k", drawstyle="steps-mid", label="output")
    for gate in ("input gate", "forget gate", "output gate"):
        bottom.plot(trace[gate][:, 0], ".-", label=gate)
    top.set(title="One LSTM cell holds the last marked value. Marks are shaded")
    bottom.set(xlabel="step", ylim=(-0.05, 1.05))
    for axes in (top, bottom):
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
        for step in marks[:, 0].nonzero().flatten().tolist():
            axes.axvspan(step - 0.5, step + 0.5, color="gold", alpha=0.3, linewidth=0)
    lesson.save(figure)
    return results


if __name__ == "__main__":
    results = main()
