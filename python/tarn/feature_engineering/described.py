"""From the engine's description of a feature back to its parts."""

import re
from collections.abc import Callable, Collection, Mapping
from datetime import timedelta
from typing import Any

from ..names import SHOWN_NAME, join_name, shown_names, split_name
from .entities import feature, functions, sources, windows

DURATION = r"\d+ [A-Z]+"
AGGREGATE = re.compile(
    r"(?P<function>\w+)\((?P<arguments>.*)\)(?P<ignore_nulls> IGNORE NULLS)? OVER (?P<kind>ROLLING|TUMBLING|SLIDING) "
    rf"\((?:UNBOUNDED|(?P<duration>{DURATION}))(?: EVERY (?P<every>{DURATION}))?(?: OFFSET (?P<offset>{DURATION}))?\)"
    rf"(?: DELAY (?P<delay>{DURATION}))?",
    re.DOTALL,
)
REQUEST = re.compile(rf"REQUEST \(({SHOWN_NAME}) (.*)\)", re.DOTALL)
TRANSFORMED = re.compile(rf"\(SELECT (.*)\nFROM ({SHOWN_NAME})(?:\nWHERE (.*))?\n\)", re.DOTALL)
AGGREGATES: dict[str, Callable[..., functions.Aggregate]] = {
    kind.function: kind
    for kind in vars(functions).values()
    if isinstance(kind, type) and issubclass(kind, functions.Aggregate) and hasattr(kind, "function")
}


def _name(text: str) -> str:
    return join_name(split_name(text))


def _input(text: str) -> str | functions.Expression:
    is_column = re.fullmatch(SHOWN_NAME, text) and not re.fullmatch(r"\d.*|true|false|null", text, re.IGNORECASE)
    return _name(text) if is_column or text == "*" else functions.Expression(text)


def _duration(text: str | None) -> Any:
    if text is None:
        return None
    count, unit = text.split()
    length: timedelta = windows.UNITS[unit.removesuffix("S")][1]
    return int(count) * length


def _function(text: str) -> functions.Function:
    if not (found := AGGREGATE.fullmatch(text)):
        return functions.ColumnSelection(_input(text.removeprefix("LATEST(").removesuffix(")")))
    kind, arguments = AGGREGATES[found["function"]], found["arguments"]
    if found["function"].startswith(("first_", "last_", "approx_percentile")):
        column, _, number = arguments.rpartition(", ")
        operator = kind(_input(column), float(number) if kind is functions.ApproxPercentile else int(number))
    else:
        operator = kind(_input(arguments), True) if found["ignore_nulls"] else kind(_input(arguments))
    duration, every, offset, delay = map(_duration, found.group("duration", "every", "offset", "delay"))
    if found["kind"] == "ROLLING":
        return functions.AggregationFunction(operator, windows.RollingWindow(duration, delay))
    if found["kind"] == "TUMBLING":
        return functions.AggregationFunction(operator, windows.TumblingWindow(duration, delay, offset))
    return functions.AggregationFunction(operator, windows.SlidingWindow(duration, every, delay, offset))


def _source(relation: str, condition: str | None, streams: Collection[str]) -> sources.Source:
    table, transformation, inner = relation, None, condition
    if condition is None and (found := TRANSFORMED.fullmatch(relation)):
        transformation, table, inner = found.groups()
    if re.fullmatch(SHOWN_NAME, table) and len(parts := split_name(table)) == 3:
        if join_name(parts).lower() in streams:
            return sources.StreamSource(join_name(parts), inner, transformation)
        return sources.DeltaTableSource(parts[0], parts[1], parts[2], inner, transformation)
    query = relation[1:-1].removesuffix("\n") if relation.startswith("(") else f"SELECT * FROM {relation}"
    return sources.QuerySource(query, condition)


def to_feature(row: Mapping[str, Any], statement: str, streams: Collection[str]) -> feature.Feature:
    """`row` is from SHOW FEATURES, `statement` from SHOW CREATE FEATURE, and `streams` has lower-case full names."""
    catalog, schema = split_name(row["schema"]) if row["schema"] else (None, None)
    parts: dict[str, Any]
    if row["source"] is not None:
        ties = re.search(rf" TIMESERIES {re.escape(row['timeseries'])} THEN BY ({SHOWN_NAME})\Z", statement)
        parts = {
            "function": _function(row["definition"]),
            "source": _source(row["source"], row["filter"], streams),
            "entity": shown_names(row["entity"]),
            "timeseries_column": _name(row["timeseries"]),
            "then_by": ties and _name(ties[1]),
        }
    elif request := REQUEST.fullmatch(row["definition"]):
        column, written = request.groups()
        data_type = next((kind for kind in sources.ScalarDataType if kind == written.upper()), written)
        field = sources.FieldDefinition(split_name(column)[0], data_type)
        parts = {"function": functions.ColumnSelection(_name(column)), "source": sources.RequestSource([field])}
    else:
        parts = {"function": functions.Expression(row["definition"])}
    return feature.Feature(
        name=row["name"], description=row["comment"], catalog_name=catalog, schema_name=schema, **parts
    )
