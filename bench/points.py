"""Points to cluster, and the measure of a clustering."""

import numpy as np


def mixture(random: np.random.Generator, rows: int, columns: int, k: int) -> np.ndarray:
    """Rows from k unit Gaussians that differ in weight and lie close enough to overlap."""
    means = random.standard_normal((k, columns)) * 6 / columns**0.5
    weights = random.dirichlet([4.0] * k)
    return means[random.choice(k, size=rows, p=weights)] + random.standard_normal((rows, columns))


def squared_error(points: np.ndarray, clusters: np.ndarray) -> float:
    """The sum of squared distances from each row to the mean of its cluster."""
    _, clusters, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    return float(sum(((x - (np.bincount(clusters, x) / sizes)[clusters]) ** 2).sum() for x in points.T))
