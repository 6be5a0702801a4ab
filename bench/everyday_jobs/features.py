"""Training sets, materializing, and looking up stored features."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import polars as pl

import shoppers
from event_log import DAY, DAYS, FIRST_DAY, TWELVE, EventLog, Feature
from harness import Job, export, in_process, sql_array, tarn
from race import duckdb_training_set

from .contest import PEER_RESULT, TARN_RESULT, Contest, Data, compare_results, duckdb_query, job

END_DAY = FIRST_DAY + DAYS
"""The first day after an event log."""
END_OF_LOG = str(np.datetime64(END_DAY * DAY, "us"))
TWELVE_NAMES = [feature.name for feature in TWELVE]


def define(source: str, definitions: Iterable[str]) -> None:
    tarn(f"CREATE FEATURES ({', '.join(definitions)}) FROM (SELECT * FROM '{source}') ENTITY (user_id) TIMESERIES ts")


def materialize(names: Iterable[str], store: str, as_of: str = END_OF_LOG) -> Job:
    """Drops what the run before has stored, so that every run does all the work."""
    statement = f"MATERIALIZE FEATURES ({', '.join(names)}) INTO stored {store} AS OF TIMESTAMP '{as_of}'"
    return partial(tarn, f"DROP MATERIALIZATION IF EXISTS stored; {statement}")


def look_up(keys_file: str) -> Job:
    keys = f"TABLE(SELECT user_id FROM '{keys_file}')"
    return export(f"online_features({keys}, {sql_array(TWELVE_NAMES)})", TARN_RESULT)


def store_in_duckdb(query: str) -> None:
    """DuckDB's counterpart of an online store: a table on disk with an index on the key."""
    with duckdb.connect("peer.db") as database:
        database.execute(f"CREATE OR REPLACE TABLE stored AS {query}")
        database.execute("CREATE UNIQUE INDEX stored_key ON stored (user_id); CHECKPOINT")


def query_duckdb_store(query: str) -> None:
    with duckdb.connect("peer.db", read_only=True) as database:
        database.execute(f"COPY ({query}) TO '{PEER_RESULT}'")


def rewrite(log: EventLog, side: str, change: Callable[[pl.DataFrame], pl.DataFrame]) -> None:
    for file in sorted(Path().glob(log.files(side))):
        change(pl.read_parquet(file)).write_parquet(file, compression="snappy")


def latest_amount(log: EventLog, detail: str) -> Contest:
    define(log.files("events"), ["LATEST(amount) AS latest"])
    call = f"training_set(TABLE(SELECT * FROM '{log.files('labels')}'), array('latest'))"

    def with_polars() -> None:
        # The events are in time order already, and Polars is told so.
        events = pl.scan_parquet(log.files("events")).select("user_id", "ts", latest="amount").set_sorted("ts")
        labels = pl.scan_parquet(log.files("labels")).sort("ts")
        result = labels.join_asof(events, on="ts", by="user_id", allow_exact_matches=False, check_sortedness=False)
        result.collect().write_parquet(PEER_RESULT, compression="snappy")

    work = f"`LATEST` for {log.labels:,} labels from {log.events:,} events, {detail}"
    return Contest(work, export(call, TARN_RESULT), in_process(with_polars), partial(compare_results, "label_id"))


@job("Polars", target=2.5)
def latest(data: Data) -> Contest:
    return latest_amount(data.log(10_000_000), "with integer keys")


@job("Polars", target=2.5)
def latest_text_keys(data: Data) -> Contest:
    log = data.log(10_000_000)
    # The hash makes a key about as long as a UUID, and the number keeps it unique.
    key = pl.format("customer-{}-{}", pl.col("user_id").hash(data.seed), "user_id")
    for side in ("events", "labels"):
        rewrite(log, side, lambda rows: rows.with_columns(user_id=key))
    return latest_amount(log, "with text keys")


@job("Polars", target=2)
def latest_of_a_wide_table(data: Data) -> Contest:
    log = data.log(3_000_000)
    random = data.random()

    def widen(events: pl.DataFrame) -> pl.DataFrame:
        return events.with_columns(
            pl.Series(f"unused_{n}", random.random(len(events))) for n in range(events.width, 40)
        )

    rewrite(log, "events", widen)
    return latest_amount(log, "in a table of 40 columns")


@job("DuckDB", target=10)
def distinct_and_median(data: Data) -> Contest:
    # Tarn's two aggregates are exact, despite their names.
    calls = {
        Feature("approx_count_distinct", 30): "count(DISTINCT amount)",
        Feature("approx_percentile", 30, 0.5): "quantile_disc(amount, 0.5)",
    }
    log = data.unwritten_log(2_000_000)
    log.create(list(calls), data.seed)
    return Contest(
        f"A distinct count and a median over 30 days, for {log.labels:,} labels from {log.events:,} events",
        export(log.training_set(list(calls)), TARN_RESULT),
        duckdb_query(duckdb_training_set(log, calls)),
        partial(compare_results, "label_id"),
    )


@job("DuckDB", target=1)
def materialize_online(data: Data) -> Contest:
    log = data.log(10_000_000, keys=2_000_000)
    define(log.files("events"), (feature.sql for feature in TWELVE))

    def within(days: int) -> str:
        return f"epoch_us(ts) >= {(END_DAY - days) * DAY}"

    columns = ", ".join(
        f"{feature.aggregate}(amount) FILTER ({within(feature.days)}) AS {feature.name}" for feature in TWELVE
    )
    longest = max(feature.days for feature in TWELVE)
    query = f"SELECT user_id, {columns} FROM '{log.files('events')}' WHERE {within(longest)} GROUP BY user_id"

    def check() -> None:
        query_duckdb_store("SELECT * FROM stored")
        look_up(PEER_RESULT)()
        compare_results("user_id")

    work = f"Storing 12 features by key, from {log.events:,} events of {log.keys:,} keys"
    return Contest(work, materialize(TWELVE_NAMES, "ONLINE"), in_process(partial(store_in_duckdb, query)), check)


@job("DuckDB", target=2)
def materialize_offline(data: Data) -> Contest:
    log = data.log(10_000_000)
    window = "OVER SLIDING (7 DAYS EVERY 1 DAY)"
    define(log.files("events"), [f"count(*) {window} AS events", f"sum(amount) {window} AS total"])
    # Totals by day come first, so that each day, and not each event, is copied into its seven windows.
    query = f"""
        WITH daily AS (
            SELECT user_id, epoch_us(ts) // {DAY} AS day, count(*) AS events, sum(amount) AS total
            FROM '{log.files("events")}' GROUP BY ALL)
        SELECT user_id, make_timestamp((day + later) * {DAY}) AS window_end,
               sum(events)::BIGINT AS events, sum(total) AS total
        FROM daily, generate_series(1, 7) AS shifts(later)
        WHERE day + later <= {END_DAY} GROUP BY ALL"""

    def check() -> None:
        export("stored_offline", TARN_RESULT)()
        compare_results("user_id", "window_end")

    work = f"Storing {DAYS} days' history of two sliding features, from {log.events:,} events"
    return Contest(work, materialize(["events", "total"], "OFFLINE"), duckdb_query(query), check)


@job("DuckDB", target=0.25)
def online_features(data: Data) -> Contest:
    purchases, values = map(pl.from_arrow, shoppers.Shoppers(data.scaled(1_000_000), data.seed).tables())
    purchases.write_parquet("purchases.parquet")
    define("purchases.parquet", (feature.sql for feature in TWELVE))
    materialize(TWELVE_NAMES, "ONLINE", shoppers.AS_OF)()
    values.drop("ts").write_parquet("values.parquet")
    store_in_duckdb("SELECT * FROM 'values.parquet'")

    # Shuffled, so that neither store is asked for its keys in the order in which it holds them.
    values.select(pl.col("user_id").shuffle(data.seed)).write_parquet("keys.parquet", compression="snappy")
    return Contest(
        f"Looking up 12 stored features for {len(values):,} text keys",
        look_up("keys.parquet"),
        in_process(partial(query_duckdb_store, "SELECT * FROM 'keys.parquet' LEFT JOIN stored USING (user_id)")),
        partial(compare_results, "user_id"),
    )
