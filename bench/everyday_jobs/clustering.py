"""The clustering functions, from Parquet to Parquet on both sides."""

from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.cluster import DBSCAN
from sklearn.mixture import GaussianMixture

from harness import export, in_process, require
from points import NOISE, Fit, mixture, read_clusters, squared_error, write_clusters, write_points
from race import with_faiss

from .contest import TARN_RESULT, Contest, Data, job

MIN_POINTS = 10

Judge = Callable[[np.ndarray, np.ndarray], None]
"""Takes Tarn's clusters and the peer's, and exits unless Tarn's are as good."""


def clustering(points: np.ndarray, function: str, options: str, fit: Fit, judge: Judge) -> Contest:
    rows, columns = points.shape
    return Contest(
        f"`{function}` of {rows:,} rows and {columns} columns, with `{options}`",
        export(f"{function}({write_points(points)}, {options})", TARN_RESULT),
        in_process(partial(write_clusters, "peer", fit)),
        lambda: judge(read_clusters("tarn", rows), read_clusters("peer", rows)),
    )


def error_within(margin: float, points: np.ndarray, k: int) -> Judge:
    """For algorithms that start at random, and so reach different clusters that are equally right."""

    def judge(ours: np.ndarray, theirs: np.ndarray) -> None:
        require(len(np.unique(ours)) <= k, f"Tarn returns more than {k} clusters")
        excess = squared_error(points, ours) / squared_error(points, theirs) - 1
        require(excess <= margin, f"Tarn's SSE is {excess:.2%} above the peer's, and {margin:.1%} is allowed")

    return judge


@job("faiss", target=4)
def k_means_of_embeddings(data: Data) -> Contest:
    # A small scale has fewer clusters, so that each still has enough rows.
    k = min(1000, data.scaled(1000))
    points = mixture(data.random(), data.scaled(200_000), 256, k).astype(np.float32)
    fit = partial(with_faiss, k=k, restarts=1)
    return clustering(points, "k_means", f"k => {k}", fit, error_within(0.001, points, k))


@job("scikit-learn", target=3)
def gaussian_mixture(data: Data) -> Contest:
    k = 10
    points = mixture(data.random(), data.scaled(300_000), 8, k)
    fit = GaussianMixture(k, random_state=42).fit_predict
    return clustering(points, "gaussian_mixture", f"k => {k}", fit, error_within(0.05, points, k))


def by_density(data: Data, rows: int, eps: float) -> Contest:
    points = mixture(data.random(), data.scaled(rows), 2, 20)
    model = DBSCAN(eps=eps, min_samples=MIN_POINTS, n_jobs=-1)

    def judge(ours: np.ndarray, theirs: np.ndarray) -> None:
        require(np.array_equal(ours == NOISE, theirs == NOISE), "Tarn and the peer disagree on which rows are noise")
        # A border point may join any cluster that reaches it, so only the core points must be grouped alike.
        core = model.core_sample_indices_
        pairs = set(zip(ours[core], theirs[core], strict=True))
        one_to_one = len(pairs) == len(set(ours[core])) == len(set(theirs[core]))
        require(one_to_one, "Tarn and the peer group the core points differently")

    return clustering(points, "dbscan", f"eps => {eps}, min_points => {MIN_POINTS}", model.fit_predict, judge)


@job("scikit-learn", target=5)
def dbscan(data: Data) -> Contest:
    return by_density(data, 300_000, eps=0.05)


@job("scikit-learn", target=5)
def dbscan_large_eps(data: Data) -> Contest:
    # scikit-learn holds every row's neighbours at once, so its memory grows with the square of the rows.
    return by_density(data, 50_000, eps=1.0)
