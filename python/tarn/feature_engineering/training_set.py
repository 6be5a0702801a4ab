"""Labels with their features."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from ..connection import Connection
from ..frames import Frame, to_table
from ..names import quote_name
from ..result import Result
from .catalog import Catalog, Features, listed

Rows = Frame | str
"""A string is the name of a table or a view, whose rows then stay on the server."""


@contextlib.contextmanager
def table_argument(connection: Connection, rows: Rows) -> Iterator[str]:
    """Yields the rows as a `TABLE(...)` argument. A frame is uploaded for the duration of the block."""
    if isinstance(rows, str):
        yield f"TABLE({quote_name(rows)})"
    else:
        with connection.temporary(rows) as name:
            yield f"TABLE({name})"


def call(function: str, *positional: str, **named: Any) -> tuple[str, dict[str, Any]]:
    """The query of a table function, and its parameters. An argument that is None is left to its default."""
    given = {name: value for name, value in named.items() if value is not None}
    return f"SELECT * FROM {function}({', '.join([*positional, *(f'{name} => :{name}' for name in given)])})", given


class TrainingSet:
    """Each label row with its features as of its own time. Making one checks it, and `load_df` computes it."""

    def __init__(
        self,
        catalog: Catalog,
        df: Rows,
        features: Features,
        label: str | None,
        exclude_columns: Sequence[str] | None,
        timeseries_column: str | None,
    ):
        self._catalog = catalog
        self._labels = df if isinstance(df, str) else to_table(df)
        self.features = listed(features)
        self.label = label
        self.timeseries_column = timeseries_column
        self.exclude_columns = [exclude_columns] if isinstance(exclude_columns, str) else list(exclude_columns or ())

        # Run the query without rows, to report mistakes now and to get the schema.
        empty = self._labels if isinstance(self._labels, str) else self._labels.slice(0, 0)
        self.schema: pa.Schema = self._read(empty, " LIMIT 0").schema

    def _read(self, labels: Rows, limit: str = "") -> Result:
        connection = self._catalog.connection
        with table_argument(connection, labels) as table, self._catalog.readable(self.features) as names:
            query, parameters = call(
                "training_set",
                table,
                features=names,
                label=self.label,
                exclude_columns=self.exclude_columns or None,
                timeseries_column=self.timeseries_column,
            )
            return connection.sql(query + limit, parameters)

    def load_df(self) -> Result:
        """One row for each label row, in no particular order, from the sources as they are now."""
        return self._read(self._labels)

    def __repr__(self) -> str:
        return f"<TrainingSet of {', '.join(self.schema.names)}>"
