"""Placing labels beside their points so that none covers another. All lengths are in typographic points."""

from collections.abc import Iterator

import numpy as np

DOT_RADIUS = 2.0
_RING_STEP = 5.0
# Right, left, above, below and then the corners: the order in which a reader looks for a label.
_SIDES = np.radians([0, 180, 90, 270, 45, 135, 315, 225])


def _rings(point: np.ndarray, size: np.ndarray, page: np.ndarray) -> Iterator[np.ndarray]:
    """Centres (N, 2) for a label of `size` that keep it on the page, in rings ever farther from its point."""
    for ring, distance in enumerate(np.arange(DOT_RADIUS + 0.5, np.hypot(*page), _RING_STEP)):
        angles = np.linspace(0, 2 * np.pi, min(8 + 4 * ring, 64), endpoint=False) if ring else _SIDES
        heading = np.stack([np.cos(angles), np.sin(angles)], axis=1)
        to_square = heading / np.abs(heading).max(axis=1, keepdims=True)
        centres = point + to_square * (size / 2 + DOT_RADIUS + 0.5) + heading * (distance - DOT_RADIUS - 0.5)
        centres = centres[((centres >= size / 2) & (centres <= page - size / 2)).all(axis=1)]
        if len(centres):
            yield centres


def place(points: np.ndarray, sizes: np.ndarray, page: np.ndarray) -> np.ndarray:
    """The centres (N, 2) of labels of `sizes` (N, 2) for `points` (N, 2) on a `page` (2,).

    Each label in turn takes the nearest place that is free of the points and of earlier labels.
    """
    count = len(points)
    centres = np.concatenate([points, points])
    halves = np.concatenate([np.full((count, 2), DOT_RADIUS), sizes / 2])
    for label in range(count, 2 * count):
        for ring in _rings(centres[label], 2 * halves[label], page):
            reach = halves[:label] + halves[label]
            near = ((centres[:label] + reach > ring.min(axis=0)) & (centres[:label] - reach < ring.max(axis=0))).all(1)
            covers = (np.abs(ring[:, None] - centres[:label][near]) < reach[near]).all(axis=2).any(axis=1)
            if not covers.all():
                centres[label] = ring[covers.argmin()]
                break
    return centres[count:]
