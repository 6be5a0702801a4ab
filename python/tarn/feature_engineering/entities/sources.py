"""Where a feature's rows come from. Filters, transformations and queries are SQL, and go in as they are written."""

import enum
import re
from collections.abc import Sequence
from dataclasses import dataclass

from ...names import join_name, quote_identifier, quote_name, split_name


def _where(condition: str | None) -> str:
    # Each clause starts on a new line, in case the user's SQL before it ends in a `--` comment.
    return f"\nWHERE {condition}" if condition else ""


def _rows(table: str, condition: str | None, transformation: str | None) -> str:
    """What follows FROM in a feature's definition."""
    if not transformation:
        return table + _where(condition)
    if re.match(r"\s*(SELECT|WITH)\s", transformation, re.IGNORECASE):
        return QuerySource(transformation, condition).to_sql()
    # `described` recognizes exactly this text when it reads the feature back.
    return f"(SELECT {transformation}\nFROM {table}{_where(condition)}\n)"


@dataclass(frozen=True)
class DeltaTableSource:
    """A table or a view: `SELECT transformation_sql FROM table WHERE filter_condition`.

    A `transformation_sql` that starts with SELECT or WITH is a whole query, and the filter applies to its result.
    """

    catalog_name: str
    schema_name: str
    table_name: str
    filter_condition: str | None = None
    transformation_sql: str | None = None

    @property
    def full_name(self) -> str:
        return join_name([self.catalog_name, self.schema_name, self.table_name])

    def to_sql(self) -> str:
        table = quote_identifier(self.catalog_name, self.schema_name, self.table_name)
        return _rows(table, self.filter_condition, self.transformation_sql)


@dataclass(frozen=True)
class StreamSource:
    """A stream that CREATE STREAM made. Its columns are `key` and `value`, as in `value.user_id`."""

    full_name: str
    filter_condition: str | None = None
    transformation_sql: str | None = None

    def to_sql(self) -> str:
        return _rows(quote_name(self.full_name), self.filter_condition, self.transformation_sql)


@dataclass(frozen=True)
class QuerySource:
    """The rows of any query, such as a join."""

    query: str
    filter_condition: str | None = None

    def to_sql(self) -> str:
        return f"({self.query}\n){_where(self.filter_condition)}"


class ScalarDataType(enum.StrEnum):
    INTEGER = "INT"
    FLOAT = "FLOAT"
    BOOLEAN = "BOOLEAN"
    STRING = "STRING"
    DOUBLE = "DOUBLE"
    LONG = "BIGINT"
    TIMESTAMP = "TIMESTAMP"
    DATE = "DATE"
    SHORT = "SMALLINT"


@dataclass(frozen=True)
class FieldDefinition:
    """`data_type` may also be a scalar type as SQL writes it, such as `DECIMAL(10, 2)`."""

    name: str
    data_type: ScalarDataType | str

    def to_sql(self) -> str:
        if not re.fullmatch(r"[\w ]+(\([\d, ]+\)[\w ]*)?", self.data_type):
            raise ValueError(f"{self.data_type!r} is not a scalar type")
        return f"REQUEST ({quote_identifier(self.name)} {self.data_type})"


@dataclass(frozen=True)
class RequestSource:
    """Values that come with each label row, and with each request to an endpoint."""

    schema: Sequence[FieldDefinition]

    def __post_init__(self) -> None:
        object.__setattr__(self, "schema", tuple(self.schema))

    def field(self, column: str) -> FieldDefinition:
        for field in self.schema:
            if field.name.lower() == ".".join(split_name(column)).lower():
                return field
        names = ", ".join(field.name for field in self.schema)
        raise ValueError(f"the request has no field {column!r}; it has {names or 'none'}")


Source = DeltaTableSource | StreamSource | QuerySource | RequestSource
