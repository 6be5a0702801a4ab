"""What a feature computes. `label` is the name that Tarn generates for it, if it generates one."""

import operator
from dataclasses import dataclass
from typing import ClassVar

from ...names import quote_name, split_name
from .windows import Window


@dataclass(frozen=True)
class Expression:
    """A SQL expression in place of a column. As a feature's whole `function`, it refers to other features."""

    sql: str

    def to_sql(self) -> str:
        # The line break ends any `--` comment in the SQL.
        return f"{self.sql}\n"

    def label(self) -> None:
        return None


def _input(column: str | Expression) -> str:
    return column.to_sql() if isinstance(column, Expression) else quote_name(column)


def _label(column: str | Expression, rest: str) -> str | None:
    return None if isinstance(column, Expression) else f"{split_name(column)[-1]}_{rest}"


@dataclass(frozen=True)
class Aggregate:
    """A function of the values of `input`: a column, with dots for the fields of a struct, or an `Expression`."""

    function: ClassVar[str]
    input: str | Expression

    def to_sql(self) -> str:
        return f"{self.function}({_input(self.input)})"

    def label(self) -> str | None:
        return _label(self.input, self.function)


@dataclass(frozen=True)
class Count(Aggregate):
    """Counts the values that are not NULL, or without an input the rows."""

    function = "count"
    input: str | Expression = "*"

    def to_sql(self) -> str:
        return "count(*)" if self.input == "*" else super().to_sql()

    def label(self) -> str | None:
        return self.function if self.input == "*" else super().label()


class Sum(Aggregate):
    function = "sum"


class Avg(Aggregate):
    function = "avg"


class Min(Aggregate):
    function = "min"


class Max(Aggregate):
    function = "max"


class StddevPop(Aggregate):
    function = "stddev_pop"


class StddevSamp(Aggregate):
    function = "stddev_samp"


class VarPop(Aggregate):
    function = "var_pop"


class VarSamp(Aggregate):
    function = "var_samp"


class ApproxCountDistinct(Aggregate):
    function = "approx_count_distinct"


@dataclass(frozen=True)
class ApproxPercentile(Aggregate):
    """`percentile` is a fraction from 0 to 1."""

    function = "approx_percentile"
    percentile: float

    def to_sql(self) -> str:
        return f"{self.function}({_input(self.input)}, {float(self.percentile)!r})"


@dataclass(frozen=True)
class _FirstOrLast(Aggregate):
    ignore_nulls: bool = False

    def to_sql(self) -> str:
        return super().to_sql() + (" IGNORE NULLS" if self.ignore_nulls else "")


class First(_FirstOrLast):
    function = "first"


class Last(_FirstOrLast):
    function = "last"


@dataclass(frozen=True)
class _FirstOrLastN(Aggregate):
    n: int

    def to_sql(self) -> str:
        return f"{self.function}({_input(self.input)}, {operator.index(self.n)})"


class FirstN(_FirstOrLastN):
    function = "first_n"


class LastN(_FirstOrLastN):
    function = "last_n"


class FirstDistinct(_FirstOrLastN):
    function = "first_distinct"


class LastDistinct(_FirstOrLastN):
    function = "last_distinct"


@dataclass(frozen=True)
class AggregationFunction:
    """An aggregate over a window."""

    operator: Aggregate
    time_window: Window

    def to_sql(self) -> str:
        return f"{self.operator.to_sql()} OVER {self.time_window.to_sql()}"

    def label(self) -> str | None:
        start = self.operator.label()
        return start and f"{start}_{self.time_window.label()}"


@dataclass(frozen=True)
class ColumnSelection:
    """The column's latest value for the entity, or its value in the request."""

    column: str | Expression

    def to_sql(self) -> str:
        return f"LATEST({_input(self.column)})"

    def label(self) -> str | None:
        return _label(self.column, "latest")


Function = AggregationFunction | ColumnSelection | Expression
