"""Points to cluster, the files that hold them and their clusters, and the measure of a clustering."""

from collections.abc import Callable

import numpy as np
import polars as pl

from harness import require, sql_array

Fit = Callable[[np.ndarray], np.ndarray]
"""A peer's algorithm, which returns the cluster of each row."""

NOISE = -1


def mixture(random: np.random.Generator, rows: int, columns: int, k: int) -> np.ndarray:
    """Rows from k unit Gaussians that differ in weight and lie close enough to overlap."""
    means = random.standard_normal((k, columns)) * 6 / columns**0.5
    weights = random.dirichlet([4.0] * k)
    return means[random.choice(k, size=rows, p=weights)] + random.standard_normal((rows, columns))


def write_points(points: np.ndarray) -> str:
    """Writes points.parquet, and returns the first three arguments of a clustering function that reads it."""
    columns = [f"x{place}" for place in range(points.shape[1])]
    table = pl.from_numpy(points, columns, orient="row").with_row_index("id")
    table.write_parquet("points.parquet", compression="snappy")
    return f"TABLE(SELECT * FROM 'points.parquet'), 'id', {sql_array(columns)}"


def write_clusters(name: str, fit: Fit) -> None:
    """Has a peer do what Tarn does: read points.parquet, and write each row's cluster."""
    rows = pl.read_parquet("points.parquet")
    clusters = fit(rows.drop("id").to_numpy(order="c"))
    rows.select(pl.col("id").cast(pl.String), cluster_id=clusters).write_parquet(f"{name}.parquet")


def read_clusters(name: str, rows: int) -> np.ndarray:
    """The clusters in the order of the points. Tarn's NULL becomes NOISE, as scikit-learn writes it."""
    result = pl.read_parquet(f"{name}.parquet").cast({"id": pl.Int64}).sort("id")
    require(np.array_equal(result["id"], np.arange(rows)), f"{name} does not return each row once")
    return result["cluster_id"].fill_null(NOISE).to_numpy()


def squared_error(points: np.ndarray, clusters: np.ndarray) -> float:
    """The sum of squared distances from each row to the mean of its cluster."""
    _, clusters, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    return float(sum(((x - (np.bincount(clusters, x) / sizes)[clusters]) ** 2).sum() for x in points.T))
