"""Rumelhart's network learns Quillian's hierarchy of living things.

It is given an item and a relation, such as "canary" and "can", and must switch on the attributes that complete them.
The item first passes through a small layer of its own. Nobody shows the network a tree, but the patterns in that layer
come to form one: plants part from animals first, then trees from flowers and birds from fish.
"""

from itertools import product
from typing import Any

from _lesson import Lesson, panels
from scipy.cluster.hierarchy import dendrogram, linkage

import pydl
from pydl import Tensor, nn
from pydl.nn import functional as F

# Each concept has a parent, whose facts it inherits, and facts of its own.
HIERARCHY = {
    "living thing": (None, {"is": "living", "can": "grow"}),
    "plant": ("living thing", {"has": "roots"}),
    "animal": ("living thing", {"can": "move", "has": "skin"}),
    "tree": ("plant", {"is": "big", "has": "bark branches"}),
    "flower": ("plant", {"is": "pretty", "has": "petals leaves"}),
    "bird": ("animal", {"can": "fly", "has": "wings feathers"}),
    "fish": ("animal", {"can": "swim", "has": "scales gills"}),
    "pine": ("tree", {"is": "green"}),
    "oak": ("tree", {"has": "leaves"}),
    "rose": ("flower", {"is": "red"}),
    "daisy": ("flower", {"is": "yellow"}),
    "robin": ("bird", {"is": "red"}),
    "canary": ("bird", {"is": "yellow", "can": "sing"}),
    "sunfish": ("fish", {"is": "yellow"}),
    "salmon": ("fish", {"is": "red"}),
}
ITEMS, RELATIONS = list(HIERARCHY)[-8:], ["is a", "is", "can", "has"]


def facts(concept: str | None, relation: str) -> list[str]:
    if concept is None:
        return []
    parent, own = HIERARCHY[concept]
    return ([concept] if relation == "is a" else own.get(relation, "").split()) + facts(parent, relation)


class Rumelhart(nn.Module):
    def __init__(self, attributes: int) -> None:
        super().__init__()
        self.representation = nn.Sequential(nn.Linear(len(ITEMS), 16), nn.Sigmoid())
        self.rest = nn.Sequential(
            nn.Linear(16 + len(RELATIONS), 30), nn.Sigmoid(), nn.Linear(30, attributes), nn.Sigmoid()
        )
        # All items start alike, so whatever sets them apart later was learnt.
        nn.init.normal_(self.representation[0].weight, std=0.01)
        # Most attributes are off. Outputs that had to learn that first would saturate, and stop learning.
        nn.init.constant_(self.rest[2].bias, -2)

    def forward(self, item: Tensor, relation: Tensor) -> Tensor:
        return self.rest(pydl.cat([self.representation(item), relation], dim=1))


def main() -> dict[str, Any]:
    lesson = Lesson(__doc__)
    questions = list(product(ITEMS, RELATIONS))
    attributes = sorted({fact for question in questions for fact in facts(*question)})
    targets = pydl.tensor([[float(each in facts(*question)) for each in attributes] for question in questions])
    items = pydl.eye(len(ITEMS)).repeat_interleave(len(RELATIONS), 0)
    relations = pydl.eye(len(RELATIONS)).repeat(len(ITEMS), 1)

    network = Rumelhart(len(attributes))
    optimizer = pydl.optim.Adam(network.parameters(), lr=0.005)
    patterns = []
    for _ in range(lesson.size(3000, 1800)):
        optimizer.zero_grad()
        loss = F.mse_loss(network(items, relations), targets, reduction="sum")
        loss.backward()
        optimizer.step()
        patterns.append(network.representation(pydl.eye(len(ITEMS))).detach())

    answers = network(items, relations) > 0.5
    right = float((answers == targets.bool()).all(1).float().mean())
    print(f"{right:.0%} of the {len(questions)} questions are answered exactly. For instance:")
    for (item, relation), row in zip(questions, answers, strict=True):
        if item == "canary":
            print(f"  {item} {relation}:", ", ".join(name for name, on in zip(attributes, row, strict=True) if on))

    figure, (growth, tree) = panels(1, 2)
    history = pydl.stack(patterns)
    for other in ("salmon", "rose", "oak"):
        distances = (history[:, ITEMS.index("pine")] - history[:, ITEMS.index(other)]).norm(dim=1)
        growth.semilogx(range(1, len(history) + 1), distances, label=f"pine and {other}")
    growth.set(title="Broad distinctions come first", xlabel="epoch", ylabel="distance between patterns")
    growth.legend()
    merges = linkage(history[-1].numpy(), "average")
    dendrogram(merges, labels=ITEMS, orientation="left", leaf_font_size=11, ax=tree)
    tree.set(title="The tree of the final patterns", xlabel="distance between patterns")
    lesson.save(figure)
    return {"right": right, "items": ITEMS, "merges": merges}


if __name__ == "__main__":
    results = main()
