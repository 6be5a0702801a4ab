"""A statement's rows."""

import html
import importlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa

if TYPE_CHECKING:
    import pandas
    import polars

SHOWN_ROWS = 20
SHOWN_CHARACTERS = 60


def optional(package: str) -> Any:
    """Imports an optional dependency, or says how to install it."""
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as cause:
        # The package is installed, but something that it imports is not.
        if cause.name != package:
            raise
        raise ImportError(f"this needs {package}: pip install {package}", name=package) from None


def _printable(text: str) -> str:
    """Shortens a text, and escapes its line breaks and other control characters."""
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text[: SHOWN_CHARACTERS + 1])
    return text if len(text) <= SHOWN_CHARACTERS else text[: SHOWN_CHARACTERS - 3] + "..."


def _cell(value: pa.Scalar) -> str:
    if not value.is_valid:
        return "NULL"
    try:
        return _printable(str(value.as_py()))
    except (ValueError, OverflowError):
        # Python has no nanoseconds, and no dates after 9999.
        return _printable(pa.array([value]).to_string(top_level_indent=0, skip_new_lines=True)[1:-1])


class Result:
    """All rows of a statement, held as Arrow.

    `status` is the message of a statement that returns no rows, such as `created table t`.
    """

    def __init__(self, table: pa.Table):
        status = (table.schema.metadata or {}).get(b"status")
        self.status: str | None = None if status is None else status.decode()
        self._table = table.replace_schema_metadata() if table.num_columns else table

    @property
    def schema(self) -> pa.Schema:
        return self._table.schema

    @property
    def columns(self) -> list[str]:
        return list(self._table.column_names)

    def to_arrow(self) -> pa.Table:
        return self._table

    def to_pandas(self, **options: Any) -> "pandas.DataFrame":
        """The options are those of `pyarrow.Table.to_pandas`."""
        optional("pandas")
        return self._table.to_pandas(**options)

    toPandas = to_pandas
    """For code that was written for Spark."""

    def to_polars(self) -> "polars.DataFrame":
        return optional("polars").from_arrow(self._table, rechunk=False)

    def to_pylist(self) -> list[dict[str, Any]]:
        """A dict for each row."""
        return list(self)

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object:
        return self._table.__arrow_c_stream__(requested_schema)

    def __len__(self) -> int:
        return int(self._table.num_rows)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self._table.to_batches():
            yield from batch.to_pylist()

    def display(self, max_rows: int = SHOWN_ROWS) -> None:
        """Shows the first rows: as a table in a notebook, and else as text."""
        ipython = sys.modules.get("IPython")
        if ipython and ipython.get_ipython():
            forms = {"text/plain": self._text(max_rows), "text/html": self._html(max_rows)}
            importlib.import_module("IPython.display").display(forms, raw=True)
        else:
            print(self._text(max_rows))

    def __repr__(self) -> str:
        return self._text(SHOWN_ROWS)

    def _repr_html_(self) -> str:
        return self._html(SHOWN_ROWS)

    def _cells(self, max_rows: int) -> list[list[str]]:
        """Each column's name and first values."""
        head = self._table.slice(0, max_rows)
        return [[_printable(name), *map(_cell, head.column(place))] for place, name in enumerate(self.columns)]

    def _footer(self, max_rows: int) -> str:
        if self.status is not None:
            return self.status
        count = f"{len(self):,} row{'' if len(self) == 1 else 's'}"
        return count if len(self) <= max_rows else f"the first {max_rows:,} of {count}"

    def _text(self, max_rows: int) -> str:
        columns = []
        for (name, *cells), kind in zip(self._cells(max_rows), self.schema.types, strict=True):
            is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
            width = max(map(len, [name, *cells]))
            align = str.rjust if is_number else str.ljust
            columns.append([align(text, width) for text in (name, "-" * width, *cells)])
        return "\n".join([*("  ".join(row).rstrip() for row in zip(*columns, strict=True)), self._footer(max_rows)])

    def _html(self, max_rows: int) -> str:
        def row(tag: str, cells: tuple[str, ...]) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        footer = f"<p>{html.escape(self._footer(max_rows))}</p>"
        if not self.columns:
            return footer
        names, *rows = zip(*self._cells(max_rows), strict=True)
        body = "".join(row("td", cells) for cells in rows)
        return f"<table><thead>{row('th', names)}</thead><tbody>{body}</tbody></table>{footer}"
