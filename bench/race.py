"""Tarn against the quickest other ways to do its two main jobs, each from Parquet to Parquet."""

from argparse import Namespace
from collections.abc import Mapping
from functools import partial

import duckdb
import faiss
import numpy as np
import polars as pl
from sklearn.cluster import KMeans

import harness
from event_log import DAY, DAYS, FIRST_DAY, TWELVE, EventLog, Feature
from harness import export, in_process, measure, report, require
from points import mixture, read_clusters, squared_error, write_clusters, write_points

WINDOW_DAYS = sorted({feature.days for feature in TWELVE})
# Rows, columns and k.
SHAPES = ((1_000_000, 3, 8), (500_000, 16, 32), (100_000, 128, 64))


def with_polars(log: EventLog) -> None:
    """Gives each key its own stretch of a single number line, which is quicker than rolling within groups."""
    stretch = 2 * DAYS * DAY
    require(log.keys * stretch < 2**63, "the keys' stretches do not fit 64 bits; use fewer keys")
    place = pl.col("user_id") * stretch + (pl.col("ts").dt.epoch("us") - FIRST_DAY * DAY)
    line = pl.concat([pl.scan_parquet(log.files(side)) for side in ("events", "labels")], how="diagonal")

    amount, rolling, final = pl.col("amount"), [], []
    for days in WINDOW_DAYS:
        window = {"by": "place", "window_size": f"{days * DAY}i", "closed": "left"}
        count, total, mean, most = (f"{aggregate}_{days}d" for aggregate in ("count", "sum", "avg", "max"))
        rolling += [
            amount.is_not_null().cast(pl.Int32).rolling_sum_by(**window).alias(count),
            amount.fill_null(0.0).rolling_sum_by(**window).alias(total),
            amount.fill_null(float("-inf")).rolling_max_by(**window).alias(most),
        ]
        seen = pl.when(pl.col(count) > 0)
        final += [pl.col(count).fill_null(0), seen.then(total), seen.then(pl.col(total) / pl.col(count)).alias(mean)]
        final += [seen.then(most)]
    rolled = line.with_columns(place=place).sort("place").with_columns(rolling).drop_nulls("label_id")
    rolled.select("user_id", "ts", "label_id", *final).collect().write_parquet("polars.parquet")


def duckdb_training_set(log: EventLog, calls: Mapping[Feature, str]) -> str:
    """A query with a window function for each feature. `calls` has the aggregate calls, as DuckDB spells them."""
    features = ", ".join(
        f"""{call} OVER (PARTITION BY user_id ORDER BY epoch_us(ts)
            RANGE BETWEEN {feature.days * DAY} PRECEDING AND 1 PRECEDING) AS {feature.name}"""
        for feature, call in calls.items()
    )
    return f"""
        SELECT user_id, ts, label_id, {features}
        FROM read_parquet(['{log.files("events")}', '{log.files("labels")}'], union_by_name = true)
        QUALIFY label_id IS NOT NULL"""


def with_duckdb(log: EventLog) -> None:
    query = duckdb_training_set(log, {feature: f"{feature.aggregate}(amount)" for feature in TWELVE})
    duckdb.execute(f"COPY ({query}) TO 'duckdb.parquet'")


def judge(speedup: float, peer: str, least: float) -> None:
    print(f"Tarn has {speedup:.1f} times the speed of {peer}")
    require(speedup >= least, f"that is less than {least}")


def training_set(options: Namespace) -> None:
    """Twelve rolling features for a label per ten events, against Polars and, with --duckdb, DuckDB."""
    log = EventLog("race", options.events, options.events // 10, options.keys, options.skew)
    log.create(TWELVE, options.seed)
    peers = {"polars": with_polars} | ({"duckdb": with_duckdb} if options.duckdb else {})
    with_polars(log)
    ready = pl.read_parquet("polars.parquet")

    jobs = {"tarn": export(log.training_set(TWELVE), "tarn.parquet")}
    jobs |= {name: in_process(partial(peer, log)) for name, peer in peers.items()}
    jobs["floor"] = in_process(lambda: (pl.read_parquet(log.files("events")), ready.write_parquet("floor.parquet")))
    costs = measure(jobs, options.runs)

    ours = pl.read_parquet("tarn.parquet").sort("label_id")
    for name in peers:
        theirs = pl.read_parquet(f"{name}.parquet").sort("label_id")
        require(ours["label_id"].to_list() == theirs["label_id"].to_list(), f"Tarn and {name} return different labels")
        for feature in TWELVE:
            # Polars carries one running sum across all keys, and with it some rounding.
            same = np.allclose(ours[feature.name], theirs[feature.name], rtol=1e-7, atol=1e-4, equal_nan=True)
            require(same, f"Tarn and {name} disagree on {feature.name}")
    report(f"12 features, {log}", costs, {"floor": "Polars reading the events and writing a finished result"})
    best = min(peers, key=lambda name: costs[name].seconds)
    judge(costs[best].seconds / costs["tarn"].seconds, best, options.at_least)


def with_sklearn(points: np.ndarray, k: int) -> np.ndarray:
    return KMeans(n_clusters=k, n_init=10, random_state=42).fit(points).labels_


def with_faiss(points: np.ndarray, k: int, restarts: int = 10) -> np.ndarray:
    """Faiss fits a sample of 256 rows per cluster, in single precision."""
    points = points.astype(np.float32, copy=False)
    search = faiss.Kmeans(points.shape[1], k, nredo=restarts, seed=42)
    search.train(points)
    return search.assign(points)[1]


def k_means(options: Namespace) -> None:
    """Three shapes of data, with --scale times their rows, against ten restarts of scikit-learn and of Faiss."""
    speedups = []
    for rows, width, k in SHAPES:
        points = mixture(np.random.default_rng(options.seed), max(k, int(rows * options.scale)), width, k)
        jobs = {"tarn": export(f"k_means({write_points(points)}, k => {k})", "tarn.parquet")}
        for name, fit in (("sklearn", with_sklearn), ("faiss", with_faiss)):
            jobs[name] = in_process(partial(write_clusters, name, partial(fit, k=k)))
        costs, errors = measure(jobs, options.runs), {}
        for name in jobs:
            clusters = read_clusters(name, len(points))
            require(len(np.unique(clusters)) <= k, f"{name} returns more than {k} clusters")
            errors[name] = squared_error(points, clusters)
        notes = {name: f"SSE {error / errors['sklearn']:.4f} x sklearn" for name, error in errors.items()}
        report(f"{len(points):,} rows, {width} columns, k = {k}", costs, notes)
        require(errors["tarn"] <= errors["sklearn"] * 1.001, "Tarn's SSE is over 0.1% above scikit-learn's")
        speedups.append(costs["sklearn"].seconds / costs["tarn"].seconds)
    judge(min(speedups), "scikit-learn, on the shape where its lead is least", options.at_least)


if __name__ == "__main__":
    harness.main(
        __doc__,
        {
            training_set: {"events": 10_000_000, "keys": 200_000, "skew": 0.8, "duckdb": False, "at-least": 0.0},
            k_means: {"scale": 1.0, "at-least": 0.0},
        },
    )
