"""What it costs to call a table function: per row for Python, and per partition for k_means."""

import inspect
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.cluster import KMeans

import harness
from harness import Cost, export, in_process, measure, report, require, tarn
from points import mixture, squared_error


class PassThrough:
    def eval(self, row: dict[str, Any]) -> Iterator[tuple[int, float, str]]:
        yield row["id"], row["amount"], row["city"]


def drive(rows: list[dict[str, Any]]) -> list[tuple[int, float, str]]:
    instance = PassThrough()
    return [result for row in rows for result in instance.eval(row)]


def drive_files() -> None:
    table = pq.read_table("rows.parquet")
    columns = zip(*drive(table.to_pylist()), strict=True)
    pq.write_table(pa.table(list(map(pa.array, columns)), table.column_names), "python.parquet")


def handler(options: Namespace) -> None:
    """A Python class that yields each row unchanged, run by Tarn and by a plain loop."""
    random = np.random.default_rng(options.seed)
    table = pl.DataFrame({"amount": random.random(options.rows), "city": random.integers(0, 1000, options.rows)})
    table = table.select(id=pl.int_range(pl.len()), amount="amount", city=pl.format("city {}", "city"))
    table.write_parquet("rows.parquet", compression="snappy")
    tarn(f"""
        CREATE FUNCTION pass_through(input TABLE) RETURNS TABLE (id BIGINT, amount DOUBLE, city STRING)
        LANGUAGE PYTHON HANDLER 'PassThrough' AS $$\nfrom typing import *\n{inspect.getsource(PassThrough)}$$""")

    rows, arrow = table.to_dicts(), pq.read_table("rows.parquet")
    jobs = {
        "tarn": export("pass_through(TABLE(SELECT * FROM 'rows.parquet'))", "tarn.parquet"),
        "loop": in_process(lambda: drive(rows)),
        "loop with dicts": in_process(lambda: drive(arrow.to_pylist())),
        "loop with files": in_process(drive_files),
    }
    costs = measure(jobs, options.runs)
    for file in ("tarn.parquet", "python.parquet"):
        require(pl.read_parquet(file).sort("id").equals(table), f"{file} differs from the input")
    includes = {
        "tarn": "starting Tarn and Python, reading Parquet, making rows, eval, making columns, writing Parquet",
        "loop": "eval over dicts that are in memory already, its results gathered in a list",
        "loop with dicts": "making dicts from an Arrow table in memory, then the same",
        "loop with files": "reading Parquet, making dicts, eval, making columns, writing Parquet",
    }
    report(f"{options.rows:,} rows of BIGINT, DOUBLE and STRING", costs, includes)
    for name in ("loop", "loop with dicts", "loop with files"):
        print(f"Tarn takes {costs['tarn'].seconds / costs[name].seconds:.2f} times as long as the {name}")


def groups(options: Namespace) -> None:
    """k_means with PARTITION BY against a scikit-learn loop, which --sample N times on N groups and scales up."""
    count, size, k = options.groups, options.rows, options.k
    sample = min(options.sample or count, count)
    random = np.random.default_rng(options.seed)
    points = np.stack([mixture(random, size, 3, k) for _ in range(count)])
    table = pl.from_numpy(points.reshape(-1, 3), ["x", "y", "z"], orient="row").with_row_index("id")
    table.with_columns(g=pl.col("id") // size).write_parquet("groups.parquet", compression="snappy")

    theirs = np.empty((sample, size), int)

    def loop() -> None:
        for group in range(sample):
            theirs[group] = KMeans(n_clusters=k, n_init=10, random_state=42).fit(points[group]).labels_

    call = f"k_means(TABLE(SELECT * FROM 'groups.parquet') PARTITION BY g, 'id', array('x', 'y', 'z'), k => {k})"
    costs = measure({"tarn": export(call, "tarn.parquet"), "sklearn": in_process(loop)}, options.runs)
    costs["sklearn"] = Cost(costs["sklearn"].seconds * count / sample)

    result = pl.read_parquet("tarn.parquet").cast({"id": pl.Int64}).sort("id")
    require(np.array_equal(result["id"], table["id"]), "Tarn does not return each row once")
    ours = result["cluster_id"].to_numpy().reshape(count, size)
    require(set(np.unique(ours)) <= set(range(k)), f"Tarn returns more than {k} clusters")
    ratio = sum(map(squared_error, points[:sample], ours)) / sum(map(squared_error, points, theirs))
    scaled = f"; timed on {sample:,} groups and multiplied by {count / sample:g}" if sample < count else ""
    notes = {"tarn": f"Parquet to Parquet; SSE {ratio:.4f} x sklearn", "sklearn": f"n_init=10, in memory{scaled}"}
    report(f"{count:,} groups of {size} rows, 3 columns, k = {k}", costs, notes)
    require(ratio <= 1.001, "Tarn's SSE is over 0.1% above scikit-learn's")
    print(f"Tarn has {costs['sklearn'].seconds / costs['tarn'].seconds:.1f} times the speed of the loop")


if __name__ == "__main__":
    harness.main(__doc__, {handler: {"rows": 1_000_000}, groups: {"groups": 10_000, "rows": 100, "k": 3, "sample": 0}})
