"""How fast Tarn starts, and reads text files."""

import shutil
import subprocess
from argparse import Namespace
from pathlib import Path

import duckdb
import numpy as np
import polars as pl

import harness
from harness import export, in_process, measure, report, require


def csv(options: Namespace) -> None:
    """A clean CSV file loaded into Parquet, with its dialect and types detected, against DuckDB."""
    random, rows = np.random.default_rng(options.seed), options.rows
    table = pl.select(
        id=pl.int_range(rows),
        ts=pl.from_epoch(pl.Series(random.integers(1_700_000_000, 1_730_000_000, rows))).cast(pl.Datetime("us")),
        customer=pl.format("customer {}", pl.Series(random.integers(0, 100_000, rows))),
        quantity=pl.Series(random.integers(1, 100, rows)),
        price=pl.Series(random.integers(1, 100_000, rows) / 100),
        paid=pl.Series(random.random(rows) < 0.9),
    )
    table.write_csv("orders.csv", datetime_format="%Y-%m-%d %H:%M:%S")

    jobs = {
        "tarn": export("'orders.csv'", "tarn.parquet"),
        "duckdb": in_process(lambda: duckdb.execute("COPY (SELECT * FROM 'orders.csv') TO 'duckdb.parquet'")),
    }
    costs = measure(jobs, options.runs)
    for name in jobs:
        loaded = pl.read_parquet(f"{name}.parquet").sort("id")
        require(loaded.schema == table.schema, f"{name} detects the types {loaded.schema}")
        require(loaded.equals(table), f"{name} loads other values than the file holds")
    report(f"{rows:,} rows, {table.width} columns, {Path('orders.csv').stat().st_size / 1e6:,.0f} MB", costs)
    print(f"Tarn has {costs['duckdb'].seconds / costs['tarn'].seconds:.2f} times the speed of DuckDB")


def startup(options: Namespace) -> None:
    """A process that runs SELECT 1, against DuckDB's native shell: `duckdb` on the PATH."""
    require(shutil.which("duckdb"), "duckdb is not on the PATH")

    def process(*command: str) -> harness.Job:
        return in_process(lambda: subprocess.run([*command, "-c", "SELECT 1"], check=True, stdout=subprocess.DEVNULL))

    costs = measure({"tarn": process(str(harness.BINARY), "--temp"), "duckdb": process("duckdb")}, options.runs)
    report("SELECT 1", costs)


if __name__ == "__main__":
    harness.main(__doc__, {csv: {"rows": 5_000_000}, startup: {"runs": 51}})
