"""Builds a `Feature` from its row of `information_schema.features`."""

import re
from collections.abc import Callable, Collection, Mapping
from datetime import timedelta
from typing import Any

from ..names import join_name, normalize_name, split_name
from .entities import feature, functions, sources, windows

Row = Mapping[str, Any]

AGGREGATES: dict[str, Callable[..., functions.Aggregate]] = {
    kind.function: kind
    for kind in vars(functions).values()
    if isinstance(kind, type) and issubclass(kind, functions.Aggregate) and hasattr(kind, "function")
}
"""The class of each aggregate, by its name in SQL."""


def _aggregate(aggregate: Row) -> functions.Aggregate:
    argument: str | functions.Expression
    if aggregate["input"] is None:
        argument = "*"
    elif aggregate["input_column"] is not None:
        argument = normalize_name(aggregate["input_column"])
    else:
        argument = functions.Expression(aggregate["input"])

    # Each option is NULL unless this aggregate takes it.
    options = {key: aggregate[key] for key in ("n", "percentile", "ignore_nulls") if aggregate[key] is not None}
    return AGGREGATES[aggregate["name"]](argument, **options)


def _duration(milliseconds: int | None) -> timedelta | None:
    """The window classes use None both for an unbounded duration and for no delay or offset."""
    return timedelta(milliseconds=milliseconds) if milliseconds else None


def _window(window: Row) -> windows.Window:
    delay = _duration(window["delay_ms"])
    if window["kind"] == "rolling":
        return windows.RollingWindow(_duration(window["duration_ms"]), delay)

    duration = timedelta(milliseconds=window["duration_ms"])
    offset = _duration(window["offset_ms"])
    if window["kind"] == "tumbling":
        return windows.TumblingWindow(duration, delay, offset)
    return windows.SlidingWindow(duration, timedelta(milliseconds=window["slide_ms"]), delay, offset)


def _function(row: Row) -> functions.Function:
    aggregate = _aggregate(row["aggregate"])
    window = _window(row["time_window"])
    # The engine stores LATEST(x) as last(x) OVER ROLLING (UNBOUNDED).
    if aggregate == functions.Last(aggregate.input) and window == windows.RollingWindow(None):
        return functions.ColumnSelection(aggregate.input)
    return functions.AggregationFunction(aggregate, window)


def _table_source(
    table: str, condition: str | None, transformation: str | None, streams: Collection[str]
) -> sources.Source:
    if normalize_name(table).lower() in streams:
        return sources.StreamSource(normalize_name(table), condition, transformation)
    catalog, schema, name = split_name(table)
    return sources.DeltaTableSource(catalog, schema, name, condition, transformation)


def _source(row: Row, streams: Collection[str]) -> sources.Source:
    relation = row["source"]
    condition = row["filter"]

    # A TEMP table's name has one part, which a DeltaTableSource cannot hold.
    tables = [name for name in row["uses"] if len(split_name(name)) == 3]
    for table in tables:
        if relation == table:
            return _table_source(table, condition, None, streams)
        # Recognize the subquery that `sources` writes for a `transformation_sql`, which has the filter inside it.
        subquery = rf"\(SELECT (?P<columns>.*)\nFROM {re.escape(table)}(?:\nWHERE (?P<condition>.*))?\n\)"
        if condition is None and (found := re.fullmatch(subquery, relation, re.DOTALL)):
            return _table_source(table, found["condition"], found["columns"], streams)

    # Anything else is a query. QuerySource adds the parentheses and the last line break itself.
    query = relation[1:-1].removesuffix("\n") if relation.startswith("(") else f"SELECT * FROM {relation}"
    return sources.QuerySource(query, condition)


def _request_source(request: Row) -> sources.RequestSource:
    written = request["data_type"]
    data_type = next((kind for kind in sources.ScalarDataType if kind == written.upper()), written)
    return sources.RequestSource([sources.FieldDefinition(request["name"], data_type)])


def to_feature(row: Row, streams: Collection[str]) -> feature.Feature:
    """`streams` has the full names of all streams, in lower case."""
    parts: dict[str, Any]
    if row["kind"] == "aggregate":
        parts = {
            "function": _function(row),
            "source": _source(row, streams),
            "entity": [normalize_name(column) for column in row["entity_columns"]],
            "timeseries_column": normalize_name(row["timeseries"]),
            "then_by": row["then_by"] and normalize_name(row["then_by"]),
        }
    elif row["kind"] == "request":
        parts = {
            "function": functions.ColumnSelection(join_name([row["request"]["name"]])),
            "source": _request_source(row["request"]),
        }
    else:
        parts = {"function": functions.Expression(row["definition"])}

    # A TEMP feature has no schema.
    catalog, schema = split_name(row["schema"]) if row["schema"] else (None, None)
    return feature.Feature(
        name=row["name"], description=row["comment"], catalog_name=catalog, schema_name=schema, **parts
    )
