"""LeNet-5, the classic convolutional network.

Two rounds of convolution and pooling find strokes and their combinations wherever they lie, and three dense layers
classify them. The table shows the image shrinking as the channels grow, and how few weights the convolutions need. The
picture shows test images with the network's answers, the mistakes first.
"""

import _digits
from _lesson import Lesson

import pydl
from pydl import nn


def main() -> dict[str, float]:
    lesson = Lesson(__doc__, data=_digits.HELP)
    train, test = _digits.load(lesson)
    network = nn.Sequential(
        nn.Upsample((28, 28)),  # for the 8x8 digits; MNIST has this size already
        *(nn.Conv2d(1, 6, 5, padding=2), nn.Tanh(), nn.AvgPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.Tanh(), nn.AvgPool2d(2)),
        nn.Flatten(),
        *(nn.Linear(400, 120), nn.Tanh()),
        *(nn.Linear(120, 84), nn.Tanh()),
        nn.Linear(84, 10),
    )
    table = pydl.summary(network, train.images[:1])
    print(table)

    epochs = lesson.size(8 if lesson.data else 20, 5)
    optimizer = pydl.optim.Adam(network.parameters(), lr=0.003)
    schedule = pydl.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    for epoch in range(1, epochs + 1):
        _digits.epoch(network, optimizer, train)
        schedule.step()
        scores = _digits.logits(network, test)
        accuracy = _digits.accuracy(scores, test)
        print(f"epoch {epoch:2}: test accuracy {accuracy:.1%}")

    predicted = scores.argmax(1)
    shown = (predicted == test.labels).long().argsort(stable=True)[: lesson.size(30, 10)]
    title = f"LeNet-5 gets {accuracy:.1%} right. Its mistakes come first"
    lesson.save(pydl.plot.predictions(test.images[shown, 0], predicted[shown], test.labels[shown], title=title))
    return {"accuracy": accuracy, "parameters": table.parameters}


if __name__ == "__main__":
    results = main()
