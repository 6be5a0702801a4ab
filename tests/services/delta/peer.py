"""Python's deltalake as the other reader and writer."""

import json
from collections import Counter
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder, write_deltalake
from tarn_shell import literal

FEED = {"delta.enableChangeDataFeed": "true"}
EVENT = pa.schema({"id": pa.int64(), "who": pa.string(), "ts": pa.timestamp("us", "UTC"), "amount": pa.int64()})


def tuples(table):
    return [tuple(row.values()) for row in pa.table(table).to_pylist()]


def query(location, text="SELECT * FROM t"):
    """Through deltalake's own engine, which skips files by their statistics."""
    return tuples(QueryBuilder().register("t", DeltaTable(location)).execute(text).read_all())


def read(location, version=None):
    """Through pyarrow's Parquet reader."""
    return Counter(tuples(DeltaTable(location, version=version).to_pyarrow_dataset().to_table()))


def arrow(events):
    return pa.Table.from_pylist([{**event._asdict(), "ts": event.time} for event in events], EVENT)


def register(sql, name, location):
    sql(f"CREATE EXTERNAL TABLE {name} STORED AS DELTA LOCATION {literal(location)}")


def external(sql, name, rows, **options):
    """Has deltalake write a table, and gives it a name in Tarn."""
    location = sql.folder / name
    write_deltalake(location, rows, **options)
    register(sql, name, location)
    return location


def log_entry(location, version):
    return Path(location, "_delta_log", f"{version:020}.json")


def commit(location, *actions):
    """For what deltalake has no call for."""
    entry = log_entry(location, DeltaTable(location).version() + 1)
    entry.write_text("".join(json.dumps(action) + "\n" for action in actions))
