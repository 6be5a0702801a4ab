"""The clustering functions beside scikit-learn, and scikit-learn inside a handler."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster, datasets, metrics, mixture, preprocessing

INPUT = "TABLE(SELECT * FROM 'points.parquet'), columns => array('x', 'y')"
CENTRES = [(-6, 1), (0, 7), (5, -2), (11, 6)]

both_scalings = pytest.mark.parametrize("standardize", [False, True])


def store(tarn, points):
    table = pa.table({"n": np.arange(len(points)), "x": points[:, 0], "y": points[:, 1]})
    pq.write_table(table, tarn.folder / "points.parquet")
    return points


def scaled(points, standardize):
    return preprocessing.scale(points) if standardize else points


def best_labels(points, k):
    return cluster.KMeans(k, n_init=30, tol=0, random_state=0).fit_predict(points)


def by_centroid(points, labels):
    """The labels as Tarn numbers them. Noise, which is -1, stays."""
    order = sorted(set(labels) - {-1}, key=lambda label: tuple(points[labels == label].mean(axis=0)))
    return np.array([-1 if label == -1 else order.index(label) for label in labels])


@pytest.fixture
def blobs(tarn):
    points, _ = datasets.make_blobs([200, 150, 100, 150], centers=CENTRES, random_state=7)
    return store(tarn, points * (1, 3) + (1000, 0))


@both_scalings
def test_centroids(tarn, blobs, standardize):
    call = f"k_means_centroids({INPUT}, k => 4, standardize => {standardize})"
    space = scaled(blobs, standardize)
    labels = by_centroid(blobs, best_labels(space, 4))
    members = [labels == label for label in range(4)]
    expected = [(own.sum(), space[own].var(axis=0).sum() * own.sum(), *blobs[own].mean(axis=0)) for own in members]
    assert_allclose(tarn.rows(f"SELECT size, sse, x, y FROM {call} ORDER BY cluster_id"), expected, rtol=1e-9)


@both_scalings
def test_scores(tarn, blobs, standardize):
    call = f"k_means_scores({INPUT}, k_values => array(1, 2, 3, 4), standardize => {standardize})"
    one, *others = tarn.rows(f"SELECT k, sse, silhouette, davies_bouldin FROM {call} ORDER BY k")
    space = scaled(blobs, standardize)
    assert one == (1, pytest.approx(space.var(axis=0).sum() * len(space)), None, None)
    for k, found in zip((2, 3, 4), others, strict=True):
        model = cluster.KMeans(k, n_init=30, tol=0, random_state=0).fit(space)
        scores = [score(space, model.labels_) for score in (metrics.silhouette_score, metrics.davies_bouldin_score)]
        assert_allclose(found, (k, model.inertia_, *scores), rtol=1e-6)


def test_a_sampled_silhouette_is_close_to_the_whole(tarn):
    points = store(tarn, datasets.make_blobs(8000, centers=CENTRES, random_state=3)[0])
    [(found,)] = tarn.rows(f"SELECT silhouette FROM k_means_scores({INPUT}, k_values => array(4))")
    assert found == pytest.approx(metrics.silhouette_score(points, best_labels(points, 4)), abs=0.01)


@pytest.mark.parametrize(("eps", "min_points", "standardize"), [(0.12, 5, False), (0.2, 8, True), (0.08, 1, False)])
def test_dbscan(tarn, eps, min_points, standardize):
    moons, _ = datasets.make_moons(500, noise=0.05, random_state=5)
    points = store(tarn, np.vstack([moons, np.random.default_rng(5).uniform(-3, 3, (40, 2))]))
    call = f"dbscan({INPUT}, eps => {eps}, min_points => {min_points}, standardize => {standardize})"
    found = tarn.rows(f"SELECT coalesce(cluster_id, -1) FROM {call} ORDER BY n")
    expected = cluster.DBSCAN(eps, min_samples=min_points).fit_predict(scaled(points, standardize))
    assert expected.max() > 0
    assert_array_equal(np.ravel(found), by_centroid(points, expected))


@both_scalings
@pytest.mark.parametrize("slant", [[[1, 0.6], [0.2, 0.6]], [[1, 0.3], [0.6, 1]]])
def test_gaussian_mixture(tarn, standardize, slant):
    """The clusters are slanted and overlap, so that the probabilities are not all 1."""
    points, _ = datasets.make_blobs(
        900, centers=[(-4, 0), (0, 1), (4, -1)], cluster_std=[0.7, 1.2, 0.9], random_state=2
    )
    points = store(tarn, points @ slant)
    call = f"gaussian_mixture({INPUT}, k => 3, standardize => {standardize})"
    labels, probabilities = np.transpose(tarn.rows(f"SELECT cluster_id, probability FROM {call} ORDER BY n"))
    space = scaled(points, standardize)
    model = mixture.GaussianMixture(3, n_init=5, tol=1e-7, max_iter=1000, random_state=0).fit(space)
    # Tarn stops once a step gains little, which is slightly short of this optimum.
    assert np.mean(labels == by_centroid(points, model.predict(space))) >= 0.99
    assert np.abs(probabilities - model.predict_proba(space).max(axis=1)).mean() < 0.01


def test_a_handler_with_scikit_learn_finds_the_clusters_of_k_means(tarn, blobs):
    code = """
        from sklearn.cluster import KMeans

        class Handler:
            def __init__(self):
                self.points = {}

            def eval(self, row, columns, k):
                self.k = k
                self.points[row.n] = [row[name] for name in columns]

            def terminate(self):
                model = KMeans(self.k, n_init=10, random_state=0)
                return zip(self.points, model.fit_predict(list(self.points.values())))
    """
    tarn.define(code, "n BIGINT, cluster_id INT", "input TABLE, columns ARRAY<STRING>, k INT")
    theirs, ours = (
        np.ravel(tarn.rows(f"SELECT cluster_id FROM {name}({INPUT}, k => 4) ORDER BY n")) for name in ("f", "k_means")
    )
    assert_array_equal(by_centroid(blobs, theirs), ours)
