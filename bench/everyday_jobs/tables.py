"""Writing and changing a Delta table."""

import itertools
import shutil
from functools import partial

import polars as pl
from deltalake import DeltaTable, write_deltalake

from harness import export, in_process, tarn

from .contest import TARN_RESULT, Contest, Data, compare, job

PEER_TABLE = "peer"


def compare_tables(*keys: str) -> None:
    export("purchases", TARN_RESULT)()
    compare(pl.read_parquet(TARN_RESULT), pl.read_delta(PEER_TABLE), *keys)


def create_tables(data: Data) -> pl.DataFrame:
    """Gives both sides the same table to change, and returns its rows."""
    events = pl.read_parquet(data.log(5_000_000).files("events"))
    rows = events.select(pl.int_range(pl.len()).alias("id"), pl.all())
    rows.write_parquet("purchases.parquet")
    tarn("CREATE TABLE purchases AS SELECT * FROM 'purchases.parquet'")
    # Tarn's tables record their changed rows by default, so the peer's has to as well.
    write_deltalake(PEER_TABLE, rows, configuration={"delta.enableChangeDataFeed": "true"})
    return rows


@job("deltalake", target=1)
def load_table(data: Data) -> Contest:
    log = data.log(10_000_000)

    def with_deltalake() -> None:
        shutil.rmtree(PEER_TABLE, ignore_errors=True)
        write_deltalake(PEER_TABLE, pl.read_parquet(log.files("events")))

    return Contest(
        f"Loading {log.events:,} rows from Parquet into a table",
        partial(tarn, f"CREATE OR REPLACE TABLE purchases AS SELECT * FROM '{log.files('events')}'"),
        in_process(with_deltalake),
        partial(compare_tables, "ts", "user_id", "amount"),
    )


@job("deltalake", target=1)
def small_inserts(data: Data) -> Contest:
    ids = range(data.scaled(300))
    tarn("CREATE TABLE purchases (id BIGINT, amount DOUBLE)")

    def with_deltalake() -> None:
        for number in ids:
            write_deltalake(PEER_TABLE, pl.DataFrame({"id": [number], "amount": [2.5]}), mode="append")

    return Contest(
        f"{len(ids):,} `INSERT` statements of one row each",
        partial(tarn, "; ".join(f"INSERT INTO purchases VALUES ({number}, 2.5)" for number in ids)),
        in_process(with_deltalake),
        partial(compare_tables, "id"),
    )


@job("deltalake", target=1)
def merge(data: Data) -> Contest:
    rows = create_tables(data)
    changes = rows.sample(max(1, len(rows) // 100), seed=data.seed).with_columns(pl.col("amount") + 1)
    changes.write_parquet("changes.parquet")
    statement = """
        MERGE INTO purchases USING 'changes.parquet' edits ON purchases.id = edits.id
        WHEN MATCHED THEN UPDATE SET amount = edits.amount"""

    def with_deltalake() -> None:
        matched = DeltaTable(PEER_TABLE).merge(
            changes.to_arrow(), "purchases.id = edits.id", source_alias="edits", target_alias="purchases"
        )
        matched.when_matched_update({"amount": "edits.amount"}).execute()

    work = f"`MERGE` into 1% of {len(rows):,} rows, spread over the table"
    return Contest(work, partial(tarn, statement), in_process(with_deltalake), partial(compare_tables, "id"))


@job("deltalake", target=1)
def update(data: Data) -> Contest:
    rows = create_tables(data)
    return Contest(
        f"`UPDATE` of 1% of {len(rows):,} rows, spread over the table",
        partial(tarn, "UPDATE purchases SET amount = amount + 1 WHERE id % 100 = 0"),
        in_process(lambda: DeltaTable(PEER_TABLE).update({"amount": "amount + 1"}, predicate="id % 100 = 0")),
        partial(compare_tables, "id"),
    )


@job("deltalake", target=1)
def delete(data: Data) -> Contest:
    rows = create_tables(data)
    # Each run takes the next hundredth, because the one before is gone.
    tarn_run = itertools.count()
    peer_run = itertools.count()
    return Contest(
        f"`DELETE` of 1% of {len(rows):,} rows, spread over the table",
        lambda: tarn(f"DELETE FROM purchases WHERE id % 100 = {next(tarn_run)}"),
        in_process(lambda: DeltaTable(PEER_TABLE).delete(f"id % 100 = {next(peer_run)}")),
        partial(compare_tables, "id"),
    )
