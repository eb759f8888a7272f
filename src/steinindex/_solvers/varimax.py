"""Kaiser's varimax rotation."""

from itertools import combinations

import numpy as np

from steinindex._common.aliases import Array


def varimax(loadings: Array) -> Array:
    """The orthogonal R for which the squared entries of each column of `loadings @ R` vary most.

    Turning one plane at a time by its best angle cannot stall at a symmetric start, as gradient methods do.
    """
    rotated, rotation = loadings.copy(), np.eye(loadings.shape[1])
    for _ in range(100):
        largest_angle = 0.0
        for plane in map(list, combinations(range(len(rotation)), 2)):
            squares = (rotated[:, plane] @ [1, 1j]) ** 2
            angle = np.angle((squares**2).sum() - squares.sum() ** 2 / len(squares)) / 4
            turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
            rotated[:, plane], rotation[:, plane] = rotated[:, plane] @ turn, rotation[:, plane] @ turn
            largest_angle = max(largest_angle, abs(angle))
        if largest_angle < 1e-9:
            break
    return rotation
