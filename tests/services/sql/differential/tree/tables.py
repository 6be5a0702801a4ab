"""Tables, and the statements that create them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from .expressions import Column, Literal
from .node import Context, Dialect, Node
from .queries import Row, Values

TARN = Context(Dialect.TARN)
DUCKDB = Context(Dialect.DUCKDB)


class Storage(Enum):
    """How Tarn holds a table. In DuckDB it is always a plain table."""

    VALUES = auto()
    DELTA = auto()
    PARQUET = auto()
    CSV = auto()


@dataclass(frozen=True)
class Table(Node):
    """The first column is `id`, which is unique and never NULL."""

    name: str
    columns: tuple[Column, ...]
    rows: tuple[Row, ...]
    storage: Storage
    files: int = 1
    partition: str | None = None

    def create_in_duckdb(self) -> str:
        return f"CREATE TABLE {self.name} AS {self.select(self.rows, DUCKDB)}"

    def create_in_tarn(self, folder: str) -> list[str]:
        """Files that Tarn does not manage go under `folder`."""
        if self.storage is Storage.VALUES:
            return [f"CREATE VIEW {self.name} AS {self.select(self.rows, TARN)}"]

        columns = ", ".join(f"{column.name} {column.type.tarn}" for column in self.columns)
        size = max(1, -(-len(self.rows) // self.files))
        files = [self.rows[start : start + size] for start in range(0, len(self.rows), size)]
        if self.storage is Storage.DELTA:
            partition = f" PARTITIONED BY ({self.partition})" if self.partition else ""
            inserts = [f"INSERT INTO {self.name} VALUES {TARN.join(rows)}" for rows in files]
            return [f"CREATE TABLE {self.name} ({columns}){partition}", *inserts]

        location = f"{folder}/{self.name}"
        extension = self.storage.name.lower()
        options = " OPTIONS ('format.max_row_group_size' '2')" if self.storage is Storage.PARQUET else ""
        copies = [
            f"COPY ({self.select(rows, TARN)}) TO '{location}/{number}.{extension}'{options}"
            for number, rows in enumerate(files or [()])
        ]
        if self.storage is Storage.PARQUET:
            return [*copies, f"CREATE EXTERNAL TABLE {self.name} STORED AS PARQUET LOCATION '{location}'"]
        external = f"CREATE EXTERNAL TABLE {self.name} ({columns}) STORED AS CSV LOCATION '{location}'"
        return [*copies, f"{external} OPTIONS (header 'true', delimiter ',')"]

    def drop_in_tarn(self) -> str:
        if self.storage is Storage.VALUES:
            return f"DROP VIEW IF EXISTS {self.name}"
        return f"DROP TABLE IF EXISTS {self.name}"

    def select(self, rows: tuple[Row, ...], context: Context) -> str:
        names = tuple(column.name for column in self.columns)
        if rows:
            return Values(names, rows).sql(context)
        nulls = Row(tuple(Literal(column.type, None) for column in self.columns))
        return f"{Values(names, (nulls,)).sql(context)} WHERE false"

    def keeping(self, names: set[str]) -> Table:
        """The table with only the named columns, `id` and its partition column."""
        kept = [index for index, column in enumerate(self.columns) if column.name in {"id", self.partition, *names}]
        rows = tuple(Row(tuple(row.cells[index] for index in kept)) for row in self.rows)
        return self.changed(columns=tuple(self.columns[index] for index in kept), rows=rows)

    def simpler(self) -> Iterator[Table]:
        if self.storage is not Storage.VALUES:
            yield self.changed(storage=Storage.VALUES, files=1, partition=None)
        half = len(self.rows) // 2
        if half > 1:
            yield self.changed(rows=self.rows[:half])
            yield self.changed(rows=self.rows[half:])
        yield from self.cleared("rows", "partition")
        if self.files > 1:
            yield self.changed(files=1)
