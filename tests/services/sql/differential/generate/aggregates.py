"""The aggregate and window functions. `Aggregate` explains the placeholders in their spellings."""

from collections.abc import Iterator

from .. import datatypes as t
from ..datatypes import APPROXIMATE, BIGINT, BOOLEAN, DECIMAL, DOUBLE, PRICE, TEXT, Kind
from .functions import Function

PLAIN = "$({distinct}{0}){tail}"


def aggregates() -> Iterator[Function]:
    for _ in range(3):
        yield Function(BIGINT, (), "count(*){tail}")
        yield Function(BIGINT, (BIGINT,), PLAIN, options="sum")
    for type in t.TYPES:
        yield Function(BIGINT, (type,), PLAIN, options="count")
        # These keep a NULL, as DuckDB's `first` and `last` do.
        yield Function(type, (type,), "$_value({0}{order}){tail}", "$({0}{order}){tail}", "first|last")
    for type in t.SCALARS:
        yield from [Function(type, (type,), PLAIN, options="min|max")] * 2
    for type in t.NESTED:
        if type.kind is not Kind.MAP:
            yield Function(type, (type,), PLAIN, options="min|max")
        if type.kind is Kind.ARRAY:
            yield Function(type, type.parts, "array_agg({distinct}{0}{order}){tail}")
    for type in (*t.SMALL_INTEGERS, t.ANY_TINYINT, t.ANY_SMALLINT):
        yield Function(BIGINT, (type,), PLAIN, options="sum")
    for type in (BIGINT, t.ANY_INT):
        yield Function(type, (type,), PLAIN, options="bit_and|bit_or|bit_xor")
    for type in (t.FLOAT, DOUBLE):
        yield Function(DOUBLE, (type,), PLAIN, options="sum")
    for type in (PRICE, DECIMAL):
        yield Function(DECIMAL, (type,), f"CAST({PLAIN} AS DECIMAL(18, 4))", options="sum")
    yield Function(t.ANY_BIGINT, (t.ANY_INT,), PLAIN, options="sum")
    yield Function(BOOLEAN, (BOOLEAN,), PLAIN, options="bool_and|bool_or")
    yield Function(TEXT, (TEXT,), "string_agg({distinct}{0}, '$'{order}){tail}", options=",|")
    yield Function(DOUBLE, (BIGINT,), PLAIN, options="median")
    yield Function(DOUBLE, (BIGINT,), f"floor({PLAIN})", options="avg")

    yield Function(APPROXIMATE, (DOUBLE,), PLAIN, options="avg")
    yield Function(APPROXIMATE, (BIGINT,), PLAIN, options="avg")
    yield Function(APPROXIMATE, (BIGINT,), "$({0}){tail}", options="var_samp|var_pop|stddev_samp|stddev_pop")
    yield Function(APPROXIMATE, (BIGINT, BIGINT), "$({0}, {1}){tail}", options="covar_pop|covar_samp")
    # A mean of decimals is truncated to four more places.
    mean = "(sum({distinct}CAST({0} * 1000000 AS BIGINT)){tail} // count({distinct}{0}){tail} / 1000000)"
    yield Function(APPROXIMATE, (PRICE,), "avg({distinct}CAST({0} AS DECIMAL(5, 2))){tail}", mean)


def rankings() -> Iterator[Function]:
    """Window functions that give all peers the same value, and take no frame."""
    yield Function(BIGINT, (), "$(){tail}", options="rank|dense_rank")
    yield Function(APPROXIMATE, (), "$(){tail}", options="percent_rank|cume_dist")


def offsets() -> Iterator[Function]:
    """Window functions that depend on the order of peers, and take no frame."""
    yield from [Function(BIGINT, (), "row_number(){tail}")] * 3
    yield Function(BIGINT, (), "ntile($){tail}", options="1|2|3|20")
    for type in t.TYPES:
        for name in ("lag", "lead"):
            yield Function(type, (type,), name + "({0}$){tail}", options="|, 2|, 0|, -1")
        yield Function(type, (type, type), "$({0}, 1, {1}){tail}", options="lag|lead")
        yield Function(type, (type,), "$({0}) IGNORE NULLS{tail}", "$({0} IGNORE NULLS){tail}", "lag|lead")


def frame_values() -> Iterator[Function]:
    """Window functions that pick one row of the frame."""
    for type in t.TYPES:
        yield Function(type, (type,), "nth_value({0}, $){tail}", options="1|2|3")
        yield Function(
            type, (type,), "$_value({0}) IGNORE NULLS{tail}", "$_value({0} IGNORE NULLS){tail}", "first|last"
        )
        yield Function(type, (type,), "$_value({0}){tail}", options="first|last")


AGGREGATES = list(aggregates())
RANKINGS = list(rankings())
OFFSETS = list(offsets())
FRAME_VALUES = list(frame_values())
WINDOW_AGGREGATES = [function for function in AGGREGATES if not function.tarn.startswith("$_value")]
