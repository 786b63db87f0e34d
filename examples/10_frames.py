"""Many to many: a label for each frame of a clip.

A square drifts across a screen that wraps round at its edges, and each frame is to be labelled with the way that it
has just moved. No single frame shows that, so a convolutional network alone can only guess one of four. With an LSTM on
top, which remembers where the square was, nearly every frame is right.
"""

from _lesson import Lesson, panels

import pydl
from pydl import Tensor, nn
from pydl.nn import functional as F

MOVES = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
SIDE, FRAMES = 8, 9


def clips(count: int) -> tuple[Tensor, Tensor]:
    """Frames (FRAMES, count, 1, SIDE, SIDE), and the move that led to each (FRAMES, count)."""
    moves = pydl.randint(len(MOVES), (FRAMES, count))
    for frame in range(1, FRAMES):
        moves[frame] = moves[frame].where(pydl.rand(count) < 0.4, moves[frame - 1])
    corners = pydl.randint(SIDE, (count, 2)) + pydl.tensor(list(MOVES.values()))[moves].cumsum(0)
    rows, columns = ((pydl.arange(SIDE) - corners[..., None]) % SIDE < 3).unbind(2)
    squares = rows[..., None, :, None] & columns[..., None, None, :]
    return squares + 0.05 * pydl.randn(squares.shape), moves


class Labeller(nn.Module):
    def __init__(self, memory: bool) -> None:
        super().__init__()
        self.look = nn.Sequential(
            nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Linear(8 * SIDE**2, 48), nn.BatchNorm1d(48)
        )
        self.lstm = nn.LSTM(48, 48) if memory else None
        self.output = nn.Linear(48, len(MOVES))

    def forward(self, frames: Tensor) -> Tensor:
        """Scores for each frame but the first, which has none before it."""
        features = self.look(frames.flatten(0, 1)).unflatten(0, frames.shape[:2])
        return self.output(self.lstm(features)[0] if self.lstm else features.tanh())[1:]


def main() -> dict[str, float]:
    lesson = Lesson(__doc__)
    test_frames, test_moves = clips(300)
    answers, results = {"truth": test_moves[1:]}, {}
    for name, memory in (("CNN", False), ("CNN + LSTM", True)):
        network = Labeller(memory)
        optimizer = pydl.optim.Adam(network.parameters(), lr=0.01)
        for _ in range(lesson.size(400, 120)):
            frames, moves = clips(32)
            optimizer.zero_grad()
            F.cross_entropy(network(frames).flatten(0, 1), moves[1:].flatten()).backward()
            optimizer.step()
        answers[name] = network.eval()(test_frames).argmax(2)
        results[name] = float((answers[name] == answers["truth"]).float().mean())
        print(f"{name:10}  labels {results[name]:.1%} of the frames rightly")

    edges = test_frames[..., 0, :] + test_frames[..., 0]
    clip = int(edges.sum((0, 2, 3)).argmin())  # the easiest to follow is one that keeps away from the edges
    figure, grid = panels(2, FRAMES, size=(1.0, 1.2))
    for frame, (picture, caption) in enumerate(grid.T):
        picture.imshow(test_frames[frame, clip, 0], cmap="gray_r")
        picture.set(title=f"frame {frame}", xticks=[], yticks=[])
        caption.set_axis_off()
        for line, (name, labels) in enumerate(answers.items()):
            text = list(MOVES)[labels[frame - 1, clip]] if frame else f"{name}:"
            wrong = frame and labels[frame - 1, clip] != test_moves[frame, clip]
            caption.text(0.5, 0.8 - 0.3 * line, text, color="tab:red" if wrong else "k", ha="center", in_layout=False)
    figure.suptitle("One clip and its labels, with mistakes in red")
    lesson.save(figure)
    return results


if __name__ == "__main__":
    results = main()
